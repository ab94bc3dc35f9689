"""Asking the model again after a bad reply, and checking that what it then gives is its own choice.

A retry's text is not streamed. If asking again fails, the agent can then still get the first reply as it came.
"""

from proxy.core.calls.feedback import feedback
from proxy.core.calls.grammar import read_grammar
from proxy.core.calls.lifting import UNCONFIRMED
from proxy.core.calls.output import OUTPUT
from proxy.core.calls.sameness import meanings
from proxy.core.gate.repeats import FirstReply
from proxy.core.loop import constraints, stalls
from proxy.core.loop.commands import Attempt, Constraint, ConstraintMethod, NoteSupport, ProviderSupport, Steps
from proxy.core.loop.model import Model
from proxy.core.loop.verdicts import JudgedReply, faults, judge_attempt
from proxy.core.values import Accept, Action, Entry, Reject, StopReason

_LACKS_ANSWER = frozenset((stalls.SILENCE, OUTPUT))  # for these the model is asked for its answer, and for no call


class Reprompts:
    _used = 0
    _retry: Attempt | None = None  # what the latest re-prompt gave
    _failed_methods: frozenset[ConstraintMethod] = frozenset()

    def __init__(self, model: Model) -> None:
        self._model = model
        self.rejected: list[JudgedReply] = []  # oldest first

    def ask_again(self, judged: JudgedReply) -> Steps[Attempt | None]:
        """None if the model is not to be asked again."""
        yield from self._note_support(judged)
        self.rejected.append(judged)
        if not self._may_ask_again(judged):
            return None
        # A grammar's reply adds nothing to what the model has been told, and a second grammar would do no better.
        wrote_json = _wrote_json(judged)
        basis = next(one for one in reversed(self.rejected) if not _wrote_json(one))
        assert isinstance(basis.verdict, Reject)
        # Asking whether a call was meant is no correction, so it leaves the re-prompts for that call.
        if judged.rules != {UNCONFIRMED}:
            self._used += 1
        constraint = None if wrote_json else self._constraint_for(basis)
        hidden = () if wrote_json else self._turns_for(basis, constraint)
        while True:
            actions = faults("reprompt", basis.verdict)
            actions += (Action("constrain", constraint.method.value, actions[0].tool),) if constraint else ()
            attempt = yield from self._model.ask(hidden, actions, constraint, live=False)
            error = attempt.failure
            if not (constraint and error and error.is_refusal and self._model.may_ask):
                break
            self._failed_methods |= {constraint.method}
            hidden, constraint = (), self._constraint_for(basis)
        self._retry = attempt
        return attempt

    def confirm(self, judged: JudgedReply) -> Steps[JudgedReply | None]:
        """A sound reply that came on asking again, or None if an earlier reply serves the agent better."""
        yield from self._note_support(judged)
        first_fault, calls = self.rejected[0].rules, judged.verdict.calls
        if not calls:
            if judged.attempt is not self._retry and not self._only_asked_for_answer:
                return judged  # the model has read a page since, and answers from that
            no_answer = judged.reply.stop is StopReason.CUT or not first_fault.isdisjoint((stalls.SEVERAL, UNCONFIRMED))
            return None if no_answer else judged
        constraint = judged.attempt.prompt.constraint
        if not (constraint and constraint.chooses):
            return judged
        # A grammar that may choose a tool chooses one even when none fits, so two samples must agree.
        if any(call.name not in constraint.tools for call in calls) or not self._model.may_ask:
            return None
        actions, again = [Action("constrain", "second_sample")], constraint.replace(second_sample=True)
        attempt = yield from self._model.ask((), actions, again, live=False)
        second = judge_attempt(attempt, self._model.context, self.rejected) if len(attempt.replies) == 1 else None
        if not second or not isinstance(second.verdict, Accept):
            return None
        policy = self._model.context.policy
        return second if meanings(second.verdict.calls, policy) == meanings(calls, policy) else None

    def turn_back(self, judged: JudgedReply, verdict: Reject) -> JudgedReply:
        """Count a reply that the gate objects to among the rejected ones."""
        if not any(one.attempt is judged.attempt for one in self.rejected):
            self.rejected.append(judged := judged.replace(verdict=verdict))
        return judged

    def first_before(self, attempt: Attempt) -> FirstReply | None:
        """What the first reply held, if this attempt is a retry."""
        return self.rejected[0].as_first_reply() if self.rejected and self.rejected[0].attempt is not attempt else None

    def start_afresh(self) -> bool:
        """Forget the rejected replies once a sound one is withheld, and say whether the next reply may stream.

        A model that was asked for its answer may not repeat a write, so that is never forgotten.
        """
        if not self._has_asked_for_answer:
            self.rejected.clear()
        return not self.rejected

    @property
    def _only_asked_for_answer(self) -> bool:
        return self.rejected[0].rules <= _LACKS_ANSWER

    @property
    def _has_asked_for_answer(self) -> bool:
        return any(one.rules <= _LACKS_ANSWER for one in self.rejected)

    def _may_ask_again(self, judged: JudgedReply) -> bool:
        request, limit = self._model.context.request, self._model.context.policy.repair.reprompts
        first_fault, has_asked = self.rejected[0].rules, len(self.rejected) > 1
        if has_asked and first_fault == {stalls.SILENCE}:
            return False
        if any(one.rules == {UNCONFIRMED} for one in self.rejected[:-1]) and judged.rules <= stalls.HARMLESS:
            return False
        # Text that has streamed and the text of another attempt, run together, would be in no format.
        spoilt = request.stream and request.toolset.wants_format and judged.reply.text.strip() and judged.reply.calls
        return self._used < limit and self._model.may_ask and not spoilt

    def _constraint_for(self, judged: JudgedReply) -> Constraint | None:
        if self._only_asked_for_answer:
            return None
        is_last = self._used == self._model.context.policy.repair.reprompts
        if any(rewrite.frees_choice for rewrite in self._model.rewrites):
            self._failed_methods |= {ConstraintMethod.TOOL_CHOICE}
        return constraints.constraint_for(judged, self._model.context, self._failed_methods, is_last)

    def _turns_for(self, judged: JudgedReply, constraint: Constraint | None) -> tuple[Entry, ...]:
        assert isinstance(judged.verdict, Reject)
        if judged.rules == {stalls.EMPTY}:
            return ()  # told that its reply was empty, a small model calls some tool, even when none fits
        return feedback(judged.reply, judged.verdict, constrained=bool(constraint and not constraint.chooses))

    def _note_support(self, judged: JudgedReply) -> Steps[None]:
        constraint = judged.attempt.prompt.constraint
        if constraint and (support := constraints.support_shown_by(judged)):
            if support is ProviderSupport.IGNORED:  # so that attempt uses up no re-prompt
                self._failed_methods |= {constraint.method}
                self._used -= 1
            yield NoteSupport(constraint, support)


def _wrote_json(judged: JudgedReply) -> bool:
    written = judged.attempt.replies[0]
    return judged.attempt.prompt.in_json and read_grammar(written)[0] != written
