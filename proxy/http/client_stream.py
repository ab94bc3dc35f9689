"""A response that goes to the client piece by piece. A client that is too slow is cut off."""

import asyncio
import time
from typing import Self

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.policy.settings import Limits
from proxy.http import sse

KEEP_ALIVE_EVERY = 5.0


class ClientStream:
    """One timer serves the keep-alives and both deadlines."""

    def __init__(self, request: web.BaseRequest, limits: Limits, keep_alive: bool = False) -> None:
        self._request, self._limits, self._keep_alive = request, limits, keep_alive
        self._response: web.StreamResponse | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._comment: asyncio.Task[None] | None = None
        self._sent = self._sent_before = 0
        self._writing = False
        self._began = self._moved = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    @property
    def is_open(self) -> bool:
        return self._response is not None

    async def open(self, status: int, headers: CIMultiDict[str]) -> None:
        self._response = web.StreamResponse(status=status, headers=headers)
        self._began = self._moved = time.monotonic()
        self._watch_later()
        await self._response.prepare(self._request)

    async def send(self, data: bytes) -> None:
        assert self._response is not None
        self._writing = True
        await self._response.write(data)
        self._writing = False
        self._sent += 1

    async def finish(self, data: bytes = b"") -> web.StreamResponse:
        assert self._response is not None
        self._writing = True
        await self._response.write_eof(data)
        return self._response

    def cut(self) -> web.StreamResponse:
        """End the response so that the client can't take it for complete."""
        assert self._response is not None
        if transport := self._request.transport:
            transport.abort() if self._writing else transport.close()
        return self._response

    def _watch_later(self) -> None:
        every = min(KEEP_ALIVE_EVERY, self._limits.client_timeout / 2, self._limits.max_stream / 2)
        self._timer = asyncio.get_running_loop().call_later(every, self._watch)

    def _watch(self) -> None:
        now, idle = time.monotonic(), self._sent == self._sent_before
        if not idle or not self._writing:
            self._sent_before, self._moved = self._sent, now
        if now - self._moved >= self._limits.client_timeout or now - self._began >= self._limits.max_stream:
            self.cut()
            return
        if idle and self._keep_alive and not self._writing and self._response is not None:
            self._comment = asyncio.ensure_future(self._response.write(sse.KEEP_ALIVE))
            self._comment.add_done_callback(lambda written: written.cancelled() or written.exception())
        self._watch_later()
