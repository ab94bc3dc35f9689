"""Fitting a history into a number of bytes. Only tool results are shortened, and the pager can read them whole.

The oldest go first, each to a stub. The latest few of those keep a short excerpt. They go a quarter of the room at a
time, so the start of the prompt stays the same for many turns and its cache survives. The newest results are cut
only if that is not enough, and then share the room that is left.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import ceil

from proxy.core.frozen import Value
from proxy.core.shortening.pager import MAX_PAGE
from proxy.core.values import Entry, Outcome, ToolResult, Turn

_WRAPPING = 60  # bytes of a result that are not its text
_STUB = 190  # characters, at most
_SMALLEST_EXCERPT = 500
_LONGEST_KEPT_ERROR = 1000  # a short error may end in a warning that its write has happened
_STEP, _FOR_OLD_EXCERPTS, _FOR_NEWEST, _FOR_A_PAGE = 0.25, 0.15, 0.75, 0.33  # shares of the room, or of what is left


class Room(Value, frozen=True):
    size: int  # in bytes
    size_without_results: Callable[[Sequence[Entry]], int]

    def taken_by(self, history: Sequence[Entry]) -> int:
        results = [_size(entry.text) + _WRAPPING for entry in history if isinstance(entry, ToolResult)]
        return self.size_without_results(history) + sum(results)


class Cut(Value, frozen=True):
    limit: int  # characters; 0 for a stub
    is_newest: bool


def page_size(room: Room) -> int:
    """In characters, so that a page fits beside the rest."""
    return min(max(int(room.size * _FOR_A_PAGE), _SMALLEST_EXCERPT), MAX_PAGE)


def cuts(
    history: list[Entry], visible: int, size: int, room: int, spared: Collection[int], notes: Mapping[int, int]
) -> dict[int, Cut] | None:
    """None if it can't be done. The entries from `visible` on are hidden, and those at `spared` stay whole.

    `notes` has the length of what each result keeps whatever its cut.
    """
    if room <= 0:
        return None
    if size <= room:
        return {}
    results = ((at, one) for at, one in enumerate(history) if isinstance(one, ToolResult) and at not in spared)
    sizes = {at: _size(one.text) - notes.get(at, 0) for at, one in results if _may_cut(one, notes.get(at, 0))}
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
    return {
        at: Cut(limit * len(history[at].text) // _size(history[at].text), at in newest) for at, limit in limits.items()
    }


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _may_cut(result: ToolResult, noted: int) -> bool:
    longest_kept = _STUB * 3 // 2 if result.reading.outcome is Outcome.OK else _LONGEST_KEPT_ERROR
    return len(result.text) - noted > longest_kept and not result.for_program


def _last_turn(history: Sequence[Entry], end: int) -> int:
    return next((at for at in reversed(range(end)) if isinstance(history[at], Turn)), -1)


def _shares(places: list[int], sizes: Mapping[int, int], room: int) -> dict[int, int] | None:
    """The small ones stay whole, and the rest get equal limits. None if those would be too small to say anything."""
    pending = sorted(places, key=sizes.__getitem__, reverse=True)
    while pending and sizes[pending[-1]] <= room // len(pending):
        room -= sizes[pending.pop()]
    share = int(room * _FOR_NEWEST) // len(pending) if pending else 0
    return dict.fromkeys(pending, share) if share >= _SMALLEST_EXCERPT else None
