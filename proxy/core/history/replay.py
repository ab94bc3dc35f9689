"""Replays: issuing a failed call again without the model, and hiding those rounds from it afterwards."""

from collections.abc import Collection, Sequence

from proxy.core import ids
from proxy.core.frozen import Value
from proxy.core.history.review import AnsweredCall
from proxy.core.history.rounds import Rounds
from proxy.core.policy.settings import Policy
from proxy.core.resilience.pacing import backoff
from proxy.core.results.outcomes import retry_after
from proxy.core.values import Entry, ToolCall, ToolResult, Turn


class Replay(Value, frozen=True):
    calls: tuple[ToolCall, ...]
    wait: float


def replay(
    fresh: Sequence[AnsweredCall], rounds: Rounds, usable: Collection[str], policy: Policy, jitter: float
) -> Replay | None:
    calls, wait = [], 0.0
    for run in fresh:
        call = run.call
        if (last := rounds.due.get(call.id)) and call.name in usable:
            calls.append(call.replace(id=ids.replay_id(last.origin, last.attempt + 1, repr(jitter)), source=None))
            wait = max(wait, backoff(policy.rules(call.name).retry, last.attempt, jitter, retry_after(run.result.text)))
    return Replay(tuple(calls), wait) if calls else None


def fold(history: list[Entry], rounds: Rounds) -> list[Entry]:
    """Drop each replayed round, and put its results in place of the ones that they repeat."""
    folded: list[Entry] = []
    places: dict[str, int] = {}  # where the results of the model's latest turn stand, by origin
    redirected: dict[str, int] = {}
    for at, entry in enumerate(history):
        if isinstance(entry, Turn):
            joined = any(isinstance(after, Turn) and after.continues for after in history[at + 1 : at + 2])
            origins = None if joined else rounds.replays.get(at)  # half of a joined turn can't be dropped
            if origins and len(origins) == len(entry.calls) and all(one in places for one in origins.values()):
                redirected = {call_id: places[origin] for call_id, origin in origins.items()}
                continue
            if entry.calls or entry.has_content:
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
