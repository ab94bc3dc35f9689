"""The order in which entries are given room."""

from collections.abc import Iterable, Iterator
from itertools import chain

from proxy.core.shortening.excerpts.json_document import JsonDocument
from proxy.core.shortening.excerpts.ranking import alarms, linked, matches, oddities
from proxy.core.shortening.excerpts.text_document import TextDocument

HEAD_SHARE = 0.6
# A small model loses the answer among other entries, but an agent with room often needs text that it didn't name.
FILL_FROM = 16_000  # characters
_GAP = 50  # characters, about what the marker beside a lone entry takes


def select(document: JsonDocument | TextDocument, query: str, limit: int, with_ends: bool) -> tuple[list[int], bool]:
    """Entries with the most useful first, and whether they fill the limit from the head and the tail."""
    entries = document.entries
    best, ranked = matches(entries, query)
    errors = alarms(entries)
    wanted = linked(entries, [*best[:1], *errors[:3], *best[1:], *errors[3:]] or oddities(entries))
    in_context = chain.from_iterable(map(document.with_context, wanted))
    if wanted and not with_ends and limit < FILL_FROM:
        return _within(entries, in_context, limit, 0), False
    found = _within(entries, chain(in_context, ranked), limit // 3, _GAP)
    last = [len(entries) - 1] if entries else []
    order = chain(document.outline[:1], found[:1], last, document.outline, found, _ends(entries))
    return _within(entries, order, limit, 0), True


def _within(entries: list[str], order: Iterable[int], room: int, overhead: int) -> list[int]:
    """The first entries of `order`, each once, up to and with the one that uses up the room."""
    taken: dict[int, None] = {}
    for at in order:
        if room <= 0:
            break
        if at not in taken:
            taken[at] = None
            room -= len(entries[at]) + overhead
    return list(taken)


def _ends(entries: list[str]) -> Iterator[int]:
    """From both ends inwards."""
    first, last, head, tail = 0, len(entries) - 1, 0, 0
    while first <= last:
        if head <= HEAD_SHARE * (head + tail):
            yield first
            first, head = first + 1, head + len(entries[first])
        else:
            yield last
            last, tail = last - 1, tail + len(entries[last])
