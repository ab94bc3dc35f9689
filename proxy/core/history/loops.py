"""The note on a loop: calls that the model keeps making with the same results, or a write that it keeps making at all.

Nothing is blocked, since the model may be polling. Whether a result gains a note depends only on what came before
it, so a longer history starts with the same text.
"""

from collections.abc import Hashable, Iterator, Sequence

from proxy.core.calls.sameness import Meaning, meaning
from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.core.results.workspace import is_workspace
from proxy.core.values import Entry, ToolCall, ToolResult, ToolSet, Turn

NOTED_FROM = 4
CYCLES = (2, 3)  # their lengths, in turns
_ADVICE = "Unless you are waiting for it to change, use this result or try something else.]"
NOTE = f"\n\n[You have made this same call at least four times in a row, with the same result each time. {_ADVICE}"
CYCLE_NOTE = f"\n\n[You have gone through these same calls at least four times, with the same results. {_ADVICE}"
WRITE_NOTE = (
    "\n\n[You have made this same call at least four times in a row. If it changes something, it may have done so each "
    "time. Unless that is what you mean to do, or you are waiting for a change, don't make it again.]"
)
NOTES = (NOTE, CYCLE_NOTE, WRITE_NOTE)


class _Run(Value, frozen=True):
    at: int
    call: Meaning
    result: str


def looping(history: list[Entry], policy: Policy, toolset: ToolSet) -> dict[int, str]:
    """The note for each result that is due one, by its place."""
    if len(history) < 2 * NOTED_FROM:
        return {}
    made = [call.arguments for entry in history if type(entry) is Turn for call in entry.calls]
    if len(made) - len(set(made)) < NOTED_FROM - 1 and not (policy.has_keys or _has_equal_results(history)):
        return {}  # as for nearly every history

    def is_write(tool: str) -> bool:
        return (rules := policy.rules(tool)).effect == "write" and not is_workspace(tool, rules, toolset)

    turns = _turns(history, policy)
    writes = [[(run, run.call) for run in turn if is_write(run.call[0])] for turn in turns]
    found = dict.fromkeys(_in_a_row(writes), WRITE_NOTE) | dict.fromkeys(_in_a_cycle(turns), CYCLE_NOTE)
    found |= dict.fromkeys(
        _in_a_row([[(run, (run.call, run.result)) for run in turn if run.result] for turn in turns]), NOTE
    )
    return {run.at: note for run, note in found.items() if not run.result.endswith(NOTES)}


def _has_equal_results(history: list[Entry]) -> bool:
    texts = [entry.text for entry in history if type(entry) is ToolResult]
    return len(texts) - len(set(texts)) >= NOTED_FROM - 1


def _turns(history: list[Entry], policy: Policy) -> list[list[_Run]]:
    turns: list[list[_Run]] = [[]]
    calls: dict[str, ToolCall] = {}
    for at, entry in enumerate(history):
        if isinstance(entry, Turn):
            calls = {call.id: call for call in entry.calls}
            turns.append([])
        elif (
            isinstance(entry, ToolResult)
            and not entry.for_program
            and entry.source is not None
            and entry.call_id in calls
        ):
            turns[-1].append(_Run(at, meaning(calls[entry.call_id], policy), entry.text))
    return turns


def _in_a_row(turns: Sequence[Sequence[tuple[_Run, Hashable]]]) -> Iterator[_Run]:
    now: dict[Hashable, int] = {}
    for turn in turns:
        before, now = now, {}
        for run, same in turn:
            now[same] = now.get(same, before.get(same, 0)) + 1
            if now[same] >= NOTED_FROM:
                yield run


def _in_a_cycle(turns: list[list[_Run]]) -> Iterator[_Run]:
    whole = [frozenset((run.call, run.result) for run in turn) for turn in turns]
    for length in CYCLES:
        repeated = 0  # turns in a row that equal the one a cycle before
        for at in range(length, len(turns)):
            repeated = repeated + 1 if whole[at] and whole[at] == whole[at - length] else 0
            if repeated >= (NOTED_FROM - 1) * length and whole[at] != whole[at - 1]:
                yield turns[at][-1]
