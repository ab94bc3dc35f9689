"""Which tools are listed. It follows from the history alone, and changes as seldom as it can.

The matches for the user's words are chosen without regard to what the model has called. So the list stands still while
the model calls listed tools, and a later message of the user's changes it only if its best matches are missing.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from proxy.core.frozen import Value
from proxy.core.shortening.truncate import size_of
from proxy.core.shortlist.catalog import MOST_RANKED, Catalog

_FEWEST, _TOKENS_FOR_EACH = 3, 800  # tools, and tokens of the window for each one that is listed
_FEW = 6  # tools. A model whose window allows no more is so small that it takes a lookalike for the right one.
_FOR_MATCHES, _FOR_ALL, _FOR_NAMES = 0.4, 0.65, 0.15  # of the room
_MOST_NAMES = 40_000  # bytes
_HIDDEN_TOOLS, _FINDER = 2, 450  # places that are kept for those, and the bytes of this one
_MUST_BE_LISTED, _FOR_A_NEW_MESSAGE = 2, 0.7  # of a message's best matches, and their share of the list


class Limits(Value, frozen=True):
    """Each is 0 where there is none."""

    max_tools: int = 0
    tokens: int = 0  # of the window
    room: int = 0  # the bytes that the tools and the turns have between them

    @property
    def count(self) -> int:
        """Of the matches. A small model does best with few."""
        by_window = max(self.tokens // _TOKENS_FOR_EACH, _FEWEST) if self.tokens else MOST_RANKED
        return min(by_window, MOST_RANKED, self.max_tools * 7 // 8 or MOST_RANKED)

    @property
    def per_search(self) -> int:
        return min(max(self.count // 4, _FEWEST), 10)


class Shortlist(Value, frozen=True):
    catalog: Catalog
    limits: Limits
    matches: tuple[str, ...]  # for the user's words
    left_out: frozenset[str]
    names: str  # of the others, if they fit
    size: int  # of all the tools that are offered, in bytes
    masked: frozenset[str] = frozenset()
    may_search: bool = True


def matches_for(catalog: Catalog, limits: Limits, said: Iterable[str], earlier: Sequence[str]) -> tuple[str, ...]:
    """`earlier` has the matches of a stored conversation's turns that are out of sight."""
    count, size = limits.count, int(limits.room * _FOR_MATCHES) if limits.tokens else None
    chosen = _within(catalog, earlier, count, size)
    for words in said:
        best = catalog.clearest(words, count) if count <= _FEW else catalog.matching(words)
        if not chosen:
            chosen = _within(catalog, best if count <= _FEW else chain(best, catalog.tools), count, size)
        elif not set(best[:_MUST_BE_LISTED]).issubset(chosen):
            new = best[: round(count * _FOR_A_NEW_MESSAGE)]
            chosen = _within(catalog, (*new, *chosen), count, size)
    return chosen or _within(catalog, catalog.tools, count, size)


def shortlist(
    catalog: Catalog, limits: Limits, matches: tuple[str, ...], needed: Sequence[str], used: Sequence[str]
) -> Shortlist:
    """The request must have the `needed` tools. The model has called or found the `used`, the latest first."""
    needed = [name for name in dict.fromkeys(needed) if name in catalog.tools]
    count, size = len(catalog.tools), None
    if limits.max_tools:
        count = max(limits.max_tools - catalog.others - len(needed) - _HIDDEN_TOOLS, 0)
    if limits.tokens:
        size = int(limits.room * _FOR_ALL) - sum(catalog.tools[name].size for name in needed)
    listed = {*needed, *_within(catalog, (one for one in (*used, *matches) if one not in needed), count, size)}
    names = _by_server(name for name in catalog.tools if name not in matches)
    names *= size_of(names) <= min(limits.room * _FOR_NAMES if limits.tokens else _MOST_NAMES, _MOST_NAMES)
    taken = catalog.size_of_others + sum(catalog.tools[name].size for name in listed) + size_of(names) + _FINDER
    return Shortlist(catalog, limits, matches, frozenset(catalog.tools.keys() - listed), names, taken)


def _within(catalog: Catalog, names: Iterable[str], count: int, size: int | None) -> tuple[str, ...]:
    """The first ones that fit. The very first may be large, since without it the model can do nothing."""
    chosen: dict[str, None] = {}
    for name in islice(names, 4 * max(count, MOST_RANKED)):
        if len(chosen) == count:
            break
        if (tool := catalog.tools.get(name)) is None or name in chosen:
            continue
        if size is None or tool.size <= size * (1 if chosen else 1.5):
            chosen[name], size = None, None if size is None else size - tool.size
    return tuple(chosen)


def _by_server(names: Iterable[str]) -> str:
    groups: dict[str, list[str]] = {}
    for name in names:
        server, mark, own = name.rpartition("__")
        groups.setdefault(server + mark, []).append(own)
    return ", ".join(
        f"{prefix}{{{','.join(own)}}}" if prefix and len(own) > 1 else prefix + ", ".join(own)
        for prefix, own in groups.items()
    )
