"""A reply's verdict in the light of its whole request, and what becomes of one that stays rejected."""

from collections.abc import Sequence

from proxy.core.calls import tolerance
from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.calls.grammar import read_grammar
from proxy.core.calls.judge import judge
from proxy.core.errors import ProxyError
from proxy.core.loop import stalls
from proxy.core.loop.context import LoopContext
from proxy.core.loop.steps import Attempt, Deliver, Fail
from proxy.core.results.pages import PAGER
from proxy.core.values import Accept, Action, ModelReply, Problem, Reject, ToolCall, ToolSet, Verdict


def judged_reply(attempt: Attempt, context: LoopContext) -> tuple[ModelReply, Verdict]:
    """The attempt's one reply, as its constraint has it read, and the verdict on that."""
    written = attempt.replies[0]
    if not attempt.sent.in_json:
        return written, verdict_on(written, context)
    reply = read_grammar(written)[0]
    verdict = verdict_on(reply, context)
    if isinstance(verdict, Accept) and (reply is not written or (reply.calls and reply.text)):
        allowed = attempt.sent.constraint.tools if attempt.sent.constraint else ()
        if not reply.calls and any(call.name not in allowed for call in verdict.calls):
            return reply, Reject((), (Problem("not_allowed", "", "that tool may not be called in this turn"),))
        actions = verdict.actions or (Action("repair", "answer"),)
        verdict = Accept(verdict.calls, actions, text="" if verdict.calls else reply.text, replaces_text=True)
    return reply, verdict


def verdict_on(reply: ModelReply, context: LoopContext) -> Verdict:
    verdict = _judged(reply, context, context.judging.toolset)
    if isinstance(verdict, Reject) and tolerance.is_agents_business(reply, verdict, context.request.toolset):
        proven = tolerance.as_proven(context.judging.toolset, context.request.history, context.judging.policy)
        verdict = _judged(reply, context, proven) if proven else verdict
    return stalls.unless_stalled(reply, verdict, context) if isinstance(verdict, Accept) else verdict


def given_way(reply: ModelReply, rejected: Reject, context: LoopContext) -> Accept | None:
    """The rejected reply for the agent to deal with, if the policy allows that and it is safe."""
    toolset, rule = context.judging.toolset, next(problem.rule for problem in rejected.problems if problem)
    if _calls_pager(rejected.calls, context):
        return None
    if rule in stalls.RULES:
        return stalls.first_only(rejected) if rule == stalls.SEVERAL else Accept(())
    if context.judging.policy.repair.on_exhausted != "auto" or not tolerance.is_agents_business(
        reply, rejected, toolset
    ):
        return None
    proven = tolerance.as_proven(toolset, context.request.history, context.judging.policy) or toolset
    verdict = _judged(reply, context, tolerance.without_objection(proven, rejected))
    if isinstance(verdict, Accept) and toolset.one_call and len(verdict.calls) > 1:
        return verdict.replace(calls=verdict.calls[:1], actions=(*verdict.actions, Action("repair", "one_call")))
    return verdict if isinstance(verdict, Accept) else None


def exhausted(context: LoopContext, attempts: Sequence[Attempt], at: int) -> Deliver | Fail:
    """What the agent gets for that attempt, which is not asked for again."""
    last = attempts[at]
    accepted: list[Accept | None] = []
    actions: tuple[Action, ...] = ()
    for reply in last.replies:
        if isinstance(verdict := verdict_on(reply, context), Reject):
            actions += faults("exhausted", verdict)
            passed = given_way(reply, verdict, context)
            actions += (*faults("give_way", verdict), *passed.actions) if passed else ()
            accepted.append(passed)
        else:
            actions += verdict.actions
            accepted.append(verdict)
    if all(accepted):
        return Deliver(tuple(accepted), actions, at)
    way = context.judging.policy.repair.on_exhausted
    if way == "pass" and not _calls_pager([call for reply in last.replies for call in reply.calls], context):
        return Fail(None, actions) if last is attempts[-1] and last.error else Deliver(tuple(accepted), actions, at)
    # A caller that demands a call has no use for a message.
    if (way == "error" or context.request.toolset.required) and not any(accepted):
        rules = ", ".join(sorted({action.rule for action in actions}))
        why = f"the model did not produce a valid tool call ({rules})"
        return Fail(ProxyError(422, "invalid_tool_call", why), actions)
    message = Accept((), actions, text=EXHAUSTED)
    return Deliver(tuple(verdict or message for verdict in accepted), actions, at)


def faults(kind: str, rejected: Reject) -> tuple[Action, ...]:
    return tuple(dict.fromkeys(Action(kind, one.rule, one.tool, one.place) for one in rejected.problems if one))


def _judged(reply: ModelReply, context: LoopContext, toolset: ToolSet) -> Verdict:
    judging = context.judging
    verdict = judge(reply, judging if toolset is judging.toolset else judging.replace(toolset=toolset))
    if isinstance(verdict, Reject):
        return verdict
    if toolset.partial and PAGER not in toolset.tools and _calls_pager(verdict.calls, context):
        unknown = Problem("unknown_tool", "", f"{PAGER} can't read that result any more")
        return Reject(verdict.calls, tuple(unknown if call.name == PAGER else None for call in verdict.calls))
    # In a conversation that the provider keeps, a result can only answer a call that it has too.
    if context.request.provider_appends and [one.id for one in verdict.calls] != [one.id for one in reply.calls]:
        return Reject((), (Problem("not_in_conversation", "", ""),))
    return _in_namespaces(verdict, context.request.toolset) if toolset.namespaces else verdict


def _calls_pager(calls: Sequence[ToolCall], context: LoopContext) -> bool:
    return PAGER not in context.request.toolset.tools and any(call.name == PAGER for call in calls)


def _in_namespaces(verdict: Accept, toolset: ToolSet) -> Accept:
    calls, actions = [], verdict.actions
    for call in verdict.calls:
        namespace = toolset.namespaces.get(call.name, "")
        if call.name in toolset.tools and not (call.opaque and call.namespace) and call.namespace != namespace:
            call, actions = call.replace(namespace=namespace), (*actions, Action("repair", "namespace", call.name))
        calls.append(call)
    return verdict.replace(calls=tuple(calls), actions=actions)
