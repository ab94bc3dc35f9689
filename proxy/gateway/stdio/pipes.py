"""JSON-RPC messages over pipes, one to a line.

Each pipe has a thread. Standard input and output may be files or terminals, which an event loop can't watch.
"""

import asyncio
import contextlib
import re
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import IO

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.dialects.base import Json, object_of, objects_in
from proxy.dialects.document import read_reply

_MAX_WAITING, _PIECE, _END = 4_000_000, 1 << 20, 1000  # bytes
_MEMBER = r'"(jsonrpc|id|method)"\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+)'
_FIRST_MEMBERS, _LAST_MEMBERS = (
    re.compile(rf"\s*\{{(?:\s*{_MEMBER}\s*,)+"),
    re.compile(rf"(?:,\s*{_MEMBER}\s*)+\}}\s*\Z"),
)


class Line(Value, frozen=True):
    raw: bytes  # empty if it is past the limit
    message: Json  # only its id and method if it can't be read whole, and nothing for a batch
    is_protocol: bool
    is_read: bool = True


class Writer:
    """It never blocks its caller, and it closes its pipe when it is closed or the reader has gone."""

    def __init__(self, pipe: IO[bytes], on_broken: Callable[[], object] = lambda: None) -> None:
        self._pipe, self._on_broken, self._loop = pipe, on_broken, asyncio.get_running_loop()
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._given = self._done = 0
        self._progress = threading.Condition()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def send(self, message: bytes | Json) -> None:
        raw = message if isinstance(message, bytes) else exact_json.as_bytes(message)
        self._given += len(raw := raw if raw.endswith(b"\n") else raw + b"\n")
        self._queue.put(raw)

    def close(self) -> None:
        self._queue.put(b"")

    def wait_for_room(self) -> None:
        with self._progress:
            self._progress.wait_for(lambda: self._given - self._done < _MAX_WAITING)

    def _work(self) -> None:
        try:
            with self._pipe:
                while raw := self._queue.get():
                    self._pipe.write(raw)
                    self._pipe.flush()
                    with self._progress:
                        self._done += len(raw)
                        self._progress.notify_all()
        except OSError:
            tell_loop(self._loop, self._on_broken)


def read_lines(
    pipe: IO[bytes],
    limit: int,
    take: Callable[[Line], None],
    on_end: Callable[[], object],
    target: Writer | None = None,
) -> None:
    """Both functions are called in the event loop. Reading pauses while the `target` has too much to write."""
    loop = asyncio.get_running_loop()

    def work() -> None:
        with contextlib.suppress(OSError), pipe:
            while raw := pipe.readline(limit + 1):
                if raw.strip():
                    tell_loop(
                        loop, take, _line(raw) if raw.endswith(b"\n") or len(raw) <= limit else _skipped(raw, pipe)
                    )
                if target:
                    target.wait_for_room()
        tell_loop(loop, on_end)

    threading.Thread(target=work, daemon=True).start()


def _line(raw: bytes) -> Line:
    if (value := read_reply(raw)) is None:
        return Line(raw, outline := _outline(raw[:_END], raw[-_END:]), "jsonrpc" in outline, is_read=False)
    first = object_of(value) or next(iter(objects_in(value)), {})
    return Line(raw, object_of(value), "jsonrpc" in first)


def _skipped(start: bytes, pipe: IO[bytes]) -> Line:
    end = start[-_END:]
    while not end.endswith(b"\n") and (piece := pipe.readline(_PIECE)):
        end = (end + piece)[-_END:]
    return Line(b"", outline := _outline(start[:_END], end), "jsonrpc" in outline, is_read=False)


def _outline(start: bytes, end: bytes) -> Json:
    """The members that stand before and after a message's one large value."""
    ends = _FIRST_MEMBERS.match(start.decode(errors="replace")), _LAST_MEMBERS.search(end.decode(errors="replace"))
    return {name: read_reply(said.encode()) for one in ends if one for name, said in re.findall(_MEMBER, one[0])}


def tell_loop(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has ended
        loop.call_soon_threadsafe(function, *arguments)
