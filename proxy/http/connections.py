"""The clients' connections to one port.

A connection is new until its first request's headers have come, and then busy or idle. A new one has
`limits.client_timeout`. Past the cap on busy ones, a request gets 503. There is some room beyond the cap for
those that aren't busy, and when that is full the one that has been silent longest goes, so that sockets which
say nothing can't keep out a client that has a request.

A stream that only waits for notifications is listening, not busy. No drain waits for it, and it counts only against
the limit on open files.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import takewhile
from typing import Any

from aiohttp import web

from proxy.core.errors import ProxyError

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
MIN_SPARE = 32
_PORT: "web.RequestKey[Connections]" = web.RequestKey("port")
_NO_ROOM = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
_WHY = b"toolmend has too many connections, and this one had sent no request\n"


def close_if_draining(request: web.BaseRequest, response: web.StreamResponse) -> None:
    """Before its headers are sent, this also gives the response `Connection: close`."""
    if (port := request.get(_PORT)) and port.draining.is_set():
        response.force_close()


@contextlib.contextmanager
def listening(request: web.BaseRequest) -> Iterator[None]:
    """Count the request's connection as listening instead of busy."""
    port = request[_PORT]
    port.busy, port.listening = port.busy - 1, port.listening + 1
    try:
        yield
    finally:
        port.busy, port.listening = port.busy + 1, port.listening - 1


class Connections(web.Server):
    def __init__(
        self,
        handler: Handler,
        refuse: Callable[[web.BaseRequest, ProxyError], web.StreamResponse],
        cap: Callable[[int], int],
        **options: Any,
    ) -> None:
        """`cap` gives the most busy connections, from the number of listening ones."""
        super().__init__(self._handle, **options)
        self._answer, self._refuse, self._cap = handler, refuse, cap
        self.busy = self.listening = 0
        self.draining = asyncio.Event()
        self._silent_since: dict[web.RequestHandler, float] = {}  # the new and the idle, oldest first
        self._new: dict[web.RequestHandler, float] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._silent_since[handler] = self._new[handler] = time.monotonic()
        cap = self._cap(self.listening)
        if self.busy + len(self._silent_since) > cap + max(MIN_SPARE, cap // 2):
            oldest = next(iter(self._silent_since))
            if oldest in self._new and oldest.transport:
                oldest.transport.write(_NO_ROOM % (len(_WHY), _WHY))
            self._close(oldest)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._forget(handler)

    def close_new(self, made_before: float) -> None:
        self._close_older(self._new, made_before)

    def close_silent(self, since_before: float) -> None:
        self._close_older(self._silent_since, since_before)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        if not connection.transport:
            return web.Response(status=499)  # it was closed as the request came, so nothing may be done for it
        self._forget(connection)
        request[_PORT] = self
        self.busy += 1
        try:
            response = self._full(request) if self.busy > self._cap(self.listening) else await self._answer(request)
        finally:
            self.busy -= 1
            if connection.transport:
                self._silent_since[connection] = time.monotonic()
        if self.draining.is_set():
            response.force_close()
        return response

    def _full(self, request: web.BaseRequest) -> web.StreamResponse:
        held = self._cap(self.listening) + self.listening
        why = f"toolmend is busy with {held} connections; raise limits.max_connections or the limit on files"
        response = self._refuse(request, ProxyError(503, "too_many_connections", why, {"Retry-After": "1"}))
        response.force_close()
        return response

    def _close_older(self, since: dict[web.RequestHandler, float], moment: float) -> None:
        for connection in list(takewhile(lambda one: since[one] < moment, since)):
            self._close(connection)

    def _close(self, connection: web.RequestHandler) -> None:
        self._forget(connection)
        connection.force_close()

    def _forget(self, connection: web.RequestHandler) -> None:
        self._silent_since.pop(connection, None)
        self._new.pop(connection, None)
