"""Which turns of a history are replays, and whether the agent has a turn to spare for another.

A replay's id says what it repeats. Where a client rewrites ids, a replay is known by its place: a turn that only
repeats calls, straight after they failed, at a point where the proxy would have replayed them. Each turn is read from
what comes before it alone, so it is read the same in every later request.
"""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from math import ceil

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import meaning
from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.core.values import Entry, ToolCall, ToolResult, Turn

MAX_REPLAYS, OF_TURNS = 4, 10
TURNS_FOR_A_REPLAY = 5  # of an agent that has a limit
ALREADY_RETRIED = "toolmend has already tried this call again"  # as `toolmend mcp` says at the end of a result
_LAST_NOTES = 1000  # characters
_RETRY_PROMPT = "Fix the errors and try again."  # Pydantic AI's


class AgentLimits(Value, frozen=True):
    """What would end a run of the agent's library."""

    turns: int | None = None  # of one run, unless the policy says otherwise
    counts_errors: bool = False  # a second error in a row that the library itself reports


NO_LIMITS = AgentLimits()


class Try(Value, frozen=True):
    """One run of a call."""

    origin: str
    attempt: int


class Rounds(Value, frozen=True):
    replays: Mapping[int, Mapping[str, str]] = {}  # by place in the history: the origin of each call, by id
    due: Mapping[str, Try] = {}  # the last turn's calls that may be replayed now, by id
    ids_rewritten: bool = False  # the last turn is a replay that is known only by its place


def read_rounds(history: Sequence[Entry], failed: Mapping[int, ToolCall], policy: Policy, agent: AgentLimits) -> Rounds:
    """`failed` has the calls whose tool failed, by their result's place in the history."""
    replays: dict[int, dict[str, str]] = {}
    recent: deque[bool] = deque(maxlen=OF_TURNS - 1)
    tries: dict[str, Try] = {}
    due: dict[str, ToolCall] = {}
    turns, answered, by_place, ids_kept = 0, False, False, policy.mode == "shadow"
    last_turn = policy.limits.agent_turns or agent.turns or sys.maxsize
    left = allowed = ceil(last_turn / TURNS_FOR_A_REPLAY)  # replays in this run
    for at, entry in enumerate(history):
        if isinstance(entry, Turn):
            ids_kept = ids_kept or any(call.id.startswith(ids.REPLAY_PREFIX) for call in entry.calls)
            placed = _repeats(entry, due, tries, policy) if due and not ids_kept else {}
            tries = placed or {call.id: Try(ids.origin(call.id), ids.attempt(call.id)) for call in entry.calls}
            recent.append(bool(tries) and all(one.attempt > 1 for one in tries.values()))
            if recent[-1]:
                replays[at] = {call_id: one.origin for call_id, one in tries.items()}
                left -= 1
            turns, answered, by_place, due = turns + 1, not entry.calls, bool(placed), {}
        elif not isinstance(entry, ToolResult):
            if entry.role == "user":  # an instruction may trail the results, and changes nothing
                turns, left, due = (0, allowed, {}) if answered else (turns, left, {})
        elif (call := failed.get(at)) and call.id in tries and not entry.for_program:
            rules, spare = policy.rules(call.name), sum(recent) < MAX_REPLAYS and turns + 1 < last_turn and left > 0
            was_retried = bool(rules.url) or ALREADY_RETRIED in entry.text[-_LAST_NOTES:]  # by a gateway
            replayable = rules.effect != "write" and not was_retried
            if (
                spare
                and replayable
                and tries[call.id].attempt < rules.retry.attempts
                and not _is_last_chance(entry, agent)
            ):
                due[call.id] = call
    return Rounds(replays, {call_id: tries[call_id] for call_id in due}, by_place)


def _is_last_chance(result: ToolResult, agent: AgentLimits) -> bool:
    """Whether another failure would end the run. Only an error that the tool returned itself is free of that."""
    if _RETRY_PROMPT in result.text[-2 * len(_RETRY_PROMPT) :]:
        return True
    return agent.counts_errors and (
        result.reading.flagged or list(exact_json.as_object(result.text) or ()) == ["error"]
    )


def _repeats(turn: Turn, due: Mapping[str, ToolCall], tries: Mapping[str, Try], policy: Policy) -> dict[str, Try]:
    """The turn's calls as further runs of those that were due. Empty if it holds anything else."""
    earlier: dict[tuple[str, str], deque[Try]] = {}
    for call in due.values():
        earlier.setdefault(meaning(call, policy), deque()).append(tries[call.id])
    found = {}
    for call in () if turn.has_content else turn.calls:
        if not (same := earlier.get(meaning(call, policy))):
            return {}
        before = same.popleft()
        found[call.id] = Try(before.origin, before.attempt + 1)
    return found
