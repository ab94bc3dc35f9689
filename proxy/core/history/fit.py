"""Fitting a history into a number of bytes. Only tool results are shortened, and the pager can read them whole.

The oldest go first, each to a stub. The latest few of those keep a short excerpt. They go a quarter of the room at a
time, so the start of the prompt stays the same for many turns and its cache survives. The newest results are cut
only if that is not enough, and then share the room that is left.
"""

from collections.abc import Collection, Mapping, Sequence
from math import ceil

from proxy.core.history.cut_results import ResultInContext, remembered_excerpt, results_in_context
from proxy.core.policy.settings import Policy
from proxy.core.results.pages import WholeResult, advice_for
from proxy.core.value import Value
from proxy.core.values import Entry, Outcome, ToolResult, Turn

_WRAPPING = 60  # bytes of a result that are not its text
_STUB, _STUB_HEAD = 190, 60  # characters, at most and of the result's own
_SMALLEST_EXCERPT = 500
_LONGEST_KEPT_ERROR = 1000  # a short error may end in a warning that its write has happened
_STEP, _FOR_OLD_EXCERPTS, _FOR_NEWEST, _FOR_A_PAGE = 0.25, 0.15, 0.75, 0.33  # shares of the room, or of what is left


class Fitted(Value, frozen=True):
    history: list[Entry]
    whole: dict[str, WholeResult]  # what the pager can serve, by name
    cut_newest: bool


def size_of_results(history: Sequence[Entry]) -> int:
    return sum([_size(entry.text) + _WRAPPING for entry in history if isinstance(entry, ToolResult)])


def page_size(room: int) -> int:
    """In characters, so that a page fits beside the rest."""
    return max(int(room * _FOR_A_PAGE), _SMALLEST_EXCERPT)


class Fitter:
    def __init__(self, policy: Policy, has_pager: bool) -> None:
        self._policy, self._has_pager = policy, has_pager

    def fit(self, history: list[Entry], visible: int, size: int, room: int, spared: Collection[int]) -> Fitted | None:
        """None if it can't be done. The entries from `visible` on are hidden, and those at `spared` stay whole."""
        contexts = results_in_context(history)
        sizes = {at: _size(history[at].text) for at in contexts if at not in spared and _may_cut(history[at])}
        last_turn, last_hidden = _last_turn(history, visible), _last_turn(history, len(history))
        newest = [at for at in sizes if last_turn < at < visible or at > last_hidden]
        step, allowance = room * _STEP, int(room * _FOR_OLD_EXCERPTS)
        to_save, old = ceil((size + allowance - room) / step) * step, []
        for at in (at for at in sizes if at not in newest):
            if to_save <= 0:
                break
            old.append(at)
            to_save, size = to_save - sizes[at] + _STUB, size - sizes[at] + _STUB
        limits = _shares(newest, sizes, room - size + sum(sizes[at] for at in newest)) if size > room else {}
        if limits is None:
            return None
        # What the old excerpts get doesn't depend on the room that is left, unless that is short.
        each = min(max(room // 30, _SMALLEST_EXCERPT), 4000)
        with_excerpt = min(allowance, max(room - size, 0)) // each
        limits |= dict.fromkeys(old, 0) | dict.fromkeys(old[::-1][:with_excerpt], each)
        return self._cut(history, contexts, limits, limits.keys() & newest)

    def _cut(
        self, history: list[Entry], contexts: Mapping[int, ResultInContext], limits: Mapping[int, int], newest: set[int]
    ) -> Fitted:
        fitted, whole = list(history), {}
        for at, limit in limits.items():
            entry, context, advice = history[at], contexts[at], ""
            assert isinstance(entry, ToolResult)
            text = entry.whole or entry.text
            results = self._policy.rules(context.call.name if context.call else "").results
            if self._has_pager and results.paging and entry.source is not None:
                advice, whole[context.name] = advice_for(context.name), WholeResult(text, results.max_chars)
            characters = limit * len(entry.text) // _size(entry.text)
            # Later calls draw on any part of an old result, so it keeps its ends too.
            with_ends = at not in newest
            short = limit and remembered_excerpt(text, context.query, characters, advice, with_ends)
            fitted[at] = entry.replace(text=short or _stub(text, advice), edited=True, whole=text)
        return Fitted(fitted, whole, bool(newest))


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _may_cut(result: Entry) -> bool:
    assert isinstance(result, ToolResult)
    longest_kept = _STUB * 3 // 2 if result.reading.outcome is Outcome.OK else _LONGEST_KEPT_ERROR
    return len(result.text) > longest_kept and not result.for_program


def _last_turn(history: Sequence[Entry], end: int) -> int:
    return next((at for at in reversed(range(end)) if isinstance(history[at], Turn)), -1)


def _shares(places: list[int], sizes: Mapping[int, int], room: int) -> dict[int, int] | None:
    """The small ones stay whole, and the rest get equal limits. None if those would be too small to say anything."""
    pending = sorted(places, key=sizes.__getitem__, reverse=True)
    while pending and sizes[pending[-1]] <= room // len(pending):
        room -= sizes[pending.pop()]
    share = int(room * _FOR_NEWEST) // len(pending) if pending else 0
    return dict.fromkeys(pending, share) if share >= _SMALLEST_EXCERPT else None


def _stub(text: str, advice: str) -> str:
    return f"{text[:_STUB_HEAD]} […{len(text) - _STUB_HEAD} characters cut{'. ' * bool(advice)}{advice}…]"
