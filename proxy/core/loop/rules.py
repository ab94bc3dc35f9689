"""The one decision of the reply path: given the attempts so far, what happens next.

no attempt yet    Follow the plan: ask the model, replay a failed call, or refuse.
a reply           Deliver it if it is sound or can be mended. Else ask again with its fault, until
                  `repair.reprompts` are used up and `repair.on_exhausted` decides.
another error     After a first 400, heal what that provider objects to and ask again. Else it is the answer.
"""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.calls.feedback import EXHAUSTED, feedback
from proxy.core.calls.judge import judge
from proxy.core.errors import ProxyError
from proxy.core.history.heal import heal_for
from proxy.core.history.replay import Replay
from proxy.core.loop.context import LoopContext
from proxy.core.loop.steps import AnswerLocally, Attempt, Deliver, Fail, NextStep, Purpose, Send
from proxy.core.request.mask import ForcedToolMasked
from proxy.core.request.plan import Forward
from proxy.core.values import WIRE_REMEDIES, Accept, Action, ModelReply, Problem, Reject, Remedy, Verdict


def next_step(context: LoopContext, attempts: Sequence[Attempt]) -> NextStep:
    if not attempts:
        return _first_step(context)
    if attempts[-1].replies:
        return _after_reply(context, attempts)
    return _healed(context, attempts[-1]) or Fail(None)


def _first_step(context: LoopContext) -> NextStep:
    match context.plan:
        case Forward(mask, actions):
            return Send(context.history, mask, actions=tuple(actions))
        case Replay(calls, wait):
            replays = tuple(Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in calls)
            return AnswerLocally(calls, wait, replays)
        case ForcedToolMasked(tool):
            why = f"tool_choice forces {tool!r}, which is unavailable because it keeps failing"
            return Fail(ProxyError(422, "tool_unavailable", why), (Action("mask", "forced", tool),))


def _after_reply(context: LoopContext, attempts: Sequence[Attempt]) -> NextStep:
    last, request = attempts[-1], context.request
    accepted: list[Accept | None] = []
    rejected: list[Reject] = []
    actions: tuple[Action, ...] = ()
    for reply in last.replies:
        verdict = _verdict(reply, context)
        if isinstance(verdict, Accept):
            accepted.append(verdict)
            actions += verdict.actions
        else:
            accepted.append(None)
            rejected.append(verdict)
    if not rejected:
        return Deliver(tuple(accepted), actions)
    used = sum(attempt.sent.purpose is Purpose.REPROMPT for attempt in attempts)
    alone = request.one_choice and len(last.replies) == 1 and not request.provider_appends
    if alone and used < context.judging.policy.repair.reprompts:
        hidden = last.sent.hidden + feedback(last.replies[0], rejected[0])
        again = last.sent.replace(purpose=Purpose.REPROMPT, hidden=hidden, actions=_faults("reprompt", rejected))
        return _with_history(again, context)[0]
    return _exhausted(context, last, accepted, actions + _faults("exhausted", rejected))


def _verdict(reply: ModelReply, context: LoopContext) -> Verdict:
    verdict = judge(reply, context.judging)
    # In a conversation that the provider keeps, a result can only answer a call that it has too.
    if context.request.provider_appends and isinstance(verdict, Accept):
        same = [call.id for call in verdict.calls] == [call.id for call in reply.calls]
        return verdict if same else Reject((), (Problem("not_in_conversation", "", ""),))
    return verdict


def _faults(kind: str, rejected: list[Reject]) -> tuple[Action, ...]:
    return tuple(dict.fromkeys(Action(kind, one.rule, one.tool) for each in rejected for one in each.problems if one))


def _exhausted(
    context: LoopContext, last: Attempt, accepted: list[Accept | None], actions: tuple[Action, ...]
) -> Deliver | Fail:
    way = context.judging.policy.repair.on_exhausted
    if way == "pass":
        return Fail(None, actions) if last.error else Deliver(tuple(accepted), actions)
    # A caller that demands a call has no use for a message.
    if (way == "error" or context.request.toolset.required) and not any(accepted):
        rules = ", ".join(sorted({action.rule for action in actions}))
        why = f"the model did not produce a valid tool call ({rules})"
        return Fail(ProxyError(422, "invalid_tool_call", why), actions)
    message = Accept((), actions, text=EXHAUSTED)
    return Deliver(tuple(verdict or message for verdict in accepted), actions)


def _healed(context: LoopContext, last: Attempt) -> Send | None:
    """The request under the rules that only some providers have, if those change it."""
    error, sent = last.error, last.sent
    if not (error and error.status == 400 and sent.remedies is None and context.judging.policy.repair.heal):
        return None
    send, rules = _with_history(sent.replace(purpose=Purpose.HEAL, remedies=error.remedies), context)
    rules += sorted(remedy.value for remedy in error.remedies & WIRE_REMEDIES)
    if sent.mask.tools and Remedy.TOOLS_KEPT in error.remedies:
        send = send.replace(mask=sent.mask.replace(tools=frozenset()))  # calls to them are still rejected
        rules.append(Remedy.TOOLS_KEPT.value)
    return send.replace(actions=tuple(Action("heal", rule) for rule in rules)) if rules else None


def _with_history(send: Send, context: LoopContext) -> tuple[Send, list[str]]:
    """The step with its history built anew, and the rules that healing it took."""
    history = [*context.history, *send.hidden]
    rules: list[str] = []
    if send.remedies is not None and context.request.self_contained:
        history, rules = heal_for(send.remedies, history)
    return send.replace(history=history), rules
