"""Finding one lock by its id and freeing it, whether it was taken at delivery or at a gateway."""

import time
from collections.abc import Awaitable, Callable

from proxy.core.errors import CommandError
from proxy.core.frozen import Value
from proxy.core.writes.idempotency import IdempotencyRecord, KeyStage
from proxy.core.writes.ledger import LedgerEntry, WriteOutcome, name_in
from proxy.state.stores.base import LockStore, key
from proxy.state.writes import ledger
from proxy.state.writes.idempotency_records import read_record
from proxy.state.writes.once_locks import change_lock, read_locks


class _Holding(Value, frozen=True):
    entry: LedgerEntry
    free: Callable[[float], Awaitable[bool]]
    in_flight: bool = False


async def entry_of(store: LockStore, lock_id: str) -> LedgerEntry | None:
    """The lock itself is asked first, since the ledger lacks those of version 1 and may be behind after a crash."""
    held = await _holding(store, lock_id)
    return held.entry if held else await ledger.find(store, lock_id)


async def release(store: LockStore, lock_id: str, force: bool) -> LedgerEntry | None:
    """None if no such lock is known."""
    held, now = await _holding(store, lock_id), time.time()
    if not (entry := held.entry if held else await ledger.find(store, lock_id)):
        return None
    if entry.released_at or entry.until <= now:
        how = "was released" if entry.released_at else "has ended"
        raise CommandError(f"that lock {how} already, and nothing was changed. A later call has a lock with another id")
    if held and held.in_flight:
        raise CommandError("that write is still in flight; wait for it to end")
    if entry.outcome is WriteOutcome.SUCCEEDED and not force:
        raise CommandError("that write succeeded, so without its lock it could happen twice; give --force to free it")
    if held and not await held.free(now):
        raise CommandError("that lock has just changed; check the write again")
    await ledger.enter(store, released := entry.replace(until=now, released_at=now))
    return released


async def _holding(store: LockStore, lock_id: str) -> _Holding | None:
    """None unless the record under its name is of this very taking."""
    name = name_in(lock_id)
    delivered, (sent,) = (await read_locks(store, [name]))[name], await store.get([key("write", name)])
    if (lock := delivered.lock) and lock.id == lock_id:
        return _Holding(lock.entry, lambda now: change_lock(store, delivered, lock.replace(until=now, released_at=now)))
    if not sent or (entry := (record := read_record(sent)).entry or _entry_of_version_1(name, record)).id != lock_id:
        return None
    in_flight = record.stage is KeyStage.RUNNING and time.time() < record.until
    if record.stage is KeyStage.RUNNING and not in_flight:  # its proxy has died
        entry = entry.replace(outcome=WriteOutcome.UNKNOWN)
    return _Holding(entry, lambda _: store.swap(key("write", name), sent, None, 1), in_flight)


def _entry_of_version_1(name: str, record: IdempotencyRecord) -> LedgerEntry:
    """Such a record doesn't say when it was taken or when it ends, only that it still holds."""
    has_succeeded = record.stage is KeyStage.DONE and record.answer.code < 400
    outcome = WriteOutcome.SUCCEEDED if has_succeeded else WriteOutcome.UNKNOWN
    return LedgerEntry(name, "", {}, record.until, max(record.until + 86_400, time.time() + 1), outcome=outcome)
