"""Mending a history that providers refuse. It is deterministic, and keeps all that a user or tool said."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.core import exact_json, ids
from proxy.core.calls.arguments import read_arguments
from proxy.core.calls.syntax import Unreadable
from proxy.core.values import Entry, ToolCall, ToolResult, Turn

NO_RESULT = "No result was recorded for this call. Whether it ran is unknown."
ORPHAN = "A tool returned this earlier:\n"
UNREADABLE = "unreadable_arguments"
MOVED = "result_moved"


@dataclass
class _Round:
    turns: list[Turn] = field(default_factory=list)  # several, if the provider joins them
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[int, ToolResult] = field(default_factory=dict)  # by the call's position, in order of arrival
    strays: list[ToolResult] = field(default_factory=list)


def heal(history: list[Entry]) -> tuple[list[Entry], list[str]]:
    """Mend what nearly every provider refuses. Returns the history and the rules that it took."""
    rules: list[str] = []
    healed: list[Entry] = []
    for position, step in enumerate(_paired(history, rules)):
        healed += _written(step, position, rules) if isinstance(step, _Round) else [step]
    return healed, list(dict.fromkeys(rules))


def legal_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"


def _paired(history: Sequence[Entry], rules: list[str]) -> list[_Round | Entry]:
    """Give each result to the latest call with its id, however far back that is."""
    steps: list[_Round | Entry] = []
    unanswered: dict[str, tuple[_Round, deque[int]]] = {}
    latest: dict[str, str] = {}
    for entry in history:
        last = steps[-1] if steps and isinstance(steps[-1], _Round) else None
        if isinstance(entry, Turn):
            current = last if last and entry.continues else _Round()
            steps += [] if current is last else [current]
            for position, call in enumerate(entry.calls, len(current.calls)):
                if call.id not in unanswered or unanswered[call.id][0] is not current:
                    unanswered[call.id] = (current, deque())
                unanswered[call.id][1].append(position)
            current.turns.append(entry)
            current.calls += entry.calls
        elif not isinstance(entry, ToolResult):
            steps.append(entry)
        elif not entry.orphan and entry.call_id in unanswered and unanswered[entry.call_id][1]:
            owner, positions = unanswered[entry.call_id]
            owner.results[positions.popleft()] = entry
            latest[entry.call_id] = entry.text
            rules += [MOVED] if owner is not last else []
        elif entry.call_id and not entry.orphan and latest.get(entry.call_id) == entry.text:
            rules.append("repeated_result")
        elif last:
            last.strays.append(entry)
        else:
            steps.append(_orphaned(entry, rules))
    return steps


def _written(step: _Round, position: int, rules: list[str]) -> list[Entry]:
    results = step.results
    missing = [at for at in range(len(step.calls)) if at not in results]
    nameless = [one for one in step.strays if not one.call_id and not one.orphan]
    if nameless and len(nameless) == len(missing):
        results |= dict(zip(missing, nameless, strict=True))
        step.strays = [one for one in step.strays if one.call_id or one.orphan]
        missing = []
        rules.append("result_id")
    taken, calls, turns = {""}, list[ToolCall](), []
    for turn in step.turns:
        start = len(calls)
        for at, call in enumerate(turn.calls, start):
            if call.id in taken:
                call = call.replace(id=ids.derived(str(position), str(at), call.name))
                rules.append("call_id")
            taken.add(call.id)
            calls.append(_readable(call) if turn.malformed else call)
        own = tuple(calls[start:])
        if turn.malformed or own != turn.calls:
            rules += ["arguments" if own else "empty_calls"] if turn.malformed else []
            turn = turn.replace(calls=own, edited=True, malformed=False)
        turns.append(turn)
    answers = [
        result if result.call_id == calls[at].id else result.replace(call_id=calls[at].id, edited=True)
        for at, result in results.items()
    ]
    rules += ["missing_result"] if missing else []
    fillers = [ToolResult(calls[at].id, NO_RESULT) for at in missing]
    return [*turns, *answers, *fillers, *(_orphaned(stray, rules) for stray in step.strays)]


def _orphaned(result: ToolResult, rules: list[str]) -> ToolResult:
    rules += [] if result.orphan else ["orphan_result"]
    return result.replace(call_id="", orphan=True, edited=True)


def _readable(call: ToolCall) -> ToolCall:
    if call.opaque or exact_json.as_object(call.arguments) is not None:
        return call
    try:
        return call.replace(arguments=exact_json.dumps(read_arguments(call.arguments)))
    except Unreadable:
        return call.replace(arguments=exact_json.dumps({UNREADABLE: call.arguments}))
