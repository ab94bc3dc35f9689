"""Keeping one exchange's prompts within the model's window, and learning that window from what comes back."""

from proxy.core.history import window
from proxy.core.history.fit import Fitted, Fitter, page_size, size_of_results
from proxy.core.loop.commands import AskWindow, Attempt, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.results.pages import MAX_PAGE, may_offer_pager
from proxy.core.values import Action, Entry, Overflow

NO_ROOM = Action("fit", "no_room")


class Fitting:
    def __init__(self, context: LoopContext) -> None:
        self._context, self._request = context, context.request
        # Most of a stored conversation is out of sight, so its size says nothing about the window.
        self._window = (
            window.Window()
            if self._request.stored
            else window.within(context.window, context.policy.upstream.context_window)
        )
        self._overflows = 0
        self.lesson = context.window  # what the conversation's later requests may rely on
        self.spared: frozenset[int] = frozenset()  # the places of results that must stay whole

    @property
    def page_size(self) -> int:
        return min(page_size(self._room), MAX_PAGE) if self._applies else MAX_PAGE

    @property
    def has_overflowed(self) -> bool:
        return bool(self._overflows)

    @property
    def drops_silently(self) -> bool:
        return self._window.drops_silently

    @property
    def must_ask_server(self) -> bool:
        """Whether the server is known to drop messages in silence, and what it said of its window is out of date."""
        return self._window.drops_silently and not self._window.asked

    def ask_server(self) -> Steps[None]:
        said, stated = (yield AskWindow()), self._context.policy.upstream.context_window
        if said:
            self._window = window.within(self._window.replace(tokens=said, drops_silently=True, asked=True), stated)
        elif self._window.drops_silently:  # it has unloaded the model, so it is asked again after the reply
            self._window = window.within(window.Window(), stated)
        else:
            self._window = self._window.replace(asked=True)

    def fit(self, history: list[Entry], visible: int) -> tuple[Fitted | None, tuple[Action, ...]]:
        """None if the history is to be sent whole: it fits, or nothing would make it."""
        if not self._applies or (size := self._size(history)) <= self._room:
            return None, ()
        fitter = Fitter(self._context.policy, may_offer_pager(self._request))
        fitted = fitter.fit(history, visible, size, self._room, self.spared) if self._room > 0 else None
        if fitted is None:
            return None, (NO_ROOM,)
        detail = f"{self._window.tokens} tokens"
        return fitted, (Action("fit", "newest_results" if fitted.cut_newest else "old_results", detail=detail),)

    def after_overflow(self, attempt: Attempt, overflow: Overflow) -> bool:
        """Whether a shorter prompt is worth a try."""
        max_tokens, size = self._context.sizing.max_tokens, self._size(attempt.prompt.history)
        oversized_reply = overflow.counts_reply and overflow.limit and max_tokens >= 0.75 * overflow.limit
        if oversized_reply or self._overflows == window.MAX_OVERFLOWS:
            return False
        overflow = Overflow() if self._request.stored else overflow
        learnt = window.after_overflow(self._window, overflow, size, max_tokens, self._overflows)
        self._overflows += 1
        self._window = window.within(learnt, self._context.policy.upstream.context_window)
        if overflow.limit:
            self.lesson = self._window
        return self._applies

    def after_reply(self, attempt: Attempt) -> Steps[bool]:
        """Whether the server has dropped part of the prompt in silence, so that the reply is not to be trusted."""
        known, tokens = self._window, attempt.prompt_tokens
        if self._request.stored or not known.learns_from_counts:
            return False
        size = self._size(attempt.prompt.history)
        if not known.asked and (attempt.may_drop or (tokens and size / tokens > window.IMPLAUSIBLE_RATIO)):
            yield from self.ask_server()
        dropped = self._window.drops_silently and window.was_dropped(self._window, size, tokens)
        if dropped and size <= self._room and self._overflows < window.MAX_OVERFLOWS:
            overflow = Overflow(self._window.tokens)
            self._window = window.after_overflow(self._window, overflow, size, self._context.sizing.max_tokens, 0)
        elif self._window.tokens and not dropped:
            self._window = window.after_count(self._window, size, tokens, self._context.sizing.max_tokens)
        # A guessed window is kept only now that a prompt has been seen to fit it.
        if self._overflows or self._window.bytes_per_token != known.bytes_per_token:
            self.lesson = self._window
        self._overflows = min(self._overflows + dropped, window.MAX_OVERFLOWS)
        return dropped and self._overflows < window.MAX_OVERFLOWS

    @property
    def _applies(self) -> bool:
        """An agent that compacts by itself does better with the error, if there is one."""
        return bool(self._window.tokens) and (self._window.drops_silently or not self._context.sizing.agent_compacts)

    @property
    def _room(self) -> int:
        return self._window.room(self._context.sizing.max_tokens)

    def _size(self, history: list[Entry]) -> int:
        return self._context.sizing.size_without_results(history) + size_of_results(history)
