"""One HTTP round trip on aiohttp's pool, header writer and parser.

A ClientSession would add cookies, redirects, automatic headers and silent retries. A proxy wants none of
them, and turned off they still cost a fifth of a request. These parts of aiohttp may change between its
minor versions, so pyproject.toml pins one.
"""

import asyncio
from functools import cached_property, lru_cache
from typing import Self
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.http_writer import _serialize_headers
from multidict import CIMultiDict
from yarl import URL

MAX_HEADER = 65_536
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30)


class NotConnected(aiohttp.ClientError):
    """Nothing was sent."""


class NotHttp(aiohttp.ClientError):
    """The answer can't be parsed."""


class Incoming:
    """An answer whose headers have come. Leaving its `with` block closes the connection unless all was read."""

    def __init__(self, head: RawResponseMessage, content: aiohttp.StreamReader, connection: Connection) -> None:
        self.status, self.headers, self.content, self._connection = head.code, head.headers, content, connection
        content.on_eof(connection.release)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._connection.release()

    @property
    def released(self) -> bool:
        return self._connection.protocol is None

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()


class _Route(aiohttp.ClientRequest):
    """Never sent: it tells the pool where to connect, and holds the Host and Proxy-Authorization headers."""

    @cached_property
    def connection_key(self) -> ConnectionKey:
        return super().connection_key


class Pool:
    def __init__(self, reuse: bool = True) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, force_close=not reuse)
        self._loop = asyncio.get_running_loop()
        self._route = lru_cache(maxsize=256)(self._new_route)
        # For WebSockets.
        self.session = aiohttp.ClientSession(connector=self._connector, cookie_jar=aiohttp.DummyCookieJar())

    async def connect(self, url: URL) -> Connection:
        try:
            return await self._connector.connect(self._route(url), [], _TIMEOUT)
        except (aiohttp.ClientError, TimeoutError) as failure:
            cause = failure.os_error if isinstance(failure, aiohttp.ClientConnectorError) else failure
            raise NotConnected(getattr(cause, "strerror", None) or type(cause).__name__) from None

    async def request(
        self,
        connection: Connection,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes,
        inflate: bool = False,
    ) -> Incoming:
        """Send, and wait for the answer's headers. `headers` gains those of this hop."""
        route, protocol = self._route(url), connection.protocol
        try:
            assert protocol is not None
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=inflate,
                max_line_size=MAX_HEADER,
                max_field_size=MAX_HEADER,
            )
            headers.update(route.headers)
            if body or method in ("POST", "PUT", "PATCH"):
                headers["Content-Length"] = str(len(body))
            target = url if route.proxy and url.scheme == "http" else url.raw_path_qs
            if protocol.transport is None or protocol.transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.transport.write(_serialize_headers(f"{method} {target} HTTP/1.1", headers) + body)
            while True:
                head, content = await protocol.read()
                if head.code >= 200 or head.code == 101:  # any other is an interim answer
                    return Incoming(head, content, connection)
        except HttpProcessingError as malformed:
            connection.close()
            raise NotHttp from malformed
        except BaseException:
            connection.close()
            raise

    async def close(self) -> None:
        await self.session.close()

    def _new_route(self, url: URL) -> _Route:
        unwanted = ("Accept", "Accept-Encoding", "User-Agent")
        return _Route("GET", url, skip_auto_headers=unwanted, proxy=egress_proxy(url.origin()), loop=self._loop)


@lru_cache(maxsize=256)
def egress_proxy(origin: URL) -> URL | None:
    """What HTTPS_PROXY, HTTP_PROXY and NO_PROXY say."""
    proxy = None if proxy_bypass(origin.host_port_subcomponent or "") else getproxies().get(origin.scheme)
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
