"""Calls that replace something which the model has seen only in part, such as a file whose text was shortened.

What a call reads or replaces is its target, which is known by digests of the arguments that name it. If a call is
wrongly taken for an overwrite, the model gets the result whole, or the agent gets the overflow that it would have got
with no proxy. So in doubt a call is one.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.policy.settings import MAX_NAME
from proxy.core.results.outcomes import certainly_failed
from proxy.core.results.workspace import snake_case
from proxy.core.values import Entry, Outcome, ToolCall, ToolResult, Turn

ANY_TARGET = "*"  # of a result whose call is out of sight
_WRITTEN = "written"  # the way of what the model knows from its own call
_MAX_TARGET, _MAX_TARGETS, _MAX_STEPS = 1000, 32, 8  # characters, values of one call, and steps of a path


class Verb(Enum):
    READS = "get read fetch view show cat load download open list search find query"
    STORES = "write rewrite overwrite save put upload persist w"
    SETS = "update set replace upsert modify"  # the whole, if it has content
    CREATES = "create push"  # over what is there, if it has a path and content
    CHANGES = "edit append prepend insert patch add a"


_VERBS = {word: verb for verb in Verb for word in verb.value.split()}
_NOUNS_TOO = {"store": Verb.STORES, "commit": Verb.CREATES, "merge": Verb.CHANGES, "diff": Verb.CHANGES}
_WRITTEN_BESIDE = re.compile(r"(?:^|_)write_(?:comment|reply|stdin)")
_MODE_KEYS = ("command", "mode", "action", "operation", "op", "method")
_CONTENT_KEY = re.compile(
    r"(?:^|_)(?:content|text|body|data|value|source|code|document|markdown|html|json|yaml|csv|xml|payload|row|record"
    r"|item|line|entrie|cell|block|config|setting|description|note|file)s?(?:_|$)"
)
_PLACE_KEY = re.compile(
    r"old(?:_\w+)?|append|find|search|pattern|diff|patch|edits?|offset|range|line_number|position|after|before"
    r"|(?:start|end|insert)_(?:line|index|offset|row)"
)
_PATH_KEY = re.compile(r"(?:paths?|file_?names?|files?|uris?)$")
_NAME_KEY = re.compile(r"(?:^|_)(?:ids?|names?|keys?|urls?|title|slug|table|number)$")
_COMMAND_KEY = re.compile(r"^(?:command|cmd|script)$")
_SHELL_WORD, _STEP = re.compile(r"""[^\s"'|;&<>]+"""), re.compile(r"[^/\\]+")


class PartialRead(Value, frozen=True):
    way: str  # a digest of the tool and its other arguments, by which the same read is known when it comes again
    targets: tuple[str, ...]
    place: int | None = None  # of its result, or of the turn that wrote it; None if it is in a stored turn


def partial_reads(
    shown: Sequence[Entry], waiting: Sequence[ToolCall], earlier: Sequence[Sequence[str]]
) -> list[PartialRead]:
    """A read stays partial until the same read is shown whole, or the model has replaced its target."""
    found = [PartialRead(way, tuple(targets)) for way, *targets in earlier]
    calls = {call.id: call for call in waiting}
    shortened: dict[str, int] = {}  # the places of calls that the model sees only in part
    for at, entry in enumerate(shown):
        if isinstance(entry, Turn):
            calls.update((call.id, call) for call in entry.calls)
            shortened |= {own.id: at for own, call in zip(entry.whole, entry.calls, strict=False) if own != call}
        elif isinstance(entry, ToolResult) and (written := _written(calls.get(entry.call_id), shortened)):
            if entry.reading.outcome is Outcome.OK:
                replaced = replaced_by(calls[entry.call_id])
                found = [one for one in found if one.way != _WRITTEN or replaced.isdisjoint(one.targets)]
            found.append(written)
        elif isinstance(entry, ToolResult) and entry.source is not None and (entry.whole or found):
            call, is_ok = calls.get(entry.call_id), entry.reading.outcome is Outcome.OK
            way, *targets = read_by(call) if call else ("", ANY_TARGET)
            if entry.whole and targets and (is_ok or not certainly_failed(entry.whole, entry.reading, None)):
                found.append(PartialRead(way, tuple(targets), at))
            elif call and is_ok and not entry.whole:
                replaced, named = replaced_by(call), named_by(call).union(targets) - {ANY_TARGET}
                found = [one for one in found if (named if one.way == way else replaced).isdisjoint(one.targets)]
    return found


