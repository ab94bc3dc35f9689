"""From a request to its one answer.

This is a generator with no I/O. It yields commands, such as `Ask`, and is sent what came of them. The exchange
drives it with sockets, and shadow mode, `toolmend explain` and the tests drive it with replies that they have.
"""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.history.replay import Replay
from proxy.core.loop import giving_up, paging
from proxy.core.loop.commands import Answer, AnswerLocally, Attempt, Deliver, Fail, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.fates import fates
from proxy.core.loop.model import Model
from proxy.core.loop.once import OnceGuard
from proxy.core.loop.reprompts import Reprompts
from proxy.core.loop.verdicts import JudgedReply, judge_attempt, judge_reply
from proxy.core.loop.writes import Tell, Writes
from proxy.core.values import Accept, Action


def loop(context: LoopContext) -> Steps[Answer]:
    if isinstance(plan := context.plan, Replay):
        actions = tuple(Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in plan.calls)
        return AnswerLocally(plan.calls, plan.wait, actions)
    model = Model(context)
    replies: list[JudgedReply] = []
    answer = yield from _until_answered((yield from model.ask()), model, replies)
    policy = context.policy
    if policy.has_keys or policy.has_once:
        return (yield from _until_writes_are_safe(answer, model, replies))
    return _with_fates(answer, answer, replies, model.context)


def _until_writes_are_safe(answer: Deliver | Fail, model: Model, replies: list[JudgedReply]) -> Steps[Deliver | Fail]:
    writes, once = Writes(model.context), OnceGuard(model.context)
    withheld: list[tuple[str, str]] = []
    while isinstance(answer, Deliver):
        may_tell = model.context.request.can_be_asked_again and model.may_ask
        keyed = yield from writes.check(answer, may_tell)
        # Locks are taken last, so that no reply which holds one is turned back.
        checked = (yield from once.check(keyed, may_tell)) if isinstance(keyed, Deliver) else keyed
        if isinstance(checked, Tell):
            # The reply repeats a write. The model is told so, and goes on from there.
            attempt = yield from model.ask(checked.turns, checked.actions)
            if attempt.replies or isinstance(keyed, Tell) or not giving_up.is_refused(attempt):
                withheld += fates(replies, answer, model.context, sent=None)
                replies.clear()
                answer = yield from _until_answered(attempt, model, replies)
                continue
            # The agent did not send the hidden turns, so it gets the explanation and not their refusal.
            checked = yield from once.check(keyed, may_tell=False)
        assert isinstance(checked, Deliver)
        return _with_fates(checked, answer, replies, model.context, withheld)
    return _with_fates(answer, answer, replies, model.context, withheld)


def _until_answered(attempt: Attempt, model: Model, replies: list[JudgedReply]) -> Steps[Deliver | Fail]:
    """Each reply that is judged is added to `replies`."""
    if attempt.replies and not model.context.request.can_be_asked_again:
        replies += [judge_reply(attempt, reply, model.context, ()) for reply in attempt.replies]
        answer = giving_up.without_asking_again(replies, model.context)
        del replies[1:]  # only the first choice is counted
        return answer
    reprompts = Reprompts(model)
    pages = 0
    while attempt.replies:
        judged = judge_attempt(attempt, model.context, reprompts.rejected)
        replies.append(judged)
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
            if chosen and chosen is not judged:
                replies.append(chosen)
            return _deliver(chosen, model.context) if chosen else giving_up.give_up(reprompts.rejected, model.context)
        attempt = next_attempt
    # The provider gave an error that no change to the request has cured.
    if reprompts.rejected:
        return giving_up.give_up(reprompts.rejected, model.context, failed=attempt)
    return Fail(attempt, attempt.error.unanswered if attempt.error else None)


def _with_fates(
    sent: Deliver | Fail,
    answer: Deliver | Fail,
    replies: Sequence[JudgedReply],
    context: LoopContext,
    earlier: Sequence[tuple[str, str]] = (),
) -> Deliver | Fail:
    if len(replies) == 1 and not (sent.actions or earlier):
        return sent
    return sent.replace(fates=[*earlier, *fates(replies, answer, context, sent)])


def _deliver(judged: JudgedReply, context: LoopContext) -> Deliver:
    assert isinstance(judged.verdict, Accept)
    verdict = paging.without_pager_calls(judged.verdict) if context.pages else judged.verdict
    return Deliver(judged.attempt, (verdict,), verdict.actions)
