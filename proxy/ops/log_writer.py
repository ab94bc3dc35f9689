"""Getting lines to standard error from a thread, so that a reader who stalls or leaves costs only lines."""

import os
import sys
import threading
import time
from queue import SimpleQueue

MAX_WAITING = 256_000  # characters
# Seconds between writes. Each time it wakes the thread interrupts the event loop, so it rests longer under load.
_REST, _BUSY_REST = 0.002, 0.04
_BUSY_FROM = 8  # lines in one write
_LAST_WAIT = 1.0
_STDERR = 2


class LogWriter:
    """Each count is changed by one thread only."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[str] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="log", daemon=True)
        self._given = self._done = 0  # characters
        self._refused = self._failed = 0  # lines
        self._to_file = os.path.isfile(_STDERR)

    @property
    def dropped(self) -> int:
        return self._refused + self._failed

    def write(self, lines: str) -> None:
        if self._to_file:  # which has no reader to wait for
            self._refused += _unwritten(lines.encode("utf-8", "backslashreplace")).count(b"\n")
            return
        if self._given - self._done > MAX_WAITING:
            self._refused += lines.count("\n")
            return
        if self._thread.ident is None:
            self._thread.start()
        self._given += len(lines)
        self._queue.put(lines)

    def finish(self) -> None:
        deadline = time.monotonic() + _LAST_WAIT
        while self._done < self._given and time.monotonic() < deadline:
            time.sleep(_REST)

    def _work(self) -> None:
        while True:
            lines = self._queue.get()
            lines += "".join(self._queue.get() for _ in range(self._queue.qsize()))
            self._failed += _unwritten(lines.encode("utf-8", "backslashreplace")).count(b"\n")
            self._done += len(lines)
            time.sleep(_BUSY_REST if lines.count("\n") >= _BUSY_FROM else _REST)


def _unwritten(data: bytes) -> bytes:
    """It goes round sys.stderr, whose lock a stalled write would hold while the interpreter exits."""
    while data and sys.stderr:
        try:
            data = data[os.write(sys.stderr.fileno(), data) :]
        except BlockingIOError:  # another process that shares the pipe has made it non-blocking
            time.sleep(10 * _REST)
        except OSError:
            break
    return data
