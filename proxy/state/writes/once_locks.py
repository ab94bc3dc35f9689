"""The locks that calls take under `once` when they are delivered."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from proxy.core.loop.commands import LockRefusal
from proxy.core.writes.once import OnceLock
from proxy.state.stores.base import LockStore, StoreUnavailable, key

FREE_WITHIN = 300  # seconds for which freeing a lock is offered to a store that is down
read_lock = msgspec.json.Decoder(OnceLock).decode


class HeldLocks:
    """Those of one request. A store changes one key at a time, so a batch that can't have all its locks is undone."""

    def __init__(self, store: LockStore) -> None:
        self._store = store
        self._held: list[tuple[str, bytes, bytes | None]] = []  # each key, its record, and the record before
        self._granted = 0  # how many of those belong to batches that got all their locks

    async def take(self, wanted: Mapping[str, tuple[OnceLock, float]]) -> LockRefusal | None:
        try:
            await self._undo_down_to(self._granted)  # a batch that the store broke off must not block its own retry
            while True:
                refusal, complete = await self._try(wanted)
                if complete:
                    self._granted = len(self._held)
                    return None
                await self._undo_down_to(self._granted)
                if refusal:
                    return refusal
        except StoreUnavailable:
            return LockRefusal()

    def keep(self, lock_ids: set[str]) -> None:
        """The calls that hold these may have left the proxy."""
        names = {key("once", one) for one in lock_ids}
        self._held = [one for one in self._held if one[0] not in names]

    @property
    def unused(self) -> bool:
        return bool(self._held)

    async def free_unused(self) -> None:
        for _ in range(FREE_WITHIN * 2):
            with suppress(StoreUnavailable):
                await self._undo_down_to(0)
                return
            await asyncio.sleep(0.5)

    async def _try(self, wanted: Mapping[str, tuple[OnceLock, float]]) -> tuple[LockRefusal | None, bool]:
        """In one order everywhere, so that of two batches which overlap, one gets all."""
        order, now = sorted(wanted), time.time()
        found = dict(zip(order, await self._store.get([key("once", one) for one in order]), strict=True))
        firsts = {one: read_lock(record) for one, record in found.items() if record}
        if in_the_way := {one: first for one, first in firsts.items() if first.blocks(wanted[one][0], now)}:
            return LockRefusal(in_the_way), False
        for one in order:
            lock, within = wanted[one]
            record = msgspec.json.encode(lock.replace(holder=secrets.token_hex(8), at=now, until=now + within))
            # It is noted first, since it may land even if this request is cancelled or the store's answer is lost.
            self._held.append((key("once", one), record, found[one]))
            if not await self._store.lock(key("once", one), found[one], record, within):
                self._held.pop()
                return None, False
        return None, True

    async def _undo_down_to(self, count: int) -> None:
        while len(self._held) > count:
            name, record, before = self._held[-1]
            await self._store.swap(name, record, before, _time_left(read_lock(before)) if before else 1)
            self._held.pop()


async def update_lock(store: LockStore, lock_id: str, change: Callable[[OnceLock], OnceLock]) -> OnceLock | None:
    """The lock as it is now, if this changed it. If the store is down it stays as it was, which is safe."""
    name = key("once", lock_id)
    with suppress(StoreUnavailable):
        (record,) = await store.get([name])
        if record and (after := change(before := read_lock(record))) != before:
            return after if await store.swap(name, record, msgspec.json.encode(after), _time_left(after)) else None
    return None


def _time_left(lock: OnceLock) -> float:
    return max(lock.until - time.time(), 1)
