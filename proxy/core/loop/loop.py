"""From a request to its one answer.

This is a generator with no I/O. It yields commands, such as `Ask`, and is sent what came of them. The exchange
drives it with sockets, and shadow mode, `toolmend explain` and the tests drive it with replies that they have.

One `model.ask` may send several requests, to fit the prompt or to get past a refusal. All count against one cap
of 16. An attempt is `live` if its text may stream to the agent before it is judged.
"""

from proxy.core import ids
from proxy.core.history.replay import Replay
from proxy.core.loop import giving_up
from proxy.core.loop.commands import Answer, AnswerLocally, Attempt, Deliver, Fail, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.fates import fates, with_fates
from proxy.core.loop.guards import WriteGuards
from proxy.core.loop.model import Model
from proxy.core.loop.objections import Objections
from proxy.core.loop.paging import Pager, only_asks_for_pages, stop_reading, without_pager_calls
from proxy.core.loop.reprompts import Reprompts
from proxy.core.loop.verdicts import JudgedReply, judge_attempt, judge_reply
from proxy.core.values import Accept, Action


def loop(context: LoopContext) -> Steps[Answer]:
    if isinstance(plan := context.plan, Replay):
        # A tool that is safe to repeat has failed, so the agent gets the same call again and the model is not asked.
        actions = tuple(Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in plan.calls)
        return AnswerLocally(plan.calls, plan.wait, actions)
    model = Model(context)
    reprompts, pager = Reprompts(model), Pager(model)  # each has one budget for the whole request
    objections = Objections(model, reprompts)
    guards = WriteGuards(context) if context.policy.has_keys or context.policy.has_once else None
    earlier_fates: list[tuple[str, str]] = []  # fates say what became of each call, for the metrics
    attempt = yield from model.ask()
    while True:
        replies: list[JudgedReply] = []
        answer: Deliver | Fail | Attempt = attempt
        while isinstance(answer, Attempt):
            answer = yield from _until_answered(answer, replies, model, reprompts, pager)
            if isinstance(answer, Deliver):  # however it was chosen
                answer = yield from objections.through_gate(answer, replies)
        if not (guards and isinstance(answer, Deliver)):
            return with_fates(answer, replies, model.context, earlier_fates, before_guards=answer)
        guarded = yield from guards.check(answer)  # whether its reply is sound or was given up on
        sent = with_fates(guarded.answer, replies, model.context, earlier_fates, before_guards=answer)
        if not (guarded.hidden_turns and context.request.can_be_asked_again and model.may_ask):
            return sent
        # The reply repeats a write. The model is told so, and goes on from there.
        attempt = yield from model.ask(guarded.hidden_turns, guarded.actions, live=reprompts.start_afresh())
        if attempt.failure and attempt.failure.blames_request:
            # The provider refuses our hidden turns, so the agent gets the explanation. The repeat is logged already.
            return sent.replace(actions=tuple(action for action in sent.actions if action not in guarded.actions))
        earlier_fates += fates(replies, answer, model.context, sent=None)


def _until_answered(
    attempt: Attempt, replies: list[JudgedReply], model: Model, reprompts: Reprompts, pager: Pager
) -> Steps[Deliver | Fail]:
    """Each reply that is judged is added to `replies`."""
    while attempt.replies:
        if len(attempt.replies) > 1 or not model.context.request.can_be_asked_again:
            # There are several choices, asked for or not, or the provider has added the reply to its conversation.
            if reprompts.rejected:
                return giving_up.give_up(reprompts.rejected, model.context)
            choices = [judge_reply(attempt, reply, model.context, ()) for reply in attempt.replies]
            replies.append(choices[0])  # the metrics count only the first
            return giving_up.without_asking_again(choices, model.context)
        # Judging mends a call that has only one reading, and rejects one that is unreadable or breaks its schema.
        judged = judge_attempt(attempt, model.context, reprompts.rejected)
        replies.append(judged)
        if not isinstance(judged.verdict, Accept):
            # A bad reply. The model is told what was wrong and asked again, up to `repair.reprompts` times.
            # After that the agent gets the reply that it can best deal with, which is usually a bad one as it came.
            next_attempt = yield from reprompts.ask_again(judged)
            if next_attempt is None:
                return giving_up.give_up(reprompts.rejected, model.context)
        elif model.context.pages and only_asks_for_pages(judged.verdict):
            # The model wants to read what was cut. It gets that in a hidden turn, and the agent hears nothing of it.
            next_attempt = yield from pager.serve(judged, live=not reprompts.rejected)
            if next_attempt is None and reprompts.rejected:
                return giving_up.give_up(reprompts.rejected, model.context)
            if next_attempt is None:
                return stop_reading(judged)
        else:
            # A sound reply, perhaps mended. If a re-prompt led to it, it must also be the model's own choice.
            chosen = (yield from reprompts.confirm(judged)) if reprompts.rejected else judged
            if chosen and chosen is not judged:
                replies.append(chosen)
            return _deliver(chosen, model.context) if chosen else giving_up.give_up(reprompts.rejected, model.context)
        attempt = next_attempt
    # The provider gave an error that no change to the request has cured.
    if reprompts.rejected:
        return giving_up.give_up(reprompts.rejected, model.context, failed=attempt)
    return Fail(attempt, attempt.error.unanswered if attempt.error else None)


def _deliver(judged: JudgedReply, context: LoopContext) -> Deliver:
    assert isinstance(judged.verdict, Accept)
    verdict = without_pager_calls(judged.verdict) if context.pages else judged.verdict
    return Deliver(judged.attempt, (verdict,), verdict.actions)
