"""The gate: one pure function that sees each reply just before it is delivered, however that reply was chosen.

A retry adds no repeat            repeats.py
A part is not saved as the whole  markers.py and overwrites.py

The other rules for a reply hold where it is read, since a repair must never be asked for on top of them: a write after
prose is confirmed in `calls/lifting.py`, no words are dropped in `calls/arguments.py`, and a copy of a call is dropped
in `calls/envelope.py`.
"""

from collections.abc import Sequence

from proxy.core.calls import names
from proxy.core.calls.judge import JudgeContext
from proxy.core.frozen import Value
from proxy.core.gate import markers, overwrites
from proxy.core.gate.repeats import FirstReply, is_added_repeat
from proxy.core.values import Entry, Problem, Reject, ToolCall, ToolResult, Turn

CUT_MARKER, OVERWRITE = "cut_marker", "overwrite"
_COPIES = "that holds a marker which stands for text that was cut from a result, so data would be lost"
_OVERWRITES = "you have seen only a part of what this call would replace, so the rest would be lost"
_READ_AGAIN = ". If you must replace it, first read it again"


class Sight(Value, frozen=True):
    """All that the gate knows beside the reply."""

    judging: JudgeContext  # with the agent's own history
    shown: Sequence[Entry]  # the history to which the model gave this reply
    ever_shortened: Sequence[str]  # the texts that stood for results or arguments, in any prompt for this request
    seen_in_part: Sequence[Sequence[str]] | None  # in stored turns; None if none of them was shortened
    first: FirstReply | None  # if this reply is a retry


class AddedRepeat(Value, frozen=True):
    tool: str


class PartAsWhole(Value, frozen=True):
    rejected: Reject
    places: Sequence[int]  # of the results that the model would have to see whole


Objection = AddedRepeat | PartAsWhole


def gate(calls: tuple[ToolCall, ...], answer: str, sight: Sight) -> Objection | None:
    """`answer` is all else in the reply that a program acts on, such as its text in a response format."""
    judging = sight.judging
    # A call that is left to the agent as it came may have a name that the agent would mend.
    named = [call.replace(name=names.resolve(call.name, judging.toolset.tools) or call.name) for call in calls]
    if sight.first:
        earlier = judging.earlier_calls
        for call in named:
            if is_added_repeat(call, sight.first, earlier, judging.toolset):
                return AddedRepeat(call.name)
    if not (sight.ever_shortened or judging.stored or sight.seen_in_part is not None):
        return None
    found = [_copied(call.arguments, call.name, sight) or _overwritten(call, sight) for call in named]
    if in_answer := _copied(answer, "", sight):
        found = [one or in_answer for one in found] or [in_answer]
    if not any(found):
        return None
    problems = tuple(one and one[0] for one in found)
    return PartAsWhole(Reject(calls, problems), [at for one in found if one for at in one[1]])


def _copied(text: str, tool: str, sight: Sight) -> tuple[Problem, list[int]] | None:
    # A stored conversation may resend results as the proxy wrote them.
    trusts_results = sight.seen_in_part is None
    copied = markers.markers_in(text, sight.ever_shortened)
    if not (copied := markers.not_the_agents_own(copied, sight.judging.history, trusts_results)):
        return None
    return Problem(CUT_MARKER, tool, _COPIES), markers.sources_of(copied, shortened_in(sight.shown))


def _overwritten(call: ToolCall, sight: Sight) -> tuple[Problem, list[int]] | None:
    judging = sight.judging
    if judging.policy.rules(call.name).effect == "read" or not (replaced := overwrites.replaced_by(call)):
        return None
    waiting = tuple(judging.stored.waiting.values()) if judging.stored else ()
    reads = overwrites.partial_reads(sight.shown, waiting, sight.seen_in_part or ())
    if not (lost := [one for one in reads if not replaced.union({overwrites.ANY_TARGET}).isdisjoint(one.targets)]):
        return None
    places = [one.place for one in lost if one.place is not None]
    return Problem(OVERWRITE, call.name, _OVERWRITES if places else _OVERWRITES + _READ_AGAIN), places


def shortened_in(history: Sequence[Entry]) -> dict[int, markers.ShortText]:
    found = {}
    for at, entry in enumerate(history):
        if type(entry) is ToolResult and entry.whole:
            found[at] = markers.ShortText(entry.text, len(entry.whole))
        elif type(entry) is Turn and entry.whole:
            found[at] = markers.ShortText("\n".join(call.arguments for call in entry.calls), 0)
    return found
