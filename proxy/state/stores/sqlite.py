"""The default store for what must outlive a crash: one private SQLite file, which a user's processes share.

One thread does all the disk work, so the event loop never waits for it. A lock is synced to the disk before it
counts. Other changes survive a crash of the process, and losing one to a power cut only leaves a write unknown.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from proxy.core.writes.ledger import GROUPS, KEPT
from proxy.state.stores.base import LedgerRow, StoreUnavailable
from proxy.state.stores.sqlite_file import PATIENCE, SqliteFile

SWEPT_AT_ONCE = 2000
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another process keeps it locked",
    sqlite3.SQLITE_FULL: "its disk is full",
    sqlite3.SQLITE_CORRUPT: "it is damaged",
    sqlite3.SQLITE_NOTADB: "it is damaged, or is not a SQLite file",
}
T = TypeVar("T")


class SqliteStore:
    remote = False

    def __init__(
        self, path: Path, on_change: Callable[[bool, str], None], clock: Callable[[], float] = time.time
    ) -> None:
        """`on_change` hears whether the store can be written, and why not. The file is made on first use."""
        self._path, self._on_change, self._clock = path, on_change, clock
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._file = SqliteFile(path)
        self._trouble = ""

    async def open(self) -> None:
        await self._in_thread(lambda db: self._swap(db, "", None, None, 0), writes=True)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._in_thread(lambda db: [self._read(db, key) for key in keys], writes=False)

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._in_thread(lambda db: self._write(db, key, value, ttl), writes=True)

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        return await self._in_thread(lambda db: self._swap(db, key, old, new, ttl), writes=True)

    async def lock(self, key: str, old: bytes | None, new: bytes, ttl: float) -> bool:
        return await self._in_thread(lambda db: self._swap(db, key, old, new, ttl), writes=True, synced=True)

    async def put_row(self, row: LedgerRow) -> None:
        statement = "REPLACE INTO ledger VALUES (?, ?, ?, ?)" if row.value else "DELETE FROM ledger WHERE id = ?"
        await self._in_thread(lambda db: db.execute(statement, row if row.value else row[:1]).close(), writes=True)

    async def get_row(self, row_id: str) -> bytes | None:
        query = "SELECT value FROM ledger WHERE id = ?"
        found = await self._in_thread(lambda db: db.execute(query, (row_id,)).fetchall(), writes=False)
        return found[0][0] if found else None

    async def list_rows(self, group: str, after: float, most: int) -> tuple[int, list[bytes]]:
        def read(db: sqlite3.Connection) -> tuple[int, list[bytes]]:
            those = "FROM ledger WHERE grouping = ? AND until > ?"
            rows = db.execute(f"SELECT value {those} ORDER BY until DESC LIMIT ?", (group, after, most))
            return db.execute(f"SELECT count(*) {those}", (group, after)).fetchone()[0], [value for (value,) in rows]

        return await self._in_thread(read, writes=False)

    async def sweep(self) -> None:
        def delete_some(db: sqlite3.Connection) -> int:
            now, expired = self._clock(), "SELECT key FROM records WHERE expires <= ? LIMIT ?"
            count = db.execute(f"DELETE FROM records WHERE key IN ({expired})", (now, SWEPT_AT_ONCE)).rowcount
            forgotten = (
                "DELETE FROM ledger WHERE id IN (SELECT id FROM ledger WHERE grouping = ? AND until <= ? LIMIT ?)"
            )
            return count + db.executemany(forgotten, [(one, now - KEPT, SWEPT_AT_ONCE) for one in GROUPS]).rowcount

        with suppress(StoreUnavailable):
            while self._file.is_open and await self._in_thread(delete_some, writes=True, proves_health=False) > 0:
                pass

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._file.close)
        self._thread.shutdown()

    async def _in_thread(
        self, work: Callable[[sqlite3.Connection], T], writes: bool, synced: bool = False, proves_health: bool = True
    ) -> T:
        deadline = time.monotonic() + PATIENCE

        def run() -> T:
            with self._file.use(deadline, writes) as db:
                db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                return work(db)

        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except (sqlite3.Error, OSError) as failure:
            cause = _CAUSES.get(getattr(failure, "sqlite_errorcode", 0) & 0xFF, str(failure))
            trouble = f"the store {self._path} can't be used: {cause}"
            self._note(trouble)
            raise StoreUnavailable(trouble, unsure=self._file.is_open and writes) from None
        if writes and proves_health:
            self._note("")
        return result

    def _note(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._on_change(not trouble, trouble or "the store is back")

    def _swap(self, db: sqlite3.Connection, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if self._read(db, key) != old:
                return False
            self._write(db, key, new, ttl)
        return True

    def _read(self, db: sqlite3.Connection, key: str) -> bytes | None:
        row = db.execute("SELECT value FROM records WHERE key = ? AND expires > ?", (key, self._clock())).fetchone()
        return row[0] if row else None

    def _write(self, db: sqlite3.Connection, key: str, value: bytes | None, ttl: float) -> None:
        if value is None:
            db.execute("DELETE FROM records WHERE key = ?", (key,))
        else:
            db.execute("REPLACE INTO records VALUES (?, ?, ?)", (key, value, self._clock() + ttl))
