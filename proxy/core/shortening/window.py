"""What is known of a model's context window, and what an overflow or a count of tokens adds to that."""

from proxy.core.frozen import Value
from proxy.core.values import Overflow

_GENEROUS_RATIO = 5.0  # bytes in a token. Few texts have more, so in doubt a history is sent whole.
_CAUTIOUS_RATIO = 3.0  # where an overflow would pass unseen
_USUAL_RATIO = 4.0
_SHRINKING = (0.8, 0.6, 0.5)  # of the refused size, for each overflow of one request that tells nothing new
MAX_OVERFLOWS = len(_SHRINKING)
SMALLEST_SUSPECT = 5000  # bytes; no server's window is so small
IMPLAUSIBLE_RATIO = 6.0


class Window(Value, frozen=True):
    tokens: int = 0  # 0 if it is not known
    bytes_per_token: float = 0  # rounded, so that replicas and turns agree; 0 if it is not known
    counts_reply: bool = False  # the request's limit on the reply is taken off it
    drops_silently: bool = False  # the server drops messages instead of refusing the request
    asked: bool = False  # the server has been asked for it
    is_named: bool = False  # an error gave its tokens, so they are no guess

    @property
    def learns_from_counts(self) -> bool:
        """Not once the server has been asked in vain, until an overflow names a window."""
        return bool(self.tokens) or not self.asked

    def room(self, max_tokens: int) -> int:
        """The bytes that a prompt may have, with some room left for the reply."""
        kept = max_tokens if self.counts_reply and max_tokens else min(max_tokens or 1024, self.tokens // 8)
        ratio = self.bytes_per_token or (_CAUTIOUS_RATIO if self.drops_silently else _GENEROUS_RATIO)
        return int((self.tokens - kept) * ratio)

    def filled(self, max_tokens: int) -> int:
        """The bytes to which a prompt is fitted. While the ratio is a guess, that is less than may be sent whole."""
        is_guess = not (self.bytes_per_token or self.drops_silently)
        return (self.replace(bytes_per_token=_USUAL_RATIO) if is_guess else self).room(max_tokens)

    def spare(self, max_tokens: int) -> int:
        """The bytes that a prompt may take from the reply's room, if it can't fit otherwise."""
        is_firm = self.drops_silently or (self.counts_reply and max_tokens)
        return (
            0 if is_firm else max(self.room(min(self.tokens // 32, max_tokens or 256) or 1) - self.room(max_tokens), 0)
        )


def within(window: Window, stated: int | None) -> Window:
    """A stated window holds unless the provider has named a smaller one."""
    return window.replace(tokens=min(stated, window.tokens or stated)) if stated else window


def after_overflow(window: Window, overflow: Overflow, size: int, max_tokens: int, earlier: int) -> Window:
    """A window under which a prompt of this size is too large. `earlier` counts this request's overflows."""
    ratio = _rounded(size / overflow.prompt) if overflow.prompt else window.bytes_per_token or _USUAL_RATIO
    counts_reply = window.counts_reply or overflow.counts_reply
    learnt = window.replace(tokens=overflow.limit or window.tokens, bytes_per_token=ratio, counts_reply=counts_reply)
    learnt = learnt.replace(is_named=True) if overflow.limit else learnt
    if overflow.limit and overflow.prompt and learnt.room(max_tokens) < size:
        return learnt
    room = size * _SHRINKING[earlier]
    if learnt.tokens and learnt.room(max_tokens) <= room:
        return learnt
    if overflow.limit:
        return learnt.replace(bytes_per_token=_rounded(ratio * room / learnt.room(max_tokens)))
    return learnt.replace(tokens=int(room / ratio) + (max_tokens if counts_reply else 0), is_named=False)


def as_served(taught: Window, served: Window) -> Window:
    """What a server says of its window overrules a lesson, of which only the ratio then counts."""
    if served.drops_silently:
        return served.replace(bytes_per_token=taught.bytes_per_token)
    return (Window() if taught.drops_silently else taught).replace(asked=served.asked)


def was_dropped(window: Window, size: int, prompt_tokens: int) -> bool:
    """Whether a server that drops messages in silence is likely to have done so."""
    if size / _GENEROUS_RATIO > window.tokens:
        return True
    could_overflow = size / 2 > window.tokens
    return could_overflow and bool(prompt_tokens) and not size / 4.6 < prompt_tokens < 0.9 * window.tokens


def after_count(window: Window, size: int, prompt_tokens: int, max_tokens: int) -> Window:
    """The ratio changes only for a good reason, since each change moves the cuts and so costs the prompt cache."""
    if not prompt_tokens or size < 0.4 * window.room(max_tokens) or size / prompt_tokens > IMPLAUSIBLE_RATIO:
        return window
    ratio, known = _rounded(size / prompt_tokens), window.bytes_per_token
    if window.drops_silently:
        return window.replace(bytes_per_token=min(ratio, known or _USUAL_RATIO))
    return window.replace(bytes_per_token=ratio) if not known or ratio > 1.08 * known else window


def _rounded(ratio: float) -> float:
    return max(int(ratio * 16), 4) / 16
