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

from proxy.state.stores.base import StoreUnavailable

VERSION = 1
PATIENCE = 3.0  # seconds, for the thread's turn and another process's lock together
SWEPT_AT_ONCE = 2000
_APPLICATION_ID = int.from_bytes(b"tmnd")
_SCHEMA = (
    "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL)",
    "CREATE INDEX by_expiry ON records (expires)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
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
        self._db: sqlite3.Connection | None = None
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

    async def sweep(self) -> None:
        def delete_some(db: sqlite3.Connection) -> int:
            expired = "SELECT key FROM records WHERE expires <= ? LIMIT ?"
            return db.execute(f"DELETE FROM records WHERE key IN ({expired})", (self._clock(), SWEPT_AT_ONCE)).rowcount

        with suppress(StoreUnavailable):
            while self._db and await self._in_thread(delete_some, writes=False) == SWEPT_AT_ONCE:
                pass

    async def close(self) -> None:
        if self._db:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    async def _in_thread(self, work: Callable[[sqlite3.Connection], T], writes: bool, synced: bool = False) -> T:
        deadline = time.monotonic() + PATIENCE

        def run() -> T:
            db = self._db = self._db or self._connect()
            db.execute(f"PRAGMA busy_timeout = {max(int((deadline - time.monotonic()) * 1000), 0)}")
            db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            return work(db)

        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except (sqlite3.Error, OSError) as failure:
            cause = _CAUSES.get(getattr(failure, "sqlite_errorcode", 0) & 0xFF, str(failure))
            trouble = f"the store {self._path} can't be used: {cause}"
            self._note(trouble)
            raise StoreUnavailable(trouble, unsure=self._db is not None and writes) from None
        if writes:
            self._note("")
        return result

    def _note(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._on_change(not trouble, trouble or "the store is back")

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.touch(0o600)  # SQLite gives its other files the same mode
        db = sqlite3.connect(self._path, timeout=PATIENCE, isolation_level=None)
        try:
            with db:
                db.execute("BEGIN IMMEDIATE")
                owner, version = (
                    db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
                )
                if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    for statement in _SCHEMA:
                        db.execute(statement)
                elif owner != _APPLICATION_ID:
                    raise sqlite3.DatabaseError("it belongs to another program")
                elif version > VERSION:
                    raise sqlite3.DatabaseError(
                        f"a newer toolmend wrote it (schema {version}, and this one reads {VERSION})"
                    )
            _use_write_ahead_log(db)
        except sqlite3.Error:
            db.close()
            raise
        return db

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


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """SQLite doesn't wait for the lock that this takes, and processes that start together all ask for it."""
    for attempts_left in reversed(range(30)):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError:
            if not attempts_left:
                raise
            time.sleep(PATIENCE / 30)
