"""What becomes of a reply once its choices are judged: deliver it, ask again, or give up."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.request.plan import ModelRequest
from proxy.core.values import Accept, Action, ModelReply, Problem, Reject, Verdict


class Deliver(NamedTuple):
    verdicts: list[Accept | None]  # None: as the model gave it
    actions: list[Action]


class AskAgain(NamedTuple):
    rejected: Reject
    actions: list[Action]


class GiveUp(NamedTuple):
    actions: list[Action]


Ruling = Deliver | AskAgain | GiveUp


def rule(replies: Sequence[ModelReply], request: ModelRequest, context: JudgeContext, reprompts_used: int) -> Ruling:
    repair = context.policy.repair
    verdicts: list[Accept | None] = []
    actions: list[Action] = []
    rejected: list[Reject] = []
    for reply in replies:
        verdict = _in_step(judge(reply, context), reply) if request.shared else judge(reply, context)
        if isinstance(verdict, Accept):
            verdicts.append(verdict)
            actions += verdict.actions
        else:
            verdicts.append(None)
            rejected.append(verdict)
    if not rejected:
        return Deliver(verdicts, actions)
    again = request.single and len(replies) == 1 and not request.shared and reprompts_used < repair.reprompts
    kind = "reprompt" if again else "exhausted"
    actions += dict.fromkeys(Action(kind, one.rule, one.tool) for each in rejected for one in each.problems if one)
    if again:
        return AskAgain(rejected[0], actions)
    # A caller that demands a call has no use for a message.
    as_error = repair.on_exhausted == "error" or (repair.on_exhausted == "message" and request.toolset.required)
    if as_error and not any(verdicts):
        return GiveUp(actions)
    stand_in = None if repair.on_exhausted == "pass" else Accept((), tuple(actions), text=EXHAUSTED)
    return Deliver([verdict or stand_in for verdict in verdicts], actions)


def _in_step(verdict: Verdict, reply: ModelReply) -> Verdict:
    """In a conversation that the provider keeps, a result can only answer a call that it has too."""
    if isinstance(verdict, Accept) and [call.id for call in verdict.calls] != [call.id for call in reply.calls]:
        return Reject((), (Problem("not_in_conversation", "", ""),))
    return verdict
