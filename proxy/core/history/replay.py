"""Replays: issuing a failed call again without the model, and hiding those rounds from it afterwards."""

from collections.abc import Collection, Sequence

from proxy.core import ids
from proxy.core.history.review import AnsweredCall
from proxy.core.policy.settings import Policy
from proxy.core.resilience.backoff import backoff
from proxy.core.results.outcomes import retry_after
from proxy.core.value import Value
from proxy.core.values import Entry, Outcome, ToolCall, ToolResult, Turn


class Replay(Value, frozen=True):
    calls: tuple[ToolCall, ...]
    wait: float


def replay(fresh: Sequence[AnsweredCall], usable: Collection[str], policy: Policy, jitter: float) -> Replay | None:
    calls, wait = [], 0.0
    for run in fresh:
        call, result, outcome = run.call, run.result, run.outcome
        rules, attempt = policy.rules(call.name), ids.attempt(call.id)
        repeatable = rules.effect != "write" and attempt < rules.retry.attempts
        if outcome is Outcome.TOOL_FAILURE and repeatable and call.name in usable:
            calls.append(ToolCall(ids.replay_of(call.id), call.name, call.arguments, opaque=call.opaque))
            wait = max(wait, backoff(rules.retry, attempt, jitter, retry_after(result.text)))
    return Replay(tuple(calls), wait) if calls else None


def fold(history: list[Entry]) -> list[Entry]:
    """Drop each replayed round, and put its results in place of the ones that they repeat."""
    folded: list[Entry] = []
    places: dict[str, int] = {}  # where the results of the model's latest turn stand, by origin
    redirected: dict[str, int] = {}
    for entry in history:
        if isinstance(entry, Turn):
            origins = {call.id: ids.origin(call.id) for call in entry.calls if ids.attempt(call.id) > 1}
            if origins and len(origins) == len(entry.calls) and all(one in places for one in origins.values()):
                redirected = {call_id: places[origin] for call_id, origin in origins.items()}
                continue
            if entry.calls or entry.said:
                places, redirected = {}, {}
        elif isinstance(entry, ToolResult) and not entry.orphan:
            if (place := redirected.pop(entry.call_id, None)) is not None:
                first = folded[place]
                assert isinstance(first, ToolResult)
                if entry.source is not None:  # else the replay was never answered, and the last real result stays
                    folded[place] = entry.replace(call_id=first.call_id, edited=True)
                continue
            places[ids.origin(entry.call_id)] = len(folded)
        folded.append(entry)
    return folded
