"""A cache for what every request reads or adds to, where cachetools' FIFOCache costs several times as much."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Fifo(Generic[K, V]):
    """Past its capacity, what was put longest ago goes. Threads may `get` at any time, but must `put` in turn."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._values: dict[K, V] = {}
        self._weights: OrderedDict[K, int] = OrderedDict()
        self.get, self.items = self._values.get, self._values.items

    def put(self, key: K, value: V, weight: int = 1) -> None:
        self._room += self._weights.pop(key, 0) - weight
        self._values[key], self._weights[key] = value, weight
        while self._room < 0:
            oldest, freed = self._weights.popitem(False)
            del self._values[oldest]
            self._room += freed
