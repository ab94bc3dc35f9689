"""A response that goes to the client piece by piece. A client that is too slow is cut off."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Self

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.policy.settings import Limits
from proxy.http import sse
from proxy.http.connections import close_if_draining
from proxy.http.copies import REPLY_COPY

KEEP_ALIVE_EVERY = 5.0
_TICKS = 3  # of the timer in that time


class ClientStream:
    """Nothing can be sent before `open`. One timer serves the keep-alives and both deadlines."""

    def __init__(
        self, request: web.BaseRequest, limits: Limits, keep_alive: Callable[[], bytes | None] | None = None
    ) -> None:
        self._request, self._limits, self._keep_alive = request, limits, keep_alive
        self.is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._keep_alive = None  # or its owner's whole request would wait for the garbage collector
        if self.is_open:
            self._timer.cancel()

    async def open(self, status: int, headers: CIMultiDict[str]) -> None:
        self._response = web.StreamResponse(status=status, headers=headers)
        close_if_draining(self._request, self._response)
        self._copy = self._request.get(REPLY_COPY)
        if self._copy:
            self._copy.status, self._copy.headers = status, headers
        self._sent = self._sent_before = self._idle_ticks = 0
        self._began = self._moved = time.monotonic()
        self._writing = False
        self._watch_later()
        self.is_open = True
        await self._response.prepare(self._request)

    async def send(self, data: bytes) -> None:
        self._writing = True
        await self._response.write(self._copy.add(data) if self._copy else data)
        self._writing = False
        self._sent += 1

    async def finish(self, data: bytes = b"") -> web.StreamResponse:
        self._writing = True
        await self._response.write_eof(self._copy.add(data) if self._copy else data)
        return self._response

    def cut(self) -> web.StreamResponse:
        """End the response so that the client can't take it for complete."""
        if transport := self._request.transport:
            transport.abort() if self._writing else transport.close()
        return self._response

    def _watch_later(self) -> None:
        every = min(KEEP_ALIVE_EVERY / _TICKS, self._limits.client_timeout / 2, self._limits.max_stream / 2)
        self._timer = asyncio.get_running_loop().call_later(every, self._watch)

    def _watch(self) -> None:
        now, idle = time.monotonic(), self._sent == self._sent_before
        if not idle or not self._writing:
            self._sent_before, self._moved = self._sent, now
        if now - self._moved >= self._limits.client_timeout or now - self._began >= self._limits.max_stream:
            self.cut()
            return
        self._idle_ticks = self._idle_ticks + 1 if idle else 0
        if self._keep_alive and self._idle_ticks % _TICKS == _TICKS - 1:
            self._beat = asyncio.create_task(self._send_keep_alive(self._keep_alive))
        self._watch_later()

    async def _send_keep_alive(self, keep_alive: Callable[[], bytes | None]) -> None:
        if not self._writing and (event := keep_alive()) is not None:
            with contextlib.suppress(ConnectionError):
                await self._response.write(event or sse.KEEP_ALIVE)
