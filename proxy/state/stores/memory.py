"""The store of a single process. Its records end with it."""

import heapq
import math
import time
from collections import OrderedDict
from collections.abc import Callable, MutableMapping, Sequence

from cachetools import FIFOCache, TLRUCache

from proxy.core.writes.ledger import KEPT
from proxy.state.stores.base import LedgerRow, StoreUnavailable, kind_of

# In bytes. When one of these kinds is full, the records that were written longest ago go.
CAPACITY = {"breakers": 8_000_000, "link": 32_000_000, "keys": 16_000_000, "finished": 8_000_000}
MAX_MARKS = 6000  # of results that were counted; past it the oldest goes
WRITE_CAPACITY = 256_000_000
_OVERHEAD = 320

Expiring = tuple[bytes | None, float]


class MemoryStore:
    remote = False

    def __init__(self, clock: Callable[[], float] = time.time, write_capacity: int = WRITE_CAPACITY) -> None:
        self._clock, self._capacity = clock, write_capacity
        self._marks: OrderedDict[str, Expiring] = OrderedDict()
        self._evictable: dict[str, MutableMapping[str, Expiring]] = {
            kind: FIFOCache(size, _weight) for kind, size in CAPACITY.items()
        }
        self._evictable["seen"] = self._marks
        self._writes = TLRUCache[str, Expiring](math.inf, lambda _key, record, _now: record[1], clock, _weight)
        self._rows: dict[str, LedgerRow] = {}

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self._read, keys))

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        self.write(key, value, ttl)

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        if self._read(key) != old:
            return False
        self.write(key, new, ttl)
        return True

    lock = swap

    async def put_row(self, row: LedgerRow) -> None:
        self._rows[row.id] = row
        if row.value is None:
            del self._rows[row.id]

    async def get_row(self, row_id: str) -> bytes | None:
        return row.value if (row := self._rows.get(row_id)) else None

    async def list_rows(self, group: str, after: float, most: int) -> tuple[int, list[bytes]]:
        rows = [(one.until, one.value) for one in self._rows.values() if one.group == group and one.until > after]
        return len(rows), [value for _, value in heapq.nlargest(most, rows) if value]

    async def open(self) -> None:
        """There is nothing to open."""

    async def sweep(self) -> None:
        """Expired records go when room is needed."""
        oldest = self._clock() - KEPT
        self._rows = {row.id: row for row in self._rows.values() if row.until > oldest}

    async def close(self) -> None:
        """There is nothing to release."""

    def write(self, key: str, value: bytes | None, ttl: float) -> None:
        record = value, self._clock() + ttl
        if (evictable := self._evictable.get(kind_of(key))) is not None:
            evictable[key] = record
            if len(self._marks) > MAX_MARKS:
                self._marks.popitem(last=False)
        else:
            self._keep(key, record)

    def _read(self, key: str) -> bytes | None:
        record = self._evictable.get(kind_of(key), self._writes).get(key)
        return record[0] if record and record[1] > self._clock() else None

    def _keep(self, key: str, record: Expiring) -> None:
        """Forgetting a write could run it twice, so these go only when they expire."""
        self._writes.expire()
        before = self._writes.get(key)
        needed = (_weight(record) if record[0] else 0) - (_weight(before) if before else 0)
        if self._writes.currsize + needed > self._capacity and (before is None or needed > _OVERHEAD):
            raise StoreUnavailable("the memory store is full of live idempotency records")
        self._writes.pop(key, None)
        if record[0] is not None:
            self._writes[key] = record


def _weight(record: Expiring) -> int:
    return len(record[0] or b"") + _OVERHEAD
