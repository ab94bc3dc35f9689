"""The last look at a reply before it leaves, for writes that must not run twice."""

from proxy.core.loop.commands import Deliver, Guarded, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.key_guard import KeyGuard
from proxy.core.loop.once_guard import OnceGuard
from proxy.core.text_calls.endings import has_answer
from proxy.core.values import StopReason


class WriteGuards:
    def __init__(self, context: LoopContext) -> None:
        self._keys, self._once = KeyGuard(context), OnceGuard(context)
        self._told: Guarded | None = None  # the reply that the model was last told about

    def check(self, answer: Deliver) -> Steps[Guarded]:
        keyed = yield from self._keys.check(answer)
        # Locks are taken last, so that no reply which holds one is turned back.
        locked = yield from self._once.check(keyed.answer)
        guarded = keyed.replace(answer=locked.answer) if keyed.hidden_turns else locked
        if guarded.hidden_turns:
            self._told = guarded
        elif self._told and _says_nothing(guarded.answer):
            # The agent would take this for a finished task, and never learn that its write was withheld.
            return Guarded(_with_explanation(guarded.answer, self._told))
        return guarded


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
