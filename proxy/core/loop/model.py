"""Getting a reply out of the provider: fitting the prompt, mending what it refuses, and waiting out its errors."""

from collections.abc import Sequence

from proxy.core.errors import is_server_trouble
from proxy.core.gate.gate import shortened_in
from proxy.core.history.heal import heal_for
from proxy.core.loop.commands import Ask, Attempt, Constraint, NoteLesson, Prompt, Report, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.fitting import NO_ROOM, Fitting
from proxy.core.request.lessons import Lesson, allowed_adaptations
from proxy.core.request.mask import Mask
from proxy.core.request.plan import Forward
from proxy.core.values import (
    HISTORY_REMEDIES,
    WIRE_REMEDIES,
    Action,
    Adaptation,
    Entry,
    ProviderError,
    Remedy,
    ToolResult,
)

MAX_REQUESTS = 16  # to the provider for one of the agent's, whatever they are for
MAX_RESENDS = 3
FIRST_WAIT = 0.5  # seconds, and twice as many before each further resend
MAX_WAIT = 60  # seconds in all


class Model:
    """The model as one request of the agent's sees it, with the hidden turns so far."""

    def __init__(self, context: LoopContext) -> None:
        assert isinstance(context.plan, Forward)
        self._unfitted = self.context = context  # the second is as the latest prompt shows it
        self._history = context.history
        self._hidden: list[Entry] = []
        self._mask = Mask() if context.plan.mask.unsaid else context.plan.mask
        self._pending_actions = context.plan.actions
        if context.adaptations:
            self._pending_actions = [*self._pending_actions, *_adapting(context.adaptations)]
        self.fitting = Fitting(context)
        self._remedies: frozenset[Remedy] = frozenset()
        self.adaptations = context.adaptations
        self._requests = self._samples = self._resends = 0
        self._waited = 0.0
        self._stream_has_begun = False
        self._lesson = Lesson(self.fitting.lesson, self.adaptations)
        self.ever_shortened: list[ToolResult] = []
        self.first_overflow: Attempt | None = None
        self.latest_outage: Attempt | None = None  # if the latest attempt ended in one

    @property
    def may_ask(self) -> bool:
        return self._requests < MAX_REQUESTS

    def ask(
        self,
        hidden: Sequence[Entry] = (),
        actions: Sequence[Action] = (),
        constraint: Constraint | None = None,
        live: bool = True,
    ) -> Steps[Attempt]:
        """Add the hidden turns, and ask until there is a reply or an error that nothing here can cure."""
        assert self.may_ask
        self._hidden += hidden
        if self.fitting.must_ask_server:
            yield from self.fitting.ask_server()
        prompt, fit_actions = self._prompt(constraint)
        ask: Ask | None = Ask(prompt, (*self._pending_actions, *actions, *fit_actions), live)
        self._pending_actions, refused = [], None
        while ask:
            self._requests += 1
            attempt: Attempt = yield ask
            error = attempt.failure
            self._stream_has_begun |= (
                live and self.context.request.stream and (not attempt.error or attempt.error.status == 200)
            )
            if error:
                refused = refused or (attempt if error.is_refusal or error.overflow else None)
                self.first_overflow = self.first_overflow or (attempt if error.overflow else None)
                ask = yield from self._after_error(ask, attempt, error)
            elif attempt.prompt_tokens or attempt.may_drop or self.fitting.has_overflowed:
                ask = yield from self._after_reply(ask, attempt)
            else:
                ask = None
            ask = ask if self.may_ask else None
        self._samples += 1
        self.latest_outage = attempt if error and error.agent_can_recover and not error.overflow else None
        # An adaptation is kept only once the provider has taken it.
        adaptations = self._lesson.adaptations if error else self.adaptations
        if self.fitting.lesson is not self._lesson.window or adaptations is not self._lesson.adaptations:
            self._lesson = Lesson(self.fitting.lesson, adaptations)
            yield NoteLesson(self._lesson, is_new=refused is not None)
        # The provider's first refusal is the one about the request that the agent wrote.
        return refused if refused and error and not error.agent_can_recover else attempt

    def ask_with_whole(
        self, results: Sequence[ToolResult], hidden: Sequence[Entry], actions: Sequence[Action]
    ) -> Steps[Attempt | None]:
        """Ask with these results whole from now on. None if they are whole already, or don't fit."""
        before = self._history, list(self._hidden), self.fitting.spared
        if self.may_ask and self._spare(results):
            # A prompt that is too long is still sent once, for the error that the agent would have got.
            wants_error = not (self.first_overflow or self.fitting.drops_silently or self.context.request.acts)
            if wants_error or self._has_room():
                attempt = yield from self.ask(hidden, actions, live=False)
                if not (attempt.failure and attempt.failure.overflow):
                    return attempt
        self._history, self._hidden, self.fitting.spared = before
        return None

    def stop_paging(self, refused: Sequence[Entry]) -> bool:
        """Drop the latest hidden turns, and show the results whole in place of the pager. False if they don't fit."""
        del self._hidden[-len(refused) :]
        before = self._history, self.fitting.spared
        if fits := self._spare(shortened_in(self.context.history)) and self._has_room():
            self._unfitted = self.context = self._unfitted.without_pages()
        else:
            self._history, self.fitting.spared = before
        return fits

    def _spare(self, results: Sequence[ToolResult]) -> bool:
        """Leave these results whole. False if there is none that isn't spared already."""
        sources = {id(result.source) for result in results if result.source is not None}
        places = {at for at, entry in enumerate(self._history) if id(entry.source) in sources} - self.fitting.spared
        self._history = [
            one.replace(text=one.whole, whole="") if at in places and isinstance(one, ToolResult) and one.whole else one
            for at, one in enumerate(self._history)
        ]
        self.fitting.spared |= places
        return bool(places)

    def _has_room(self) -> bool:
        return NO_ROOM not in self.fitting.fit(self._history + self._hidden, len(self._history))[1]

    def _prompt(self, constraint: Constraint | None) -> tuple[Prompt, tuple[Action, ...]]:
        history, visible = [*self._history, *self._hidden] if self._hidden else self._history, len(self._history)
        fitted, actions = self.fitting.fit(history, visible)
        if fitted:
            history = fitted.history
            self.context = self._unfitted.replace(history=history[:visible]).with_pages(fitted.whole)
        if self._remedies & HISTORY_REMEDIES and self.context.request.self_contained:
            history, rules = heal_for(self._remedies, history)
            actions += tuple(Action("heal", rule) for rule in rules)
        pager = bool(self.context.pages)
        prompt = Prompt(history, self._mask, pager, self._remedies, constraint, self._samples, self.adaptations)
        if history is not self.context.request.history and (shortened := shortened_in(history)):
            self.ever_shortened += shortened
            prompt = prompt.replace(is_shortened=True)
        return prompt, actions

    def _after_reply(self, asked: Ask, attempt: Attempt) -> Steps[Ask | None]:
        dropped = yield from self.fitting.after_reply(attempt)
        # Text that has streamed can't be taken back, and what the provider has done must not be done again.
        is_final = (asked.live and self._stream_has_begun and attempt.replies[0].text) or self.context.request.acts
        return (yield from self._shorter(asked, attempt, "dropped", not is_final)) if dropped else None

    def _after_error(self, asked: Ask, attempt: Attempt, error: ProviderError) -> Steps[Ask | None]:
        if error.overflow:
            may_fit = self.fitting.after_overflow(attempt, error.overflow)
            # The provider's own tools may have run, and their results be what overflowed.
            return (yield from self._shorter(asked, attempt, "overflow", may_fit and not self.context.request.acts))
        if error.too_many_tools:
            yield Report((Action("adapt", "too_many_tools"),))
            return None
        changed = self._adapted(asked, error.calls_for) or self._healed(asked, error)
        if changed := changed or self._adapted(asked, error.may_call_for):
            return changed
        if wait := self._wait_after(error, asked.prompt.constraint):
            action = Action("resend", "rate_limit" if error.status == 429 else "provider_error")
            return asked.replace(actions=(action,), wait=wait)
        return None

    def _shorter(self, asked: Ask, attempt: Attempt, cause: str, may_try: bool) -> Steps[Ask | None]:
        yield Report((Action("fit", cause),))
        if not may_try:
            return None
        prompt, actions = self._prompt(asked.prompt.constraint)
        if NO_ROOM not in actions and prompt.history != attempt.prompt.history:
            return Ask(prompt, actions, asked.live)
        if NO_ROOM in actions and NO_ROOM not in asked.actions:
            yield Report((NO_ROOM,))
        return None

    def _adapted(self, refused: Ask, called_for: frozenset[Adaptation]) -> Ask | None:
        """A constrained request follows one that the provider took, so its refusal is about the constraint."""
        new = (called_for - self.adaptations) & allowed_adaptations(self.context.policy)
        if not new or refused.prompt.constraint:
            return None
        self.adaptations |= new
        return Ask(refused.prompt.replace(adaptations=self.adaptations), _adapting(new), refused.live)

    def _healed(self, refused: Ask, error: ProviderError) -> Ask | None:
        """The prompt under the rules that only some providers have, if that changes it. Each is tried once."""
        new, constraint = error.remedies - self._remedies, refused.prompt.constraint
        # A vague refusal of a constrained request is most likely about the constraint.
        if not (self.context.policy.repair.heal and (new & WIRE_REMEDIES if constraint else new)):
            return None
        self._remedies |= new
        rules = sorted(remedy.value for remedy in new & WIRE_REMEDIES)
        if self._mask.tools and Remedy.TOOLS_KEPT in new:
            self._mask = self._mask.replace(tools=frozenset())  # calls to them are still asked about
            rules.append(Remedy.TOOLS_KEPT.value)
        prompt, actions = self._prompt(constraint)
        if not rules and prompt.history == refused.prompt.history:
            return None
        healing = [action for action in actions if action not in refused.actions]
        return Ask(prompt, (*healing, *(Action("heal", rule) for rule in rules)), refused.live)

    def _wait_after(self, error: ProviderError, constraint: Constraint | None) -> float:
        """How long to wait before sending the same again, or 0 if it is not to be sent again.

        A client sends its request again after such a status, but not once its stream has begun.
        """
        passing = is_server_trouble(error.status) and error.status != 504  # a timeout has been waited for already
        # Some servers answer 500 to a schema that they can't compile.
        if not (passing and self._stream_has_begun) or (constraint and error.is_refusal) or self.context.request.acts:
            return 0
        wait = error.retry_after or FIRST_WAIT * 2.0**self._resends
        if self._resends == MAX_RESENDS or self._waited + wait > MAX_WAIT:
            return 0
        self._resends, self._waited = self._resends + 1, self._waited + wait
        return wait


def _adapting(adaptations: frozenset[Adaptation]) -> tuple[Action, ...]:
    return tuple(Action("adapt", rule) for rule in sorted(one.value for one in adaptations))
