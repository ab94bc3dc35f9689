"""From a request to its one answer.

This is a generator with no I/O. It yields commands, such as `Ask`, and is sent what came of them. The exchange
drives it with sockets, and shadow mode, `toolmend explain` and the tests drive it with replies that they have.
"""

from proxy.core import ids
from proxy.core.history.replay import Replay
from proxy.core.loop import giving_up, paging
from proxy.core.loop.commands import Answer, AnswerLocally, Attempt, Deliver, Fail, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.model import Model
from proxy.core.loop.once import OnceGuard
from proxy.core.loop.reprompts import Reprompts
from proxy.core.loop.verdicts import JudgedReply, judge_attempt
from proxy.core.loop.writes import Writes
from proxy.core.values import Accept, Action


def loop(context: LoopContext) -> Steps[Answer]:
    if isinstance(plan := context.plan, Replay):
        actions = tuple(Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in plan.calls)
        return AnswerLocally(plan.calls, plan.wait, actions)
    model = Model(context)
    answer = yield from _until_answered((yield from model.ask()), model)
    policy = context.policy
    if not (policy.has_keys or policy.has_once):
        return answer
    writes, once = Writes(context), OnceGuard(context)
    while isinstance(answer, Deliver):
        may_tell = context.request.can_be_asked_again and model.may_ask
        keyed = yield from writes.check(answer, may_tell)
        # Locks are taken last, so that no reply which holds one is turned back.
        checked = (yield from once.check(keyed, may_tell)) if isinstance(keyed, Deliver) else keyed
        if isinstance(checked, Deliver):
            return checked
        # The reply repeats a write. The model is told so, and goes on from there.
        attempt = yield from model.ask(checked.turns, checked.actions)
        if isinstance(keyed, Deliver) and not attempt.replies and giving_up.is_refused(attempt):
            # The agent did not send the hidden turns, so it gets the explanation and not their refusal.
            checked = yield from once.check(keyed, may_tell=False)
            assert isinstance(checked, Deliver)
            return checked
        answer = yield from _until_answered(attempt, model)
    return answer


def _until_answered(attempt: Attempt, model: Model) -> Steps[Answer]:
    if attempt.replies and not model.context.request.can_be_asked_again:
        return giving_up.without_asking_again(attempt, model.context)
    reprompts = Reprompts(model)
    pages = 0
    while attempt.replies:
        judged = judge_attempt(attempt, model.context, reprompts.rejected)
        if not isinstance(judged.verdict, Accept):
            # A bad reply. The model is told what was wrong and asked again, while there are re-prompts left.
            next_attempt = yield from reprompts.ask_again(judged)
            if next_attempt is None:
                return giving_up.give_up(reprompts.rejected, model.context)
        elif model.context.pages and paging.only_asks_for_pages(judged.verdict):
            # The model wants to read what was cut. It gets that in a hidden turn, and the agent hears nothing of it.
            if pages > paging.MAX_PAGES or not model.may_ask:
                return paging.stop_reading(judged)
            turns, actions = paging.serve(judged, model.context.pages, pages, model.fitting.page_size)
            pages += len(judged.verdict.calls)
            reprompts.rejected.clear()
            next_attempt = yield from model.ask(turns, actions)
        else:
            # A sound reply, perhaps mended. If it came only on asking again, the model must have chosen it freely.
            chosen = (yield from reprompts.confirm(judged)) if reprompts.rejected else judged
            return _deliver(chosen, model.context) if chosen else giving_up.give_up(reprompts.rejected, model.context)
        attempt = next_attempt
    # The provider gave an error that no change to the request has cured.
    if reprompts.rejected:
        return giving_up.give_up(reprompts.rejected, model.context, failed=attempt)
    return Fail(attempt, attempt.error.unanswered if attempt.error else None)


def _deliver(judged: JudgedReply, context: LoopContext) -> Deliver:
    assert isinstance(judged.verdict, Accept)
    verdict = paging.without_pager_calls(judged.verdict) if context.pages else judged.verdict
    return Deliver(judged.attempt, (verdict,), verdict.actions)
