"""Whole bodies from and to the client, within the limits."""

import asyncio
import io
import zlib
from collections.abc import Awaitable, Callable

from aiohttp import StreamReader, web
from multidict import CIMultiDict

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Limits
from proxy.http.client_stream import ClientStream
from proxy.http.memory import SHARE, SMALL, UNCOUNTED

_FITS_BUFFER = 60_000  # a body of this size is written without waiting for the client


def too_large(limits: Limits, what: str = "the request body") -> ProxyError:
    return ProxyError(413, "body_too_large", f"{what} is over limits.max_body ({limits.max_body} bytes)")


async def read_body(request: web.BaseRequest, limits: Limits) -> bytes:
    content, room = request.content, request.content_length or 0
    if room > limits.max_body:
        raise too_large(limits)
    if room > UNCOUNTED:
        await request[SHARE].for_body(room)
    if content.is_eof() and content.total_bytes <= limits.max_body:
        return content.read_nowait()
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = io.BytesIO()  # which, unlike a list that is joined, never holds it twice
    try:
        async with asyncio.timeout(limits.client_timeout):
            while chunk := await content.readany():
                body.write(chunk)
                if content.total_bytes > limits.max_body:
                    raise too_large(limits)
                if content.total_bytes > max(room, UNCOUNTED):  # it comes in chunks, with no length
                    await request[SHARE].for_body(content.total_bytes)
    except TimeoutError:
        why = f"the request body did not arrive within limits.client_timeout ({limits.client_timeout:g}s)"
        raise ProxyError(408, "client_timeout", why) from None
    return body.getvalue()


async def read_answer(content: StreamReader, most: int, make_room: Callable[[int], Awaitable[None]]) -> bytes | None:
    """The whole body of a provider's or a tool's answer, or None if it has more than `most` bytes."""
    if content.is_eof() and content.total_bytes <= min(most, SMALL) and not content.exception():
        return content.read_nowait()
    body = io.BytesIO()
    while chunk := await content.readany():
        if (size := body.tell() + len(chunk)) > most:
            return None
        await make_room(size)
        body.write(chunk)
    return body.getvalue()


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
    with ClientStream(request, limits) as stream:
        await stream.open(status, headers)
        for start in range(0, len(body), 1 << 18):
            await stream.send(body[start : start + (1 << 18)])
        return await stream.finish()
