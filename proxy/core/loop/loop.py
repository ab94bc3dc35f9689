"""From a request to its one answer.

This is a generator with no I/O. It yields commands, such as `Ask`, and is sent what came of them. The exchange
drives it with sockets, and shadow mode, `toolmend explain` and the tests drive it with replies that they have.

One `model.ask` may send several requests, to fit the prompt or to get past a refusal. All count against one cap
of 16. An attempt is `live` if its text may stream to the agent before it is judged.
"""

from proxy.core import ids
from proxy.core.gate.objections import Objections
from proxy.core.hidden_tools.serving import is_only_for_hidden_tools, serve, stop_serving
from proxy.core.hidden_tools.table import for_the_agent
from proxy.core.history.replay import Replay
from proxy.core.loop.commands import Answer, AnswerLocally, Attempt, Deliver, Fail, Step, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.giving_up import give_up, without_asking_again
from proxy.core.loop.model import Model
from proxy.core.loop.reprompts import Reprompts
from proxy.core.loop.verdicts import Transcript, judge_attempt, judge_reply
from proxy.core.values import Accept, Action
from proxy.core.writes.guards import WriteGuards


def loop(context: LoopContext, transcript: Transcript) -> Steps[Answer]:
    """The transcript gets each reply that is judged."""
    if isinstance(plan := context.plan, Replay):
        # A tool that is safe to repeat has failed, so the agent gets the same call again and the model is not asked.
        actions = tuple(Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in plan.calls)
        return AnswerLocally(plan.calls, plan.wait, actions)
    model = Model(context, plan)
    reprompts = Reprompts(model)
    objections = Objections(model, reprompts, transcript)
    guards = WriteGuards(model, reprompts, transcript) if context.policy.has_keys or context.policy.has_once else None
    step: Step = yield from model.ask()
    while isinstance(step, Attempt):  # each of these three may ask the model again
        step = yield from _after(step, model, reprompts, transcript)
        if isinstance(step, Deliver):  # however it was chosen
            step = yield from objections.through_gate(step)
        if isinstance(step, Deliver) and guards:
            step = yield from guards.check(step)
    return step


def _after(attempt: Attempt, model: Model, reprompts: Reprompts, transcript: Transcript) -> Steps[Step]:
    context, rejected = model.context, reprompts.rejected
    if not attempt.replies:
        # The provider gave an error that no change to the request has cured.
        unanswered = attempt.error.unanswered if attempt.error else None
        return give_up(rejected, context, failed=attempt) if rejected else Fail(attempt, unanswered)
    if len(attempt.replies) > 1 or not context.request.can_be_asked_again:
        # There are several choices, asked for or not, or the provider has added the reply to its conversation.
        if rejected:
            return give_up(rejected, context)
        choices = [judge_reply(attempt, reply, context, ()) for reply in attempt.replies]
        transcript.append(choices[0])
        return without_asking_again(choices, context)
    # Judging mends a call that has only one reading, and rejects one that is unreadable or breaks its schema.
    transcript.append(judged := judge_attempt(attempt, context, rejected))
    if not isinstance(judged.verdict, Accept):
        # A bad reply. The model is told what was wrong and asked again, up to `repair.reprompts` times.
        # After that the agent gets the reply that it can best deal with, which is usually a bad one as it came.
        return (yield from reprompts.ask_again(judged)) or give_up(rejected, context)
    if attempt.prompt.tools.hidden and is_only_for_hidden_tools(judged):
        # The model wants what was cut or left out. It gets that in a hidden turn, and the agent hears nothing of it.
        served = yield from serve(model, judged, live=not rejected)
        return served or (give_up(rejected, context) if rejected else stop_serving(model, judged))
    # A sound reply, perhaps mended. If a re-prompt led to it, it must also be the model's own choice.
    chosen = (yield from reprompts.confirm(judged)) if rejected else judged
    if not chosen:
        return give_up(rejected, context)
    if chosen is not judged:
        transcript.append(chosen)
    assert isinstance(chosen.verdict, Accept)
    verdict = for_the_agent(chosen.verdict, context.request.toolset)
    return Deliver(chosen.attempt, (verdict,), verdict.actions)
