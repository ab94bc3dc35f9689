"""A shared store that never fails: while it is down, this process's copy of what it last saw stands in."""

import contextlib
from collections.abc import Sequence

from proxy.state.stores.base import Store, StoreUnavailable, kind_of
from proxy.state.stores.memory import MemoryStore

COPY_TTL = 3600


class FallbackStore:
    remote = True

    def __init__(self, shared: Store) -> None:
        self._shared, self._local = shared, MemoryStore()

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        copies = await self._local.get(keys)
        try:
            values = await self._shared.get(keys)
        except StoreUnavailable:
            return copies
        for at, (key, value) in enumerate(zip(keys, values, strict=True)):
            if value is None and kind_of(key) in ("link", "keys", "finished"):
                values[at] = copies[at]  # written while the shared store was down, or still on its way there
            elif value != copies[at]:
                self._local.write(key, value, COPY_TTL)
        return values

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        self._local.write(key, value, ttl)
        with contextlib.suppress(StoreUnavailable):
            await self._shared.put(key, value, ttl)

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        try:
            swapped = await self._shared.swap(key, old, new, ttl)
        except StoreUnavailable:
            return await self._local.swap(key, old, new, ttl)
        if swapped:
            self._local.write(key, new, ttl)
        return swapped
