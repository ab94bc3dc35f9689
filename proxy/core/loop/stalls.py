"""Replies that are not wrong, but would end or trap a run."""

from proxy.core.calls.lifting import UNCONFIRMED
from proxy.core.calls.output import OUTPUT
from proxy.core.calls.sameness import meanings
from proxy.core.loop.context import LoopContext
from proxy.core.text_calls.endings import has_answer
from proxy.core.values import (
    Accept,
    Action,
    Entry,
    Message,
    ModelReply,
    Problem,
    Reject,
    StopReason,
    ToolResult,
    Turn,
    Verdict,
)

EMPTY, MALFORMED, SILENCE, TEXT, SEVERAL = "empty", "malformed_call", "silence", "call_required", "several_calls"
# Such a reply is better than any bad call that asking again gives.
HARMLESS = frozenset((EMPTY, SILENCE, TEXT, UNCONFIRMED, OUTPUT))


def unless_stalled(reply: ModelReply, verdict: Accept, context: LoopContext) -> Verdict:
    request, toolset = context.request, context.request.toolset
    if verdict.calls:
        return _one_call(verdict, context) if toolset.one_call and len(verdict.calls) > 1 else verdict
    # After the token limit another try would end alike, and a refusal is an answer.
    ended = reply.stop in (StopReason.COMPLETE, StopReason.MALFORMED) and not (
        reply.holds_more or reply.at_stop_sequence
    )
    offered = toolset.tools.keys() - context.judging.masked and toolset.allowed != frozenset()
    last = _last_said(request.history)
    if not (ended and offered and request.can_be_asked_again) or isinstance(last, Turn):
        return verdict
    if reply.stop is StopReason.MALFORMED:
        return _rejected(MALFORMED, "your tool call was malformed")
    if toolset.required:
        return _rejected(TEXT, f"this reply must be a call to {toolset.forced or 'a tool'}")
    after_result = isinstance(last, ToolResult)
    if has_answer(reply.text) or request.hidden_stop_sequences or (after_result and request.silence_ends_turn):
        return verdict
    return _rejected(SILENCE if after_result else EMPTY, "your reply was empty")


def with_first_call_only(verdict: Accept) -> Accept:
    first = verdict.calls[0]
    return verdict.edited(Action("repair", "one_call", first.name), calls=(first,))


def _one_call(verdict: Accept, context: LoopContext) -> Verdict:
    if len(set(meanings(verdict.calls, context.policy))) == 1:
        return with_first_call_only(verdict)
    problem = Problem(SEVERAL, "", "a reply may hold only one call, and none of these was run")
    return Reject(verdict.calls, (problem,) * len(verdict.calls))


def _last_said(history: list[Entry]) -> Entry | None:
    return next((one for one in reversed(history) if not isinstance(one, Message) or one.role == "user"), None)


def _rejected(rule: str, detail: str) -> Reject:
    return Reject((), (Problem(rule, "", detail),))
