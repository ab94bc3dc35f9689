"""Taking an answer to the gate, and what follows when the gate objects.

A retry that adds a repeat   The agent gets the first reply, which must pass the gate too.
A part saved as the whole    The model is asked again with the result whole. If that doesn't fit, it is told once to
                             edit in place. If it insists, the agent gets the provider's overflow error.
"""

from proxy.core.calls.feedback import feedback
from proxy.core.errors import ProxyError
from proxy.core.gate.gate import AddedRepeat, Objection, PartAsWhole, Sight, gate, shortened_in
from proxy.core.loop import giving_up
from proxy.core.loop.commands import Attempt, Deliver, Fail, Step, Steps
from proxy.core.loop.model import Model
from proxy.core.loop.reprompts import Reprompts
from proxy.core.loop.verdicts import JudgedReply, Transcript, faults
from proxy.core.values import Action, Reject

_MAX_ECHO = 2000  # characters of a call's arguments. Longer ones would take the room that the result needs.
_WOULD_LOSE_DATA = "the model's reply would save a result that it has seen only in part, so toolmend withheld it"


class Objections:
    _turned_back: tuple[tuple[Attempt, PartAsWhole], ...] = ()
    _has_told = False

    def __init__(self, model: Model, reprompts: Reprompts, transcript: Transcript) -> None:
        self._model, self._reprompts, self._transcript = model, reprompts, transcript

    def through_gate(self, answer: Deliver) -> Steps[Step]:
        """What the agent gets, or else the model's next attempt."""
        if (objection := self._objection(answer)) is None:
            return answer
        if isinstance(objection, AddedRepeat):
            first = giving_up.give_up(self._reprompts.rejected[:1], self._model.context)
            first = first.replace(actions=(Action("gate", "repeat", objection.tool), *first.actions))
            return (yield from self.through_gate(first)) if isinstance(first, Deliver) else first
        is_new = all(attempt is not answer.attempt for attempt, _ in self._turned_back)
        if is_new and len(answer.verdicts) == 1 and self._model.context.request.can_be_asked_again:
            self._turned_back += ((answer.attempt, objection),)
            judged = next(
                one for one in self._transcript[::-1] if isinstance(one, JudgedReply) and one.attempt is answer.attempt
            )
            self._transcript[self._transcript.index(judged)] = self._reprompts.turn_back(judged, objection.rejected)
            if attempt := (yield from self._ask_again(judged, objection)):
                return attempt
        return self._failure(answer, objection)

    def _objection(self, answer: Deliver) -> Objection | None:
        model, attempt = self._model, answer.attempt
        context, seen_in_part = model.context, model.context.history.before.seen_in_part
        if not (self._reprompts.rejected or model.ever_shortened or context.request.stored or seen_in_part is not None):
            return None  # each rule is about a retry or a shortened result
        # Giving up may come back to a reply that was turned back, with its call now left in its text.
        if before := next((objection for one, objection in self._turned_back if one is attempt), None):
            return before
        ever = [one.text for shown in model.ever_shortened for one in shortened_in(shown.history).values()]
        sight = Sight(
            context.judging, attempt.prompt.history, ever, seen_in_part, self._reprompts.first_before(attempt)
        )
        for reply, verdict in zip(attempt.replies, answer.verdicts, strict=True):
            said = (verdict.text or reply.text) if context.request.toolset.output else ""
            if objection := gate(verdict.calls, said + reply.client_actions, sight):
                return objection
        return None

    def _ask_again(self, judged: JudgedReply, objection: PartAsWhole) -> Steps[Attempt | None]:
        """This uses up no re-prompt, since the fault is the proxy's."""
        model, actions = self._model, faults("reprompt", objection.rejected)
        told = feedback(judged.reply, _without_long_arguments(objection.rejected))
        # Without the hidden turn, a provider that runs tools itself would run them again.
        hidden = told if model.context.request.acts else ()
        if attempt := (yield from model.ask_with_whole(objection.places, hidden, actions, live=False, must_fit=False)):
            return attempt
        if self._has_told or not model.may_ask:
            return None
        self._has_told = True
        return (yield from model.ask(told, actions, live=False))

    def _failure(self, answer: Deliver, objection: PartAsWhole) -> Fail:
        """An apology would pass for a finished task, so the agent gets an error, as it would with no proxy."""
        actions, model = faults("gate", objection.rejected), self._model
        if (failed := model.latest_outage or model.first_overflow) and failed.error:
            return Fail(failed, failed.error.unanswered, actions)
        return Fail(answer.attempt, ProxyError(422, "shortened_result", _WOULD_LOSE_DATA), actions)


def _without_long_arguments(rejected: Reject) -> Reject:
    calls = (call.replace(arguments="{}") if len(call.arguments) > _MAX_ECHO else call for call in rejected.calls)
    return rejected.replace(calls=tuple(calls))
