"""The connection to the provider. It adds nothing, follows nothing and remembers nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass
from weakref import WeakKeyDictionary

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.core.settings import Upstream as Settings
from proxy.errors import Refusal

MAX_HEADER = 65_536
CONNECT_TIMEOUT = 30
FAILURES = (aiohttp.ClientError, TimeoutError)
_PER_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"),
    *("transfer-encoding", "upgrade", "host", "content-length", "expect", "x-toolmend"),
}

Middleware = Callable[[aiohttp.ClientRequest, aiohttp.ClientHandlerType], Awaitable[aiohttp.ClientResponse]]


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers that belong to the message rather than to one connection."""
    dropped = _PER_HOP
    if "Connection" in headers:
        dropped = dropped | set(headers["Connection"].lower().replace(" ", "").split(","))
    return CIMultiDict([header for header in headers.items() if header[0].lower() not in dropped])


def new_session(reuse: bool = True, middlewares: tuple[Middleware, ...] = ()) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuse),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        auto_decompress=False,
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
        middlewares=middlewares,
    )


@lru_cache(maxsize=256)
def egress_proxy(base_url: str) -> str | None:
    """What HTTPS_PROXY and NO_PROXY say, looked up once; aiohttp would do it in a thread for each request."""
    url = URL(base_url)
    return None if proxy_bypass(url.host_port_subcomponent or "") else getproxies().get(url.scheme)


def joined(base_url: str, rest: str) -> URL:
    """`rest` is a raw path and query, to go after the base's own."""
    base, _, base_query = base_url.partition("?")
    path, _, query = rest.partition("?")
    query = "&".join(filter(None, (base_query, query)))
    return URL((base.rstrip("/") if path else base) + path + (f"?{query}" if query else ""), encoded=True)


@lru_cache(maxsize=64)
def target(base_url: str, raw_path: str) -> URL:
    if raw_path.startswith("/v1/"):
        return joined(base_url, raw_path.removeprefix("/v1"))
    # Azure's SDK puts /openai/ after its endpoint, which the upstream may be given with or without.
    return joined(base_url.rstrip("/").removesuffix("/v1").removesuffix("/openai"), raw_path)


class Upstream:
    """aiohttp's own limit on silence sets a timer for every chunk, so `sweep` watches open answers instead."""

    def __init__(self) -> None:
        self.session = new_session()
        self._open: WeakKeyDictionary[aiohttp.ClientResponse, tuple[int, float]] = WeakKeyDictionary()

    async def send(
        self, settings: Settings, method: str, path: str, headers: CIMultiDict[str], body: bytes, inflate: bool = False
    ) -> aiohttp.ClientResponse:
        try:
            async with asyncio.timeout(settings.timeout):
                answer = await self.session.request(
                    method,
                    target(settings.base_url, path),
                    headers=headers,
                    data=body or None,
                    allow_redirects=False,
                    auto_decompress=inflate,
                    proxy=egress_proxy(settings.base_url),
                )
        except FAILURES as failure:
            raise refusal(failure, settings) from None
        if not answer.content.is_eof():
            self._open[answer] = -1, 0.0
        return answer

    def sweep(self, now: float, settings: Settings) -> None:
        for answer, (size, since) in list(self._open.items()):
            if answer.closed:
                del self._open[answer]
            elif answer.content.total_bytes != size:
                self._open[answer] = answer.content.total_bytes, now
            elif now - since >= settings.timeout:
                answer.content.set_exception(TimeoutError())

    async def close(self) -> None:
        await self.session.close()


def refusal(failure: BaseException, settings: Settings) -> Refusal:
    host = URL(settings.base_url).host_port_subcomponent
    if not isinstance(failure, aiohttp.ClientError):
        return Refusal(504, "upstream_timeout", f"{host} was silent for {settings.timeout:g}s (upstream.timeout)")
    if isinstance(failure, aiohttp.ClientConnectorError):
        return Refusal(502, "upstream_unreachable", f"cannot reach the upstream: {failure}")
    return Refusal(502, "upstream_failed", f"the connection to {host} failed: {type(failure).__name__}")
