"""What becomes of a reply once its choices are judged: deliver it, ask again, or give up."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.calls.judge import Case, judge
from proxy.core.model import Accept, Action, Draft, Problem, Reject, Verdict
from proxy.core.plan import Ask


class Deliver(NamedTuple):
    verdicts: list[Accept | None]  # None: as the model gave it
    actions: list[Action]


class AskAgain(NamedTuple):
    rejected: Reject
    actions: list[Action]


class GiveUp(NamedTuple):
    actions: list[Action]


Ruling = Deliver | AskAgain | GiveUp


def rule(drafts: Sequence[Draft], ask: Ask, case: Case, reprompts_used: int) -> Ruling:
    repair = case.policy.repair
    verdicts = [_in_step(judge(draft, case), draft) if ask.shared else judge(draft, case) for draft in drafts]
    actions = [action for verdict in verdicts if isinstance(verdict, Accept) for action in verdict.actions]
    rejected = [verdict for verdict in verdicts if isinstance(verdict, Reject)]
    if rejected:
        again = ask.single and len(drafts) == 1 and not ask.shared and reprompts_used < repair.reprompts
        kind = "reprompt" if again else "exhausted"
        found = (Action(kind, one.rule, one.tool) for verdict in rejected for one in verdict.problems if one)
        actions += dict.fromkeys(found)
        if again:
            return AskAgain(rejected[0], actions)
        # A caller that demands a call has no use for a message.
        as_error = repair.on_exhausted == "error" or (repair.on_exhausted == "message" and ask.offer.required)
        if as_error and len(rejected) == len(verdicts):
            return GiveUp(actions)
    stand_in = None if repair.on_exhausted == "pass" else Accept((), tuple(actions), text=EXHAUSTED)
    return Deliver([verdict if isinstance(verdict, Accept) else stand_in for verdict in verdicts], actions)


def _in_step(verdict: Verdict, draft: Draft) -> Verdict:
    """In a conversation that the provider keeps, a result can only answer a call that it has too."""
    if isinstance(verdict, Accept) and [call.id for call in verdict.calls] != [call.id for call in draft.calls]:
        return Reject((), (Problem("not_in_conversation", "", ""),))
    return verdict