def _written(call: ToolCall | None, shortened: dict[str, int]) -> PartialRead | None:
    """What a call wrote is known only in part once its arguments are shortened."""
    if call is None or (at := shortened.pop(call.id, None)) is None or not replaced_by(call):
        return None
    return PartialRead(_WRITTEN, _way_and_targets(call, _arguments(call))[1:], at)


def read_by(call: ToolCall) -> tuple[str, ...]:
    """The way in which the call reads, and then its targets. A call that writes has none."""
    if call.source is None and not call.arguments:  # it is in a stored turn
        return call.reads or ("", ANY_TARGET)
    arguments = _arguments(call)
    if _verb(call, arguments) not in (Verb.READS, None):
        return ("-",)
    return _way_and_targets(call, arguments)


def _way_and_targets(call: ToolCall, arguments: dict[str, Any]) -> tuple[str, ...]:
    kind = next((one for one in (_PATH_KEY, _NAME_KEY, _COMMAND_KEY) if any(map(one.search, arguments))), None)
    naming = [(key, one) for key in arguments if not kind or kind.search(key) for one in _scalars(arguments[key])]
    if kind is _COMMAND_KEY:
        naming = [(key, word) for key, command in naming for word in _SHELL_WORD.findall(command)]
    targets = [_digest(key, value) for key, value in naming[:_MAX_TARGETS]] or [_subject(call)]
    for _, value in naming[:_MAX_TARGETS] if kind else ():
        whole, *ends = _ends_of_path(value)
        targets += [_digest("=", whole), *(_digest("~", end) for end in ends if kind is _PATH_KEY)]
    others = {key: value for key, value in arguments.items() if kind is not _PATH_KEY or not kind.search(key)}
    return _digest(call.name, canonical(others)), *targets


def replaced_by(call: ToolCall) -> set[str]:
    """The targets that the call may replace. There are none unless its name and arguments say that it does."""
    arguments = _arguments(call)
    verb, given = _verb(call, arguments), [key for key, value in arguments.items() if value not in (None, False)]
    sets = verb is Verb.SETS or (verb is Verb.CREATES and any(map(_PATH_KEY.search, given)))
    replaces = verb is Verb.STORES or (sets and any(map(_CONTENT_KEY.search, given)))
    return named_by(call) if replaces and not any(map(_PLACE_KEY.fullmatch, given)) else set()


def named_by(call: ToolCall) -> set[str]:
    """Every target that the call's arguments may name. Of two paths to one file, one ends in the other."""
    named = {_subject(call)}
    for key, inner in _arguments(call).items():
        for value in list(_scalars(inner))[:_MAX_TARGETS]:
            named.add(_digest(key, value))
            if not value.isdigit() or _NAME_KEY.search(key):
                whole, *ends = _ends_of_path(value)
                named.update((_digest("~", whole), *(_digest("=", end) for end in (whole, *ends))))
    return named


def _arguments(call: ToolCall) -> dict[str, Any]:
    return {snake_case(key[:MAX_NAME]): value for key, value in (exact_json.as_object(call.arguments) or {}).items()}


def _verb(call: ToolCall, arguments: dict[str, Any]) -> Verb | None:
    """The first in its name, unless the tool is told what to do by one word, as in `mode: append`."""
    modes = (mode for mode in map(arguments.get, _MODE_KEYS) if isinstance(mode, str) and mode[:30].isidentifier())
    name = snake_case(call.name[:MAX_NAME].rpartition("__")[2])
    if _WRITTEN_BESIDE.search(name):
        return Verb.CHANGES
    words = [word for mode in modes for word in snake_case(mode[:30]).split("_")]
    words += (word for word in name.split("_") if len(word) > 1)
    return next((verbs[word] for verbs in (_VERBS, _NOUNS_TOO) for word in words if word in verbs), None)


def _subject(call: ToolCall) -> str:
    """A tool with no argument to name its target has it in its own name, as `get_config` and `set_config` do."""
    return _digest("", snake_case(call.name[:MAX_NAME]).rpartition("_")[2])


def _scalars(value: Any, depth: int = 2) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in (value.values() if isinstance(value, dict) else value) if depth else ():
            yield from _scalars(inner, depth - 1)
    elif type(value) is int or (isinstance(value, str) and 0 < len(value) <= _MAX_TARGET):
        yield str(value)


def _ends_of_path(path: str) -> list[str]:
    """The path, and then each shorter one that it ends in."""
    steps = [step for step in _STEP.findall(path.strip()) if step not in (".", "..", "~")][-_MAX_STEPS:]
    return ["/".join(steps[at:]) for at in range(len(steps))] or [path]


def _digest(kind: str, value: str) -> str:
    return ids.digest(kind, value.casefold())[:12]
