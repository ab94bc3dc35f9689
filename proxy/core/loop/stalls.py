"""Replies that are not wrong, but would end or trap a run."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.history.keys import canonical
from proxy.core.loop.context import LoopContext
from proxy.core.values import (
    Accept,
    Action,
    Entry,
    Message,
    ModelReply,
    Problem,
    Reject,
    StopReason,
    ToolCall,
    ToolResult,
    Turn,
    Verdict,
)

EMPTY, MALFORMED, SILENCE, TEXT, SEVERAL = "empty", "malformed_call", "silence", "call_required", "several_calls"
RULES = (EMPTY, MALFORMED, SILENCE, TEXT, SEVERAL)
HARMLESS = frozenset((EMPTY, SILENCE, TEXT))  # such a reply is better than any bad call that asking again gives


def unless_stalled(reply: ModelReply, verdict: Accept, context: LoopContext) -> Verdict:
    request, toolset = context.request, context.request.toolset
    if verdict.calls:
        return _one_call(verdict, context) if toolset.one_call and len(verdict.calls) > 1 else verdict
    # After the token limit another try would end alike, and a refusal is an answer.
    ended = reply.stop in (StopReason.COMPLETE, StopReason.MALFORMED) and not reply.holds_more
    offered = toolset.tools.keys() - context.judging.masked and toolset.allowed != frozenset()
    last = _last_said(request.history)
    if not (ended and offered and request.one_choice) or request.provider_appends or isinstance(last, Turn):
        return verdict
    if reply.stop is StopReason.MALFORMED:
        return _rejected(MALFORMED, "your tool call was malformed")
    if toolset.required:
        return _rejected(TEXT, "this reply must be a tool call")
    if reply.text.strip():
        return verdict
    return _rejected(SILENCE if isinstance(last, ToolResult) else EMPTY, "your reply was empty")


def repeats_a_write(verdict: Accept, context: LoopContext) -> bool:
    """Whether a model that was asked for an answer makes a write again that has just had its result."""
    turn = next((entry for entry in reversed(context.request.history) if isinstance(entry, Turn)), Turn())
    repeated = set(meanings(verdict.calls, context))
    repeated &= set(meanings(turn.calls, context)) if turn.calls else repeated  # a stored turn is out of sight
    return any(context.judging.policy.rules(name).effect == "write" for name, _ in repeated)


def first_only(rejected: Reject) -> Accept:
    return Accept(
        rejected.calls[:1], (Action("repair", "one_call", rejected.calls[0].name),), rejected.calls[0].source is None
    )


def meanings(calls: Sequence[ToolCall], context: LoopContext) -> list[tuple[str, str]]:
    """Equal for calls that do the same, whatever their idempotency keys."""
    found = []
    for call in calls:
        arguments = exact_json.as_object(call.arguments)
        (arguments or {}).pop(context.judging.policy.rules(call.name).idempotency_arg or "", None)
        found.append((call.name, call.arguments if arguments is None else canonical(arguments)))
    return found


def _one_call(verdict: Accept, context: LoopContext) -> Verdict:
    first = verdict.calls[0]
    if len(set(meanings(verdict.calls, context))) == 1:
        return verdict.replace(calls=(first,), actions=(*verdict.actions, Action("repair", "one_call", first.name)))
    problem = Problem(SEVERAL, "", "a reply may hold only one call, and none of these was run")
    return Reject(verdict.calls, (problem,) * len(verdict.calls))


def _last_said(history: list[Entry]) -> Entry | None:
    return next((one for one in reversed(history) if not isinstance(one, Message) or one.role == "user"), None)


def _rejected(rule: str, detail: str) -> Reject:
    return Reject((), (Problem(rule, "", detail),))
