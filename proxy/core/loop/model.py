"""Getting a reply out of the provider: fitting the prompt, rewriting what it refuses, and waiting out its errors."""

from collections.abc import Collection, Sequence

from proxy.core.errors import is_server_trouble
from proxy.core.hidden_tools.table import View, needed_for
from proxy.core.loop import shortlisting
from proxy.core.loop.commands import (
    AS_DECLARED,
    Ask,
    Attempt,
    Constraint,
    Lesson,
    NoteLesson,
    OfferedTools,
    Prompt,
    Report,
    Steps,
)
from proxy.core.loop.context import LoopContext
from proxy.core.loop.fitting import Fitting
from proxy.core.resilience.plan import Forward
from proxy.core.shortening.shorten import Shortened
from proxy.core.shortlist.choice import Shortlist
from proxy.core.values import Action, Entry, ProviderError, Rewrite, with_rewrites

MAX_REQUESTS = 16  # to the provider for one of the agent's, whatever they are for
MAX_RESENDS = 3
MAX_GUESSES = 2  # requests with blind rewrites
FIRST_WAIT = 0.5  # seconds, and twice as many before each further resend
MAX_WAIT = 60  # seconds in all


class Model:
    """The model as one request of the agent's sees it, with the hidden turns so far."""

    requests = served = 0  # to the provider, and calls to hidden tools
    first_overflow: Attempt | None = None
    first_too_large: Attempt | None = None  # that, or a refusal of so many tools
    shortlist: Shortlist | None = None  # of the latest prompt
    latest_outage: Attempt | None = None  # if the latest attempt ended in one
    ever_shortened: tuple[Shortened, ...] = ()
    _hidden: tuple[Entry, ...] = ()
    _spared: frozenset[int] = frozenset()  # the places of results that must stay whole
    _samples = _resends = _guesses = 0
    _waited = 0.0
    _stream_has_begun = _has_fitted = _is_crowded = False
    _guessed_in_outage = False  # a 500 mostly passes by itself, so a guess that follows one proves nothing

    def __init__(self, context: LoopContext, plan: Forward) -> None:
        self._plan = plan
        self.context, self.shown = context, context.history.shown  # the second is that of the latest prompt
        self._fitting, self._lesson, self.rewrites = Fitting(context), context.lesson, context.lesson.rewrites
        self._max_tools = context.lesson.max_tools

    @property
    def view(self) -> View:
        return View(self.shown, self.shortlist)

    @property
    def may_ask(self) -> bool:
        return self.requests < MAX_REQUESTS

    def ask(
        self,
        hidden: Sequence[Entry] = (),
        actions: Sequence[Action] = (),
        constraint: Constraint | None = None,
        live: bool = True,
    ) -> Steps[Attempt]:
        """Add the hidden turns, and ask until there is a reply or an error that nothing here can cure."""
        fitting, refused = self._fitting, None
        self._hidden += tuple(hidden)
        if not self.requests:
            actions = self._first_actions()
        if fitting.must_ask_server:
            yield from fitting.ask_server()
        ask: Ask | None = self._next_ask(actions, constraint, live)
        while ask and self.requests < MAX_REQUESTS:
            self.requests += 1
            attempt: Attempt = yield ask
            if live and self.context.request.stream and (not attempt.error or attempt.error.status == 200):
                self._stream_has_begun = True
            if error := attempt.failure:
                refused = refused or (attempt if error.is_refusal or error.overflow else None)
                ask = yield from self._after_error(ask, attempt, error)
            elif attempt.prompt_tokens or attempt.may_drop or fitting.overflows:
                ask = yield from self._after_reply(ask, attempt)
            else:
                break
        self._samples += 1
        self.latest_outage = attempt if error and error.agent_can_recover and not error.overflow else None
        # A rewrite is kept once the provider has taken it, unless only one of our own further requests needed it.
        rewrites = self._lesson.rewrites if error or self._samples > 1 or self._guessed_in_outage else self.rewrites
        known, max_tools = self._lesson, self._lesson.max_tools if error else self._max_tools
        if fitting.lesson is not known.window or rewrites is not known.rewrites or max_tools != known.max_tools:
            self._lesson = Lesson(fitting.lesson, rewrites, max_tools)
            yield NoteLesson(self._lesson, is_new=refused is not None)
        # The provider's first refusal is the one about the request that the agent wrote.
        return refused if refused and error and not error.agent_can_recover else attempt

    def ask_with_whole(
        self, places: Collection[int], hidden: Sequence[Entry], actions: Sequence[Action], live: bool, must_fit: bool
    ) -> Steps[Attempt | None]:
        """Ask with these results whole from now on. None if they are whole already, or don't fit.

        Unless it `must_fit`, a prompt that is too long is sent once, for the error that the agent would have got.
        """
        before, self._spared = (self._spared, self._hidden), self._spared.union(places)
        must_fit = must_fit or bool(self.first_overflow) or self._fitting.drops_silently or self.context.request.acts
        if self.may_ask and self._spared != before[0] and (not must_fit or self._shortened().fits):
            attempt = yield from self.ask(hidden, actions, live=live)
            if not (attempt.failure and attempt.failure.overflow):
                return attempt
        self._spared, self._hidden = before
        return None

    def take_back(self, turns: Sequence[Entry]) -> None:
        self._hidden = self._hidden[: -len(turns)]

    def _first_actions(self) -> Sequence[Action]:
        return (*self._plan.actions, *_actions_of(self.rewrites)) if self.rewrites else self._plan.actions

    def _shortened(self) -> Shortened:
        history, room = self.context.history, self._fitting.room
        return (
            history.shortener.shorten(self._hidden, self._spared, room)
            if room or self._hidden or self._spared
            else history.shown
        )

    def _choose_tools(self, constraint: Constraint | None) -> None:
        """Set the shortlist, if there is to be one, and the history as it fits beside the tools."""
        context, fitting, shown = self.context, self._fitting, None
        window = fitting.for_tools if context.policy.upstream.fit else None
        if window and not self._is_crowded and shortlisting.share_in_overflow(context, window[1]):
            self._is_crowded = shortlisting.leave_no_room(context, window[1]) or not (
                self._max_tools or (shown := self._shortened()).fits
            )
        if (self._is_crowded or self._max_tools) and context.policy.upstream.fit:
            tokens, room = window if window and self._is_crowded else (0, None)
            listed = shortlisting.shortlist_for(context, self._max_tools, tokens, room, self._hidden, constraint)
            self.shortlist, fitting.saved_on_tools = listed, context.sizing.of_tools - listed.size if listed else 0
            shown = None
        self.shown = shown or self._shortened()

    def _next_ask(self, actions: Sequence[Action], constraint: Constraint | None, live: bool) -> Ask:
        had_shortlist = self.shortlist is not None
        self._choose_tools(constraint)
        shown, listed = self.shown, self.shortlist
        tools = OfferedTools(self._plan.mask) if self._plan.mask.notice else AS_DECLARED
        if (shown.places or listed) and (hidden := needed_for(self.view)):
            tools = tools.replace(hidden=hidden)
        if listed:
            tools = tools.replace(left_out=listed.left_out, matches=listed.matches)
            counts = f"{len(listed.left_out)} of {len(listed.catalog.tools) + listed.catalog.others}"
            actions = actions if had_shortlist else (*actions, Action("shortlist", "left_out", detail=counts))
        if shown.places:
            self.ever_shortened += (shown,)
        if not shown.fits or (shown.fitted and not self._has_fitted):  # a request counts as fitted only once
            actions, self._has_fitted = (*actions, self._fitting.action_for(shown)), self._has_fitted or shown.fits
        prompt = Prompt(shown.history, tools, self.rewrites, constraint, self._samples, bool(shown.places))
        return Ask(prompt, tuple(actions), live, saved=shown.saved)

    def _after_reply(self, asked: Ask, attempt: Attempt) -> Steps[Ask | None]:
        dropped = yield from self._fitting.after_reply(attempt)
        # Text that has streamed can't be taken back, and what the provider has done must not be done again.
        is_final = (asked.live and self._stream_has_begun and attempt.replies[0].text) or self.context.request.acts
        return (yield from self._shorter(asked, "dropped", not is_final)) if dropped else None

    def _after_error(self, asked: Ask, attempt: Attempt, error: ProviderError) -> Steps[Ask | None]:
        if new := self._rewrites_for(error, asked.prompt.constraint):
            self.rewrites = self._fitting.rewrites = with_rewrites(self.rewrites, new)
            return Ask(asked.prompt.replace(rewrites=self.rewrites), _actions_of(new), asked.live)
        if error.overflow:
            self.first_overflow, self.first_too_large = self.first_overflow or attempt, self.first_too_large or attempt
            may_fit = self._fitting.after_overflow(attempt, error.overflow)
            # The provider's own tools may have run, and their results be what overflowed.
            return (yield from self._shorter(asked, "overflow", may_fit and not self.context.request.acts))
        if error.too_many_tools is not None:
            self.first_too_large, tools = self.first_too_large or attempt, asked.prompt.tools
            catalog = self.context.sizing.catalog
            sent = len(catalog.tools) + catalog.others - len(tools.left_out) + len(tools.hidden)
            self._max_tools = shortlisting.max_tools_after(error.too_many_tools, sent)
            yield Report((Action("shortlist", "refused"),))
            fewer = self._next_ask((), asked.prompt.constraint, asked.live)
            return fewer if len(fewer.prompt.tools.left_out) > len(tools.left_out) else None
        if wait := self._wait_after(error, asked.prompt.constraint):
            action = Action("resend", "rate_limit" if error.status == 429 else "provider_error")
            return asked.replace(actions=(action,), wait=wait)
        return None

    def _rewrites_for(self, error: ProviderError, constraint: Constraint | None) -> frozenset[Rewrite]:
        """All that the error names, or else the blind ones whose turn it is."""
        if constraint:  # the provider took the request without it, so only the hidden turns may be at fault beside it
            return frozenset(one for one in error.named - self.rewrites if one.kind == "heal")
        if error.overflow and self._fitting.leaves_to_agent(error.overflow):
            return frozenset()
        if (named := error.named - self.rewrites) or self._guesses == MAX_GUESSES:
            return named
        blind = error.blind - self.rewrites
        turn = min((one.blind for one in blind), default=0)
        self._guesses += bool(blind)
        self._guessed_in_outage |= bool(blind) and error.status == 500
        return frozenset(one for one in blind if one.blind == turn or self._guesses == MAX_GUESSES)

    def _shorter(self, asked: Ask, cause: str, may_try: bool) -> Steps[Ask | None]:
        yield Report((Action("fit", cause),))
        if not may_try:
            return None
        did_fit, ask = self.shown.fits, self._next_ask((), asked.prompt.constraint, asked.live)
        if self.shown.fits:
            return ask if ask.prompt != asked.prompt else None
        if did_fit:
            yield Report(ask.actions)
        return None

    def _wait_after(self, error: ProviderError, constraint: Constraint | None) -> float:
        """How long to wait before sending the same again, or 0 if it is not to be sent again.

        A client sends its request again after such a status, but not once its stream has begun, nor after a 200.
        """
        # A timeout has been waited for already.
        passing = error.is_overload or (
            is_server_trouble(error.status) and error.status != 504 and self._stream_has_begun
        )
        # Some servers answer 500 to a schema that they can't compile.
        if not passing or (constraint and error.is_refusal) or self.context.request.acts:
            return 0
        wait = error.retry_after or FIRST_WAIT * 2.0**self._resends
        if self._resends == MAX_RESENDS or self._waited + wait > MAX_WAIT:
            return 0
        self._resends, self._waited = self._resends + 1, self._waited + wait
        return wait


def _actions_of(rewrites: frozenset[Rewrite]) -> tuple[Action, ...]:
    return tuple(
        Action(one.kind, one.name, detail=one.key) for one in sorted(rewrites, key=lambda one: (one.name, one.key))
    )
