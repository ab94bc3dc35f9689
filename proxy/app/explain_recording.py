"""`toolmend explain` for a recording: what was changed, as short diffs."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from proxy.app.explain import action_line
from proxy.app.terminal import printable
from proxy.core import exact_json
from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy, Repair
from proxy.dialects.base import NotInspected
from proxy.dialects.registry import DIALECTS
from proxy.exchange.offline import prepare_offline, read_offline
from proxy.exchange.recording.format import RecordedMessage, Recording, decode

MAX_LINES = 40  # of one diff
MAX_SHOWN = 10  # of lines in a row that were removed or added
WIDTH = 200
_MOST_COMPARED = 5000  # lines, since comparing them can take quadratic time
_AS_WRITTEN = Policy(repair=Repair(lift=False))


def explain_recording(path: Path) -> str:
    try:
        return "\n".join(map(printable, _story(decode(path.read_bytes()))))
    except (OSError, ValueError, RecursionError) as error:
        raise CommandError(printable(f"{path}: cannot read this recording: {error}")) from None


def _story(recording: Recording) -> Iterator[str]:
    named = f", request {recording.request_id}" if recording.request_id else ""
    yield f"{recording.path} at {recording.time}{named}. The model was asked {len(recording.attempts)} time(s)."
    yield from dict.fromkeys(map(action_line, recording.actions))
    before, source = recording.request, "the agent's request"
    for number, attempt in enumerate(recording.attempts, 1):
        if before.body != attempt.request.body or before.size != attempt.request.size:
            title = f"request {number} to the provider"
            yield from _section(source, title, _diff(_outline(before), _outline(attempt.request)))
        before, source = attempt.request, f"request {number} to the provider"
    first, last = recording.attempts[0].reply if recording.attempts else None, recording.reply
    diff = _diff(_gist(first, recording) if first else [], _gist(last, recording))
    if first and not diff:  # the change is in a detail, such as an id
        diff = _diff(_outline(first), _outline(last))
    yield from _section("the provider's first reply" if first else "no reply", "the reply to the agent", diff)


def _section(old: str, new: str, diff: list[str]) -> list[str]:
    more = [f"… and {len(diff) - MAX_LINES} more lines"] if len(diff) > MAX_LINES else []
    return ["", f"--- {old}", f"+++ {new}", *diff[:MAX_LINES], *more] if diff else []


def _gist(reply: RecordedMessage, recording: Recording) -> list[str]:
    """A reply's text and calls, which a stream holds in many pieces."""
    dialect, request = DIALECTS.get(recording.api), recording.request.body
    if not (dialect and request and reply.body and reply.status == 200):
        return _outline(reply)
    try:
        wire = dialect.read_request(exact_json.encode(request))
        context = prepare_offline(wire, _AS_WRITTEN)
        choices = read_offline(dialect, wire, context, 200, [exact_json.encode(reply.body)]).attempt.replies
    except NotInspected:
        choices = ()
    lines = []
    for one in choices:
        lines += [f"text: {line}" for line in one.text.splitlines()]
        lines += [f"call: {call.name} {call.arguments}" for call in one.calls]
        lines.append(f"stop: {one.stop.name.lower()}")
    return lines or _outline(reply)


def _outline(message: RecordedMessage) -> list[str]:
    status = [f"status: {message.status}"] if message.status else []
    if message.body is None:
        return [*status, f"({message.size} bytes, too large to record)"]
    value = exact_json.as_object(message.body)
    return [*status, *(_leaves(value, "") if value else filter(None, message.body.splitlines()))]


def _leaves(value: Any, path: str) -> Iterator[str]:
    """Paths have no indexes, so that an added entry doesn't make all later lines differ."""
    if value and isinstance(value, dict):
        yield from (line for key, one in value.items() for line in _leaves(one, f"{path}.{key}" if path else key))
    elif value and isinstance(value, list):
        yield from (line for one in value for line in _leaves(one, f"{path}[]"))
    else:
        text = value if value and isinstance(value, str) else exact_json.dumps(value)
        yield from (f"{path}: {line}" for line in text.split("\n"))


def _diff(old: list[str], new: list[str]) -> list[str]:
    start = max(_first_difference(old, new) - 1, 0)
    old, new = old[start:], new[start:]
    lines: list[str] = []
    matcher = difflib.SequenceMatcher(None, old[:_MOST_COMPARED], new[:_MOST_COMPARED])
    for group in matcher.get_grouped_opcodes(1):
        lines += ["…"] if lines else []
        for kind, old_from, old_to, new_from, new_to in group:
            gone, come = old[old_from:old_to], new[new_from:new_to]
            if kind == "equal":
                lines += [f"  {_clipped(line, 0)}" for line in gone]
                continue
            shared = _first_difference(gone[0], come[0]) if gone and come else 0
            for sign, part in (("-", gone), ("+", come)):
                lines += [f"{sign} {_clipped(line, 0 if at else shared)}" for at, line in enumerate(part[:MAX_SHOWN])]
                lines += [f"{sign} … and {len(part) - MAX_SHOWN} more lines"] if len(part) > MAX_SHOWN else []
    if old[_MOST_COMPARED:] != new[_MOST_COMPARED:]:
        lines.append("… and the rest was not compared")
    return lines


def _first_difference(old: Sequence[str], new: Sequence[str]) -> int:
    shorter = min(len(old), len(new))
    return next((at for at in range(shorter) if old[at] != new[at]), shorter)


def _clipped(line: str, differs_at: int) -> str:
    start = differs_at - WIDTH // 4 if len(line) > WIDTH and differs_at > WIDTH // 2 else 0
    return "…" * bool(start) + line[start : start + WIDTH] + "…" * (len(line) > start + WIDTH)
