"""The locks that calls take under `once` when they are delivered, or when a history shows that they have run."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec

from proxy.core.loop.commands import LockRefusal
from proxy.core.values import Action
from proxy.core.writes.ledger import KEPT, WriteOutcome, name_in
from proxy.core.writes.once import VERSION, OnceLock, WantedLock
from proxy.core.writes.once_outcomes import AnsweredWrite
from proxy.state.stores.base import LockStore, StoreUnavailable, key
from proxy.state.writes import ledger

FREE_WITHIN = 300  # seconds for which freeing a lock is offered to a store that is down

_decode = msgspec.json.Decoder(OnceLock).decode


class StoredLock:
    """What the store held under one name when it was read."""

    def __init__(self, name: str, record: bytes | None) -> None:
        self.key, self.record = key("once", name), record
        self.lock = lock = _decode(record) if record else None
        if lock and lock.version > VERSION:
            raise StoreUnavailable(f"a newer toolmend wrote the lock {name}")
        if lock and not lock.id:
            self.lock = lock.replace(id=name)


async def read_locks(store: LockStore, names: Sequence[str]) -> dict[str, StoredLock]:
    records = await store.get([key("once", name) for name in names])
    return {name: StoredLock(name, record) for name, record in zip(names, records, strict=True)}


async def change_lock(store: LockStore, found: StoredLock, lock: OnceLock | None) -> bool:
    """For a change whose loss in a crash would be safe."""
    return await store.swap(found.key, found.record, msgspec.json.encode(lock) if lock else None, _time_left(lock))


class HeldLocks:
    """Those of one request. A store changes one key at a time, so a batch that can't have all its locks is undone."""

    def __init__(self, store: LockStore, request_id: str = "", is_shadow: bool = False) -> None:
        self._store, self._request_id, self._is_shadow = store, request_id, is_shadow
        self._held: list[tuple[OnceLock, StoredLock]] = []  # each with what it replaced
        self._granted = 0  # how many of those belong to batches that got all their locks
        self._unnoted: deque[AnsweredWrite] = deque()

    async def note(self, writes: Iterable[AnsweredWrite]) -> list[Action]:
        """Give these results to their locks. If the store is down, that is tried again before a lock is taken."""
        self._unnoted += writes
        unknown = []
        with suppress(StoreUnavailable):
            while self._unnoted:
                lock = await self._note(write := self._unnoted[0])
                self._unnoted.popleft()
                if lock and lock.outcome is WriteOutcome.UNKNOWN:
                    unknown.append(Action("once", "unknown", write.run.call.name, lock.id))
        return unknown

    async def take(self, wanted: Mapping[str, WantedLock]) -> LockRefusal | None:
        await self.note(())
        with suppress(StoreUnavailable):
            await self._undo_down_to(self._granted)  # a batch that the store broke off must not block its own retry
            while not self._unnoted:
                refusal, complete = await self._try(wanted)
                if complete:
                    self._granted = len(self._held)
                    return None
                await self._undo_down_to(self._granted)
                if refusal:
                    return refusal
        return LockRefusal()

    def keep(self, lock_ids: set[str]) -> None:
        """The calls that hold these may have left the proxy."""
        self._held = [one for one in self._held if one[0].id not in lock_ids]

    @property
    def unused(self) -> bool:
        return bool(self._held)

    async def free_unused(self) -> None:
        for _ in range(FREE_WITHIN * 2):
            with suppress(StoreUnavailable):
                await self._undo_down_to(0)
                return
            await asyncio.sleep(0.5)

    async def _note(self, write: AnsweredWrite) -> OnceLock | None:
        """The lock, if this result has given it its outcome."""
        while True:
            found = await read_locks(self._store, write.names)
            held = next((one.lock for one in found.values() if one.lock), None)
            after = write.lock_after(held, time.time(), self._request_id)
            if after is None or after == held:
                return None
            place = found[name_in(after.id)]
            if not held or after.id != held.id:
                if await self._lock(place, after):
                    return after
            elif await change_lock(self._store, place, after):
                if after.outcome is not held.outcome:
                    await self._enter(after)
                    return after
                if not self._is_shadow and (entry := write.second_run(held, time.time(), self._request_id)):
                    await ledger.enter(self._store, entry)
                return None

    async def _try(self, wanted: Mapping[str, WantedLock]) -> tuple[LockRefusal | None, bool]:
        """In one order everywhere, so that of two batches which overlap, one gets all."""
        names = {lock_id: (name_in(lock_id), one.former_name) for lock_id, one in wanted.items()}
        found, now = await read_locks(self._store, [name for both in names.values() for name in both]), time.time()
        firsts = ((lock_id, found[name].lock) for lock_id, both in names.items() for name in both)
        if in_the_way := {one: first for one, first in firsts if first and first.blocks(wanted[one].lock, now)}:
            return LockRefusal(in_the_way), False
        for lock_id in sorted(wanted):
            place = found[name_in(lock_id)]
            lock = wanted[lock_id].taken(place.lock, now, self._request_id)
            # It is noted first, since it may land even if this request is cancelled or the store's answer is lost.
            self._held.append((lock, place))
            if not await self._lock(place, lock):
                self._held.pop()
                return None, False
        return None, True

    async def _lock(self, place: StoredLock, lock: OnceLock) -> bool:
        """The entry goes first, so that no crash can leave a lock which an operator can't find."""
        await self._enter(lock)
        if not await self._store.lock(place.key, place.record, msgspec.json.encode(lock), _time_left(lock)):
            await ledger.erase(self._store, lock.entry)
            return False
        if place.lock and place.lock.until > lock.at:  # it was corrected
            await self._enter(place.lock.replace(until=lock.at))
        return True

    async def _undo_down_to(self, count: int) -> None:
        while len(self._held) > count:
            lock, before = self._held[-1]
            found = (await read_locks(self._store, [name := name_in(lock.id)]))[name]
            held = found.lock if found.lock and found.lock.id == lock.id else None
            if held and held.outcome is WriteOutcome.UNSEEN:
                if not await change_lock(self._store, found, before.lock):
                    continue
                if before.lock:
                    await self._enter(before.lock)
            if not held or held.outcome is WriteOutcome.UNSEEN:  # or else some call has run under it after all
                await ledger.erase(self._store, lock.entry)
            self._held.pop()

    async def _enter(self, lock: OnceLock) -> None:
        if not self._is_shadow:
            await ledger.enter(self._store, lock.entry)


def _time_left(lock: OnceLock | None) -> float:
    """A lock that has ended stays, since it knows which results must not take it again."""
    return max(lock.until + KEPT - time.time(), 1) if lock else 1
