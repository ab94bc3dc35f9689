"""Writing and reading the ledger's entries."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from proxy.core.writes.ledger import LedgerEntry
from proxy.state.stores.base import LedgerRow, LockStore, StoreUnavailable

_read = msgspec.json.Decoder(LedgerEntry)


async def enter(store: LockStore, entry: LedgerEntry) -> None:
    """A lock holds without its entry, so a store that refuses the entry stops no write."""
    with suppress(StoreUnavailable):
        await store.put_row(LedgerRow(entry.id, entry.group, entry.until, msgspec.json.encode(entry)))


async def erase(store: LockStore, entry: LedgerEntry) -> None:
    """For a lock whose write never left the proxy."""
    with suppress(StoreUnavailable):
        await store.put_row(LedgerRow(entry.id, entry.group, entry.until, None))


async def find(store: LockStore, lock_id: str) -> LedgerEntry | None:
    return _read.decode(row) if (row := await store.get_row(lock_id)) else None


async def listed(
    store: LockStore, group: str, after: float, most: int = sys.maxsize
) -> tuple[int, Sequence[LedgerEntry]]:
    """How many of the group's locks last past this time, and the latest of those."""
    count, rows = await store.list_rows(group, after, most)
    return count, list({entry.id: entry for lines in rows for entry in _read.decode_lines(lines)}.values())
