"""The connection to the client. One that is too slow is cut off, so that it holds nothing for long."""

import asyncio
import time
import zlib

from aiohttp import web
from multidict import CIMultiDict

from proxy import sse
from proxy.core.settings import Limits
from proxy.errors import Refusal

KEEP_ALIVE_EVERY = 5.0
_FITS_BUFFER = 60_000  # a body of this size is written without waiting for the client


def too_large(limits: Limits, what: str = "the request body") -> Refusal:
    return Refusal(413, "body_too_large", f"{what} is over limits.max_body ({limits.max_body} bytes)")


async def read_body(request: web.BaseRequest, limits: Limits) -> bytes:
    if (request.content_length or 0) > limits.max_body:
        raise too_large(limits)
    content = request.content
    if content.is_eof() and content.total_bytes <= limits.max_body:
        return content.read_nowait()
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks = []
    try:
        async with asyncio.timeout(limits.client_timeout):
            while chunk := await content.readany():
                chunks.append(chunk)
                if content.total_bytes > limits.max_body:
                    raise too_large(limits)
    except TimeoutError:
        why = f"the request body did not arrive within limits.client_timeout ({limits.client_timeout:g}s)"
        raise Refusal(408, "client_timeout", why) from None
    return b"".join(chunks)


def inflated(body: bytes, limits: Limits) -> bytes | None:
    """A gzip or deflate body, or None if it is neither."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = stream.decompress(body, limits.max_body + 1)
    except zlib.error:
        return None
    if len(plain) > limits.max_body:
        raise too_large(limits, "the decompressed request body")
    return plain if stream.eof and not stream.unused_data else None


async def respond(
    request: web.BaseRequest, status: int, headers: CIMultiDict[str], body: bytes, limits: Limits
) -> web.StreamResponse:
    if len(body) <= _FITS_BUFFER:
        return web.Response(status=status, headers=headers, body=body)
    headers["Content-Length"] = str(len(body))
    with Outlet(request, limits) as outlet:
        await outlet.open(status, headers)
        for start in range(0, len(body), 1 << 18):
            await outlet.send(body[start : start + (1 << 18)])
        return await outlet.finish()


class Outlet:
    """A response that is written piece by piece, under one timer for keep-alives and both deadlines."""

    def __init__(self, request: web.BaseRequest, limits: Limits, keep_alive: bool = False) -> None:
        self._request, self._limits, self._keep_alive = request, limits, keep_alive
        self._response: web.StreamResponse | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._comment: asyncio.Task[None] | None = None
        self._sent = self._sent_before = 0
        self._writing = False
        self._began = self._moved = 0.0

    def __enter__(self) -> "Outlet":
        return self

    def __exit__(self, *_: object) -> None:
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
