"""The last look at a reply before it leaves, for writes that must not run twice."""

from proxy.core.loop.commands import Deliver, Step, Steps
from proxy.core.loop.model import Model
from proxy.core.loop.reprompts import Reprompts
from proxy.core.loop.verdicts import Chosen, Transcript
from proxy.core.text_calls.endings import has_answer
from proxy.core.values import StopReason
from proxy.core.writes.key_guard import Guarded, KeyGuard
from proxy.core.writes.once_guard import OnceGuard


class WriteGuards:
    def __init__(self, model: Model, reprompts: Reprompts, transcript: Transcript) -> None:
        self._model, self._reprompts, self._transcript = model, reprompts, transcript
        self._keys, self._once = KeyGuard(model.context), OnceGuard(model.context)
        self._told: Guarded | None = None  # the reply that the model was last told about

    def check(self, answer: Deliver) -> Steps[Step]:
        """What the agent gets, or else the model's next attempt after it has been told that it repeats a write."""
        model = self._model
        self._transcript.append(Chosen(answer))
        keyed = yield from self._keys.check(answer)
        # Locks are taken last, so that no reply which holds one is turned back.
        locked = yield from self._once.check(keyed.answer)
        guarded = keyed.replace(answer=locked.answer) if keyed.hidden_turns else locked
        if not guarded.hidden_turns:
            # The agent would take silence for a finished task, and never learn that its write was withheld.
            if self._told and _says_nothing(guarded.answer):
                return _with_explanation(guarded.answer, self._told)
            return guarded.answer
        self._told = guarded
        if not (model.context.request.can_be_asked_again and model.may_ask):
            return guarded.answer
        attempt = yield from model.ask(guarded.hidden_turns, guarded.actions, live=self._reprompts.start_afresh())
        if not (attempt.failure and attempt.failure.blames_request):
            return attempt
        # The provider refuses our hidden turns, so the agent gets the explanation. The repeat is logged already.
        return guarded.answer.replace(
            actions=tuple(one for one in guarded.answer.actions if one not in guarded.actions)
        )


def _says_nothing(answer: Deliver) -> bool:
    """A reply that was cut off or refused says so by its stop reason."""
    reply, verdict = answer.attempt.replies[0], answer.verdicts[0]
    is_blank = not (verdict.calls or verdict.text or has_answer(reply.text) or reply.holds_more)
    return answer.is_apology or (is_blank and reply.stop is StopReason.COMPLETE and not answer.attempt.error)


def _with_explanation(answer: Deliver, told: Guarded) -> Deliver:
    explanation = told.answer.verdicts[0]
    own = (action for action in answer.actions if action.kind != "give_way")  # the agent doesn't get that reply
    unreported = (action for action in explanation.actions if action not in told.actions)
    return answer.replace(verdicts=(explanation,), actions=(*own, *unreported))
