"""The one decision of the reply path: given the attempts so far, what happens next.

no attempt yet    Follow the plan: ask the model, replay a failed call, or refuse.
a reply           Deliver it if it is sound or can be mended. Else ask again with its fault, until
                  `repair.reprompts` are used up and `repair.on_exhausted` decides.
another error     Heal what a 400 objects to, or wait out a passing error, and ask again. Else fall back on an
                  earlier reply that the agent may have, or let the error be the answer.
"""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.calls.feedback import feedback
from proxy.core.errors import ProxyError
from proxy.core.history.replay import Replay
from proxy.core.loop import recovery
from proxy.core.loop.context import LoopContext
from proxy.core.loop.steps import AnswerLocally, Attempt, Deliver, Fail, NextStep, Purpose, Send
from proxy.core.loop.verdicts import exhausted, faults, verdict_on
from proxy.core.request.mask import ForcedToolMasked
from proxy.core.request.plan import Forward
from proxy.core.values import Accept, Action


def next_step(context: LoopContext, attempts: Sequence[Attempt]) -> NextStep:
    if not attempts:
        return _first_step(context)
    last = attempts[-1]
    if last.replies or not last.error:
        return _after_reply(context, attempts)
    return (
        recovery.healed(context, last.sent, last.error)
        or recovery.waited_out(context, attempts, last.error)
        or recovery.earlier_reply(context, attempts)
        or Fail(last.error.unanswered)
    )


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
    if len(last.replies) > 1 or not request.one_choice:
        return _of_several(context, last)
    verdict = verdict_on(reply := last.replies[0], context)
    if isinstance(verdict, Accept):
        return Deliver((verdict,), verdict.actions)
    used = sum(attempt.sent.purpose is Purpose.REPROMPT for attempt in attempts)
    if request.provider_appends or used >= context.judging.policy.repair.reprompts:
        return exhausted(context, last, [verdict])
    hidden, actions = last.sent.hidden + feedback(reply, verdict), faults("reprompt", verdict)
    again = last.sent.replace(purpose=Purpose.REPROMPT, hidden=hidden, wait=0, actions=actions)
    return recovery.with_history(again, context)[0]


def _of_several(context: LoopContext, last: Attempt) -> Deliver | Fail:
    """One choice of several can't be asked for again."""
    verdicts = [verdict_on(reply, context) for reply in last.replies]
    accepted = tuple(verdict for verdict in verdicts if isinstance(verdict, Accept))
    if len(accepted) < len(verdicts):
        return exhausted(context, last, verdicts)
    return Deliver(accepted, tuple(action for verdict in accepted for action in verdict.actions))
