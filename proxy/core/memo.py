"""Remembering work that later requests of a conversation ask for again, within a fixed number of bytes."""

import sys
from collections.abc import Callable, Hashable
from operator import itemgetter
from threading import Lock
from typing import Any, TypeVar, TypeVarTuple

from cachetools import LRUCache, cached

Given = TypeVarTuple("Given")
T = TypeVar("T")
_ENTRY = 1000  # bytes of an entry's small values, its key and its place in the cache


class Memo:
    """One budget for all the functions that it decorates. What was used longest ago goes first."""

    def __init__(self, budget: int) -> None:
        self._cache: LRUCache[Hashable, tuple[Any, int]] = LRUCache(budget, getsizeof=itemgetter(1))
        self._lock = Lock()

    def __call__(self, cost: Callable[..., int]) -> Callable[[Callable[[*Given], T]], Callable[[*Given], T]]:
        """`cost` gets a result and then its arguments, and gives the bytes that they all hold."""

        def decorate(function: Callable[[*Given], T]) -> Callable[[*Given], T]:
            @cached(self._cache, key=lambda *given: (function, given), lock=self._lock)
            def with_cost(*given: *Given) -> tuple[T, int]:
                result = function(*given)
                return result, _ENTRY + cost(result, *given)

            return lambda *given: with_cost(*given)[0]

        return decorate


def bytes_of(*texts: str) -> int:
    """One emoji makes each character of its text take four bytes. A text that is given twice is held once."""
    return sum({id(text): sys.getsizeof(text) for text in texts}.values())


# A compaction makes much that it seldom needs again, and must not push out what other conversations need in each turn.
for_each_turn, for_compactions = Memo(32_000_000), Memo(24_000_000)
