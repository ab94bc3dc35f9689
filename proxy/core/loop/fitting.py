"""Keeping one exchange's prompts within the model's window, and learning that window from what comes back."""

from proxy.core.loop.commands import AskWindow, Attempt, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.shortening import window
from proxy.core.shortening.fit import Room
from proxy.core.shortening.shorten import Shortened
from proxy.core.values import REPLY_LIMIT, Action, Overflow


class Fitting:
    overflows = 0
    saved_on_tools = 0  # bytes, by the latest prompt's shortlist

    def __init__(self, context: LoopContext) -> None:
        self._context, self._request = context, context.request
        self.rewrites = context.lesson.rewrites
        self.lesson = context.lesson.window  # what the conversation's later requests may rely on
        # Most of a stored conversation is out of sight, so its size says nothing about the window.
        stated = context.policy.upstream.context_window
        self._window = window.Window() if self._request.stored else window.within(self.lesson, stated)
        self._named = stated or 0  # tokens

    @property
    def room(self) -> Room | None:
        """None if no window is known, or if the agent compacts by itself and so does better with the error."""
        if not (self._window.tokens and self._context.policy.upstream.fit) or (
            self._context.sizing.agent_compacts and not self._window.drops_silently
        ):
            return None
        return self._room

    @property
    def for_tools(self) -> tuple[int, Room] | None:
        """The window and its room with all the tools. They are in sight even in a stored conversation."""
        known = window.Window(self._named) if self._request.stored else self._window
        return (known.tokens, self._room_in(known, 0)) if known.tokens else None

    def action_for(self, shown: Shortened) -> Action:
        return (
            Action("fit", shown.fitted, detail=f"{self._window.tokens} tokens")
            if shown.fits
            else Action("fit", "no_room", detail=self._context.model)
        )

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

    def leaves_to_agent(self, overflow: Overflow) -> bool:
        """Whether the agent does better with the error than with a shorter reply, as it then compacts or falls back."""
        if not self._context.policy.upstream.fit:
            return True
        return 2 * overflow.prompt > overflow.limit and self._context.sizing.agent_compacts

    def after_overflow(self, attempt: Attempt, overflow: Overflow) -> bool:
        """Whether a shorter prompt is worth a try."""
        max_tokens, size = self._max_tokens, self._room.taken_by(attempt.prompt.history)
        oversized_reply = overflow.counts_reply and overflow.limit and max_tokens >= 0.75 * overflow.limit
        if oversized_reply or self.overflows == window.MAX_OVERFLOWS:
            return False
        self._named = min(self._named or overflow.limit, overflow.limit or self._named)
        overflow = Overflow() if self._request.stored else overflow
        learnt = window.after_overflow(self._window, overflow, size, max_tokens, self.overflows)
        self.overflows += 1
        self._window = window.within(learnt, self._context.policy.upstream.context_window)
        if overflow.limit:
            self.lesson = self._window
        return self._context.policy.upstream.fit

    def after_reply(self, attempt: Attempt) -> Steps[bool]:
        """Whether the server has dropped part of the prompt in silence, so that the reply is not to be trusted."""
        known, tokens = self._window, attempt.prompt_tokens
        if self._request.stored or not known.learns_from_counts:
            return False
        size = self._room.taken_by(attempt.prompt.history)
        if not known.asked and (attempt.may_drop or (tokens and size / tokens > window.IMPLAUSIBLE_RATIO)):
            yield from self.ask_server()
        dropped = self._window.drops_silently and window.was_dropped(self._window, size, tokens)
        if dropped and size <= self._room.size and self.overflows < window.MAX_OVERFLOWS:
            overflow = Overflow(self._window.tokens)
            self._window = window.after_overflow(self._window, overflow, size, self._max_tokens, 0)
        elif self._window.tokens and not dropped:
            self._window = window.after_count(self._window, size, tokens, self._max_tokens)
        # A guessed window is kept only now that a prompt has been seen to fit it.
        if self.overflows or self._window.bytes_per_token != known.bytes_per_token:
            self.lesson = self._window
        self.overflows = min(self.overflows + dropped, window.MAX_OVERFLOWS)
        return dropped and self.overflows < window.MAX_OVERFLOWS

    @property
    def _max_tokens(self) -> int:
        lowered = (one.amount for one in self.rewrites if one.name == REPLY_LIMIT)
        return min((self._context.sizing.max_tokens, *lowered))

    @property
    def _room(self) -> Room:
        return self._room_in(self._window, self.saved_on_tools)

    def _room_in(self, known: window.Window, saved: int) -> Room:
        sizing, max_tokens = self._context.sizing, self._max_tokens
        sizes = known.filled(max_tokens), known.room(max_tokens), known.spare(max_tokens)
        return Room(*sizes, sizing.beside_history - saved, sizing.size_of)
