"""The one decision of the reply path: given the attempts so far, what happens next.

no attempt yet    Follow the plan: ask the model, replay a failed call, or refuse.
a pager call      Answer it, and ask again.
a reply           Deliver it if it is sound or can be mended. Else ask again, as ladder.py says, until
                  `repair.reprompts` are used up and `repair.on_exhausted` decides.
another error     Heal what a 400 objects to, or wait out a passing error, and ask again. Else fall back on an
                  earlier reply that the agent may have, or let the error be the answer.
"""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.errors import ProxyError
from proxy.core.history.replay import Replay
from proxy.core.loop import ladder, paging, recovery, stalls
from proxy.core.loop.context import LoopContext
from proxy.core.loop.ladder import NO_LESSONS, Lessons
from proxy.core.loop.steps import AnswerLocally, Attempt, Deliver, Fail, NextStep, Purpose, Send
from proxy.core.loop.verdicts import exhausted, judged_reply
from proxy.core.request.mask import ForcedToolMasked, Mask
from proxy.core.request.plan import Forward
from proxy.core.results.pages import PAGER
from proxy.core.values import WIRE_REMEDIES, Accept, Action, ProviderError, StopReason


def next_step(context: LoopContext, attempts: Sequence[Attempt], lessons: Lessons = NO_LESSONS) -> NextStep:
    if not attempts:
        return _first_step(context)
    if not context.pages:
        return _after_attempt(context, attempts, lessons)
    if attempts[-1].replies:
        reply, verdict = judged_reply(attempts[-1], context)
        if isinstance(verdict, Accept) and any(call.name == PAGER for call in verdict.calls):
            return _with_waiting(context, attempts, paging.after_pager_call(context, attempts, reply, verdict))
    # A reply that called the pager is done with, so asking again starts anew from the latest page.
    start = max(at for at, one in enumerate(attempts) if not at or one.sent.purpose is Purpose.PAGE)
    step = _after_attempt(context, attempts[start:], lessons)
    if isinstance(step, Deliver) and step.attempt >= 0:
        step = step.replace(attempt=step.attempt + start)
    return _with_waiting(context, attempts, step)


def _with_waiting(context: LoopContext, attempts: Sequence[Attempt], step: NextStep) -> NextStep:
    waiting = attempts[-1].sent.waiting
    if waiting and isinstance(step, Deliver):
        return paging.with_waiting_calls(context, step, waiting)
    return step


def _after_attempt(context: LoopContext, attempts: Sequence[Attempt], lessons: Lessons) -> NextStep:
    last = attempts[-1]
    if last.replies or not last.error:
        return _after_reply(context, attempts, lessons)
    return (
        (last.error.remedies & WIRE_REMEDIES and recovery.healed(context, last.sent, last.error))
        or (ladder.lesson_of(last, context) and _again(context, attempts, lessons))
        or recovery.healed(context, last.sent, last.error)
        or recovery.waited_out(context, attempts, last.error)
        or _stall_as_it_was(context, attempts)
        or recovery.earlier_reply(context, attempts)
        or _despite(context, attempts, last.error)
        or Fail(last.error.unanswered)
    )


def _first_step(context: LoopContext) -> NextStep:
    match context.plan:
        case Forward(mask, actions):
            return Send(
                context.history, Mask() if mask.unsaid else mask, actions=tuple(actions), pager=bool(context.pages)
            )
        case Replay(calls, wait):
            replays = tuple(Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in calls)
            return AnswerLocally(calls, wait, replays)
        case ForcedToolMasked(tool):
            why = f"tool_choice forces {tool!r}, which is unavailable because it keeps failing"
            return Fail(ProxyError(422, "tool_unavailable", why), (Action("mask", "forced", tool),))


def _after_reply(context: LoopContext, attempts: Sequence[Attempt], lessons: Lessons) -> NextStep:
    last, request = attempts[-1], context.request
    if len(last.replies) > 1 or not request.one_choice or request.provider_appends:
        return exhausted(context, attempts, -1)  # such a reply can't be asked for again
    verdict = judged_reply(last, context)[1]
    if not isinstance(verdict, Accept):
        return _again(context, attempts, lessons)
    if len(attempts) > 1 and verdict.calls:
        return _unless_pushed(context, attempts, verdict)
    if len(attempts) > 1 and (
        last.replies[0].stop is StopReason.CUT or ladder.first_fault(attempts, context) == {stalls.SEVERAL}
    ):
        return recovery.earlier_reply(context, attempts) or Deliver((verdict,), verdict.actions)
    return Deliver((verdict,), verdict.actions)


def _again(context: LoopContext, attempts: Sequence[Attempt], lessons: Lessons) -> NextStep:
    return ladder.ask_again(context, attempts, lessons) or _give_up(context, attempts)


def _give_up(context: LoopContext, attempts: Sequence[Attempt]) -> NextStep:
    """With no proxy the agent would have had the first reply, so it gets nothing worse than that."""
    return (
        _stall_as_it_was(context, attempts)
        or recovery.earlier_reply(context, attempts)
        or exhausted(context, attempts, _last_free(attempts))
    )


def _despite(context: LoopContext, attempts: Sequence[Attempt], error: ProviderError) -> Deliver | Fail | None:
    """The agent did not send the hidden turns, so their refusal is not its error."""
    refused = error.status in (400, 413, 422) and not error.unanswered
    shown = [one for one in attempts if one.replies and not one.error and not one.sent.in_json]
    if shown and (refused or context.judging.policy.repair.on_exhausted == "pass"):
        return exhausted(context, attempts, attempts.index(shown[-1]))
    return None


def _stall_as_it_was(context: LoopContext, attempts: Sequence[Attempt]) -> Deliver | Fail | None:
    stalled = any(one.replies for one in attempts) and ladder.first_fault(attempts, context) <= stalls.HARMLESS
    return exhausted(context, attempts, _first_reply(attempts)) if stalled else None


def _unless_pushed(context: LoopContext, attempts: Sequence[Attempt], verdict: Accept) -> NextStep:
    """A call that came only on asking again is delivered if the model chose it."""
    last, constraint = attempts[-1], attempts[-1].sent.constraint
    if constraint and constraint.chooses:
        if any(call.name not in constraint.tools for call in verdict.calls):
            return _give_up(context, attempts)
        earlier = [one for one in attempts[:-1] if one.replies and one.sent.constraint == constraint]
        if not earlier:
            return ladder.second_sample(last)
        first = judged_reply(earlier[0], context)[1]
        if stalls.meanings(first.calls, context) != stalls.meanings(verdict.calls, context):
            return _give_up(context, attempts)
    if ladder.first_fault(attempts, context) == {stalls.SILENCE} and stalls.repeats_a_write(verdict, context):
        return exhausted(context, attempts, _first_reply(attempts))
    return Deliver((verdict,), verdict.actions)


def _first_reply(attempts: Sequence[Attempt]) -> int:
    return next(at for at, one in enumerate(attempts) if one.replies)


def _last_free(attempts: Sequence[Attempt]) -> int:
    """The last attempt whose reply is in the model's own form, and so can be shown to the agent."""
    return max(at for at, one in enumerate(attempts) if one.replies and not one.sent.in_json)
