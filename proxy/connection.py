"""One HTTP round trip on aiohttp's pool, writer and parser.

A ClientSession would add cookies, redirects, automatic headers and silent retries. A proxy wants none of
them, and turned off they still cost a fifth of a request. These parts of aiohttp may change between its
minor versions, so pyproject.toml pins one.
"""

import asyncio
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.helpers import TimerNoop
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

MAX_HEADER = 65_536
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30)
_NO_TIMER = TimerNoop()


class NotConnected(aiohttp.ClientError):
    """Nothing was sent."""


class Pool:
    def __init__(self, reuse: bool = True) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, force_close=not reuse)
        self._loop = asyncio.get_running_loop()
        self._route = lru_cache(maxsize=256)(self._new_route)
        # For WebSockets, and because a response must name one.
        self.session = aiohttp.ClientSession(connector=self._connector, cookie_jar=aiohttp.DummyCookieJar())

    async def connect(self, url: URL) -> aiohttp.connector.Connection:
        try:
            return await self._connector.connect(self._route(url), [], _TIMEOUT)
        except (aiohttp.ClientError, TimeoutError) as failure:
            cause = failure.os_error if isinstance(failure, aiohttp.ClientConnectorError) else failure
            raise NotConnected(getattr(cause, "strerror", None) or type(cause).__name__) from None

    async def request(
        self,
        connection: aiohttp.connector.Connection,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes,
        inflate: bool = False,
    ) -> aiohttp.ClientResponse:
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
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {target} HTTP/1.1", headers)
            await writer.write(body, drain=False)
            writer.set_eof()
            answer = aiohttp.ClientResponse(
                method,
                url,
                writer=None,
                continue100=None,
                timer=_NO_TIMER,
                request_info=route.request_info,
                traces=[],
                loop=self._loop,
                session=self.session,
                stream_writer=writer,
            )
            return await answer.start(connection)
        except BaseException:
            connection.close()
            raise

    async def close(self) -> None:
        await self.session.close()

    def _new_route(self, url: URL) -> aiohttp.ClientRequest:
        """Never sent: it tells the pool where to connect, and holds the Host and Proxy-Authorization headers."""
        unwanted = ("Accept", "Accept-Encoding", "User-Agent")
        return aiohttp.ClientRequest(
            "GET", url, skip_auto_headers=unwanted, proxy=egress_proxy(url.origin()), loop=self._loop
        )


@lru_cache(maxsize=256)
def egress_proxy(origin: URL) -> URL | None:
    """What HTTPS_PROXY, HTTP_PROXY and NO_PROXY say."""
    proxy = None if proxy_bypass(origin.host_port_subcomponent or "") else getproxies().get(origin.scheme)
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
