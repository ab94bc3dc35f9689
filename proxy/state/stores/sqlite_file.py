"""The SQLite file: its schema, and keeping it whole while several processes write it or someone deletes it.

Before 3.51.3, SQLite can lose commits if one process writes while another makes a checkpoint. Checkpoints are part of
commits, so writers take turns. They hold a lock on a second, empty database, which works on every system.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

PATIENCE = 3.0  # seconds, for the thread's turn and another process's lock together
_APPLICATION_ID = int.from_bytes(b"tmnd")
# The statements that lead to each version from the one before.
_MIGRATIONS = (
    (
        "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL)",
        "CREATE INDEX by_expiry ON records (expires)",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
    (
        "CREATE TABLE ledger (id TEXT PRIMARY KEY, grouping TEXT NOT NULL, until REAL NOT NULL, value BLOB NOT NULL)",
        "CREATE INDEX by_group ON ledger (grouping, until)",
    ),
)
VERSION = len(_MIGRATIONS)


class SqliteFile:
    """For one thread. The file is made on first use."""

    def __init__(self, path: Path) -> None:
        self._path, self._turn_path = path, Path(f"{path}-turn")
        self._db: sqlite3.Connection | None = None
        self._turns: sqlite3.Connection | None = None
        self._opened: tuple[int, ...] = ()

    @property
    def is_open(self) -> bool:
        return self._db is not None

    @contextmanager
    def use(self, deadline: float, writes: bool) -> Iterator[sqlite3.Connection]:
        if not self._db or self._inodes() != self._opened:
            self._open(deadline)
        assert self._db
        with self._turn(deadline) if writes else nullcontext():
            _wait_until(self._db, deadline)
            yield self._db

    def close(self) -> None:
        for connection in filter(None, (self._db, self._turns)):
            connection.close()

    def _inodes(self) -> tuple[int, ...]:
        try:
            return self._path.stat().st_ino, self._turn_path.stat().st_ino
        except FileNotFoundError:
            return ()

    @contextmanager
    def _turn(self, deadline: float) -> Iterator[None]:
        assert self._turns
        _wait_until(self._turns, deadline)
        self._turns.execute("BEGIN EXCLUSIVE")
        try:
            yield
        finally:
            self._turns.rollback()

    def _open(self, deadline: float) -> None:
        """If the file was deleted or replaced, this process can still read the old one, and copies its records."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._turns:
            self._turns.close()
        self._turns = _connect(self._turn_path)
        self._turns.execute("PRAGMA journal_mode = OFF")
        with self._turn(deadline):
            if not self._path.exists():
                for leftover in ("-wal", "-shm"):  # they would be taken for the new file's
                    Path(f"{self._path}{leftover}").unlink(missing_ok=True)
            db = _connect(self._path)
            try:
                _migrate(db)
                _use_write_ahead_log(db)
                if self._db and self._inodes()[:1] != self._opened[:1]:
                    _carry_over(self._db, db)
            except sqlite3.Error:
                db.close()
                raise
            old, self._db, self._opened = self._db, db, self._inodes()
            if old:
                old.close()


def _connect(path: Path) -> sqlite3.Connection:
    path.touch(0o600)  # SQLite gives its other files the same mode
    db = sqlite3.connect(path, timeout=PATIENCE, isolation_level=None)
    db.execute("PRAGMA fullfsync = ON")  # on macOS a plain sync leaves the data in the drive's cache
    return db


def _wait_until(db: sqlite3.Connection, deadline: float) -> None:
    db.execute(f"PRAGMA busy_timeout = {max(int((deadline - time.monotonic()) * 1000), 0)}")


def _migrate(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        owner, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            version = 0
        elif owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it belongs to another program")
        elif version > VERSION:
            raise sqlite3.DatabaseError(f"a newer toolmend wrote it (schema {version}, and this one reads {VERSION})")
        for reached, statements in enumerate(_MIGRATIONS[version:], version + 1):
            for statement in (*statements, f"PRAGMA user_version = {reached}"):
                db.execute(statement)


def _carry_over(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    with new:
        new.execute("BEGIN IMMEDIATE")
        new.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?)", old.execute("SELECT * FROM records"))
        new.executemany("INSERT OR IGNORE INTO ledger VALUES (?, ?, ?, ?)", old.execute("SELECT * FROM ledger"))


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
