"""The folder of recordings: private files within a bound, of which the oldest go."""

import os
import re
import secrets
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

MAX_BYTES = 256_000_000
MAX_FILES = 10_000
_NAME = re.compile(r"toolmend-\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{8}\.json")
_START = re.compile(rb'\s*\{\s*"toolmend_recording"\s*:')


def is_recording(path: Path) -> bool:
    try:
        if not path.is_file():  # reading from a pipe would take its bytes away
            return False
        with path.open("rb") as file:
            return bool(_START.match(file.read(64)))
    except OSError:
        return False


class Folder:
    """It deletes only files that have both a recording's name and its first bytes."""

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self._path, self._max_bytes = path, max_bytes
        path.mkdir(0o700, parents=True, exist_ok=True)
        named = sorted(one for one in path.iterdir() if _NAME.fullmatch(one.name) and not one.is_symlink())
        self._files = deque((one, one.stat().st_size) for one in named if is_recording(one))
        self._size = sum(size for _, size in self._files)

    def add(self, content: bytes) -> None:
        path = self._path / f"toolmend-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(4)}.json"
        self._path.mkdir(0o700, parents=True, exist_ok=True)  # deleting the folder is a way to clear it
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
        except OSError:
            path.unlink()
            raise
        self._files.append((path, len(content)))
        self._size += len(content)
        while self._size > self._max_bytes or len(self._files) > MAX_FILES:
            oldest, size = self._files.popleft()
            self._size -= size
            if is_recording(oldest):
                oldest.unlink(missing_ok=True)
