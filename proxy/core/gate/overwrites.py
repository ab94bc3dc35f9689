"""Calls that replace something which the model has seen only in part, such as a file whose text was shortened.

A call's target is what its arguments name. If it is wrongly taken for an overwrite, the model gets the result whole
or the agent gets the overflow that it would have got with no proxy. So in doubt a call is one.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import call_digest
from proxy.core.policy.settings import MAX_NAME, Policy
from proxy.core.results.workspace import snake_case
from proxy.core.value import Value
from proxy.core.values import Entry, Outcome, ToolCall, ToolResult, Turn

ANY_TARGET = "*"  # of a result whose call is out of sight
_MAX_TARGET, _MAX_TARGETS = 1000, 32  # characters, and for one call


def _words(words: str) -> re.Pattern[str]:
    return re.compile(f"(?:^|_)(?:{words})s?(?:_|$)")


_STORES = _words("write|rewrite|overwrite|save|put|store|upload|persist")
_SETS = _words("update|set|replace|upsert|modify")
_CREATES = _words("create|push|commit")
_ADDS = _words("edit|append|prepend|insert|patch|add|diff|merge|str_replace|comment|reply|stdin")
_VIEWS = _words("view|read")
_MODE_KEY = _words("command|mode|action|operation|op|method")
_CONTENT_KEY = _words(
    "content|text|body|data|value|source|code|document|markdown|html|json|yaml|csv|xml|payload|row|record|item|line"
    "|entrie|cell|block|config|setting|description|note|file"
)
_PLACE_KEY = _words("old|find|search|pattern|diff|patch|edit|offset|range|start|end|line_number|position|after|before")
# The arguments that name what a call reads. Only the first of these kinds that it has counts.
_PATH_KEY = re.compile(r"(?:paths?|file_?names?|files?|uris?)$")
_NAME_KEY = re.compile(r"(?:^|_)(?:ids?|names?|keys?|urls?|title|slug|table|number)$")
_COMMAND_KEY = re.compile(r"^(?:command|cmd|script)$")
_TARGET_KEYS = (_PATH_KEY, _NAME_KEY, _COMMAND_KEY, re.compile(""))
_SHELL_WORD = re.compile(r"""[^\s"'|;&<>]+""")


class PartialRead(Value, frozen=True):
    target: str
    call: str  # a digest, by which the same read is known when it comes again
    result: ToolResult | None = None  # None if it is in a stored turn


def partial_reads(
    shown: Sequence[Entry], waiting: Sequence[ToolCall], earlier: Sequence[tuple[str, str]], policy: Policy
) -> list[PartialRead]:
    """A read stays partial until the same call's result is shown whole, or the model has replaced its target."""
    found: dict[str, dict[str, ToolResult | None]] = {}
    for target, read in earlier:
        found.setdefault(target, {})[read] = None
    calls = {call.id: call for call in waiting}
    for entry in shown:
        if isinstance(entry, Turn):
            calls.update((call.id, call) for call in entry.calls)
        elif not isinstance(entry, ToolResult) or entry.source is None or not (entry.whole or found):
            continue
        elif (call := calls.get(entry.call_id)) is None:
            found.setdefault(ANY_TARGET, {}).update({entry.call_id: entry} if entry.whole else {})
        elif entry.reading.outcome is Outcome.OK and (replaced := replaced_by(call)):
            for target in replaced:
                found.pop(target, None)
        else:
            read = ids.digest(call.name, call_digest(call, policy))[:12]
            for target in read_by(call):
                if entry.whole:
                    found.setdefault(target, {})[read] = entry
                elif entry.reading.outcome is Outcome.OK:
                    found.get(target, {}).pop(read, None)
    return [PartialRead(target, read, result) for target, reads in found.items() for read, result in reads.items()]


def read_by(call: ToolCall) -> tuple[str, ...]:
    """Digests of what the call may have read."""
    if call.source is None and not call.arguments:  # it is in a stored turn
        return call.targets or (ANY_TARGET,)
    arguments = _arguments(call)
    action = _action(call, arguments)
    if _STORES.search(action) or _ADDS.search(action):
        return ()
    for kind in _TARGET_KEYS:
        values = [one for key, value in arguments.items() if kind.search(key) for one in _scalars(value)]
        if values := _SHELL_WORD.findall(" ".join(values)) if kind is _COMMAND_KEY else values:
            return tuple(map(_digest, values[:_MAX_TARGETS]))
    return (_digest(_subject(call)),)


def replaced_by(call: ToolCall) -> set[str]:
    """Digests of what the call may replace whole. There are none unless its name and arguments say that it does."""
    arguments = _arguments(call)
    action, given = _action(call, arguments), [key for key, value in arguments.items() if value not in (None, False)]
    if _ADDS.search(action) or any(_PLACE_KEY.search(key) or key == "append" for key in given):
        return set()
    has_content = any(_CONTENT_KEY.search(key) for key in given)
    sets = _SETS.search(action) or (_CREATES.search(action) and any(map(_PATH_KEY.search, given)))
    if not (_STORES.search(action) or (sets and has_content)):
        return set()
    return {_digest(one) for one in (_subject(call), *_scalars(list(arguments.values())))}


def _arguments(call: ToolCall) -> dict[str, Any]:
    return {snake_case(key[:MAX_NAME]): value for key, value in (exact_json.as_object(call.arguments) or {}).items()}


def _action(call: ToolCall, arguments: dict[str, Any]) -> str:
    """A tool that does several things is told which by one word, as in `command: create` or `mode: append`."""
    modes = [value for key, value in arguments.items() if _MODE_KEY.search(key) and isinstance(value, str)]
    modes = [{"a": "append", "w": "write"}.get(mode, mode) for mode in modes if len(mode) < 20 and mode.isidentifier()]
    name = snake_case(call.name[:MAX_NAME].rpartition("__")[2])
    said = snake_case("_".join(modes))
    return said if any(kind.search(said) for kind in (_STORES, _SETS, _CREATES, _ADDS, _VIEWS)) else name


def _subject(call: ToolCall) -> str:
    """A tool with no argument to name its target has it in its own name, as `get_config` and `set_config` do."""
    return f"\0{snake_case(call.name[:MAX_NAME]).rpartition('_')[2]}"


def _scalars(value: Any, depth: int = 3) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in (value.values() if isinstance(value, dict) else value) if depth else ():
            yield from _scalars(inner, depth - 1)
    elif type(value) is int or (isinstance(value, str) and 0 < len(value) <= _MAX_TARGET):
        yield str(value)


def _digest(value: str) -> str:
    """One call may give a path in full and another from the working directory, so only its last part counts."""
    return ids.digest(posixpath.basename(value.strip().replace("\\", "/").rstrip("/")).casefold())[:12]
