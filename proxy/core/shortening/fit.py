"""Fitting a history into a number of bytes: when it is compacted, and how the room is then shared out.

A history that overflows is first rewritten without loss. When even that outgrows the room, it is compacted to a size
that leaves some room free, and later entries are only appended until that is full. So the start of the prompt stays the
same for many turns, and its cache survives. The turns at which this happens follow from the entries' sizes alone. So
every replica finds the same ones, and only the latest compaction is ever carried out.
"""

from collections.abc import Callable, Sequence

from proxy.core.frozen import Value
from proxy.core.shortening.pager import MAX_PAGE
from proxy.core.shortening.truncate import size_of
from proxy.core.values import Entry, ToolResult

WRAPPING = 30  # bytes of a result that are not its text
_SMALLEST_PAGE, _FOR_A_PAGE = 500, 0.33
_WHOLE_NEWEST, _FOR_NEWEST = 0.75, 0.4  # of the free room: the most that stays whole, and else their share
_FILL = 0.62  # of the room that the newest results leave
_FOR_ARGUMENTS = 0.05  # of what the older entries get


class Room(Value, frozen=True):
    size: int  # in bytes
    unfitted: int  # the most that is sent as it is
    spare: int  # what is kept for the reply, and may be given up if the prompt can't fit otherwise
    beside_history: int  # what the tools and the instructions take
    size_of: Callable[[Entry], int]  # of an entry that is no result

    def taken_by(self, history: Sequence[Entry]) -> int:
        sizes = [size_of(one.text) + WRAPPING if type(one) is ToolResult else self.size_of(one) for one in history]
        return self.beside_history + sum(sizes)


class Load(Value, frozen=True):
    """The bytes that one turn and its results add."""

    end: int  # the length of the history after them
    whole: int  # without loss
    fixed: int  # of those, what no cut takes away
    results: int  # what can be cut from its results
    arguments: int
    repeated: int = 0  # what earlier results give up since these equal them


class Compaction(Value, frozen=True):
    start: int  # of the turn whose results were then the newest
    end: int
    newest: int  # the bytes for each of these three
    older: int
    arguments: int


def page_size(room: Room) -> int:
    """In characters, so that a page fits beside the rest."""
    return min(max(int(room.size * _FOR_A_PAGE), _SMALLEST_PAGE), MAX_PAGE)


def latest_compaction(loads: Sequence[Load], room: int) -> Compaction | None:
    """None if the history has never needed one. Its shares are negative if what is fixed doesn't fit."""
    latest, size, start = None, 0, 0
    fixed = results = arguments = 0
    for load in loads:
        size, fixed, arguments = size + load.whole, fixed + load.fixed, arguments + load.arguments
        results -= load.repeated
        if size > room:
            latest = _shares(start, load, room - fixed, results, arguments)
            size = fixed + max(latest.newest + latest.older + latest.arguments, 0)
        results, start = results + load.results, load.end
    return latest


def _shares(start: int, load: Load, free: int, older: int, arguments: int) -> Compaction:
    newest = load.results
    if free < 0:
        return Compaction(start, load.end, free, 0, 0)
    if newest + older + arguments > free:
        if newest > free * _WHOLE_NEWEST:
            newest = min(newest, max(int(free * _FOR_NEWEST), int(free * 0.9) - older - arguments))
        if older + arguments > (rest := int((free - newest) * _FILL)) and older + arguments > free * 0.9 - newest:
            arguments = min(arguments, max(int(rest * _FOR_ARGUMENTS), rest - older))
            older = min(older, rest - arguments)
    return Compaction(start, load.end, newest, older, arguments)
