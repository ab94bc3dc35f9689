"""The connection to the provider. It adds nothing, follows nothing and remembers nothing."""

from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from multidict import CIMultiDict, istr
from yarl import URL

from proxy.core.settings import Upstream as UpstreamSettings
from proxy.errors import Refusal

MAX_HEADER = 65_536
CONNECT_TIMEOUT = 30
FAILURES = (aiohttp.ClientError, TimeoutError)
_PER_HOP = tuple(
    map(
        istr,
        (
            *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "TE"),
            *("Trailer", "Transfer-Encoding", "Upgrade", "Host", "Content-Length", "Expect", "X-Toolmend"),
        ),
    )
)

Middleware = Callable[[aiohttp.ClientRequest, aiohttp.ClientHandlerType], Awaitable[aiohttp.ClientResponse]]


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers that belong to the message rather than to one connection."""
    copy = CIMultiDict(headers)
    for name in copy.get("Connection", "").split(","):
        copy.popall(name.strip(), None)
    for name in _PER_HOP:
        if name in copy:
            del copy[name]
    return copy


def new_session(reuse: bool = True, middlewares: tuple[Middleware, ...] = ()) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuse),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        auto_decompress=False,
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
        timeout=aiohttp.ClientTimeout(),
        middlewares=middlewares,
    )


@lru_cache(maxsize=256)
def egress_proxy(base_url: str) -> str | None:
    """What HTTPS_PROXY and NO_PROXY say, looked up once; aiohttp would do it in a thread for each request."""
    url = URL(base_url)
    return None if proxy_bypass(url.host_port_subcomponent or "") else getproxies().get(url.scheme)


@lru_cache(maxsize=256)
def joined(base_url: str, rest: str) -> URL:
    """`rest` is a raw path and query, to go after the base's own."""
    base, _, base_query = base_url.partition("?")
    path, _, query = rest.partition("?")
    query = "&".join(filter(None, (base_query, query)))
    return URL((base.rstrip("/") if path else base) + path + (f"?{query}" if query else ""), encoded=True)


def target(settings: UpstreamSettings, raw_path: str) -> URL:
    if raw_path.startswith("/v1/"):
        return joined(settings.base_url, raw_path.removeprefix("/v1"))
    # Azure's SDK puts /openai/ after its endpoint, which the upstream may be given with or without.
    return joined(settings.base_url.rstrip("/").removesuffix("/v1").removesuffix("/openai"), raw_path)


@lru_cache(maxsize=4)
def _timeout(silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=min(silence, CONNECT_TIMEOUT), sock_read=silence)


async def send(
    session: aiohttp.ClientSession,
    settings: UpstreamSettings,
    method: str,
    raw_path: str,
    headers: CIMultiDict[str],
    body: bytes,
    decompress: bool = False,
) -> aiohttp.ClientResponse:
    try:
        return await session.request(
            method,
            target(settings, raw_path),
            headers=headers,
            data=body or None,
            allow_redirects=False,
            auto_decompress=decompress,
            timeout=_timeout(settings.timeout),
            proxy=egress_proxy(settings.base_url),
        )
    except FAILURES as failure:
        raise refusal(failure, settings) from None


def refusal(failure: BaseException, settings: UpstreamSettings) -> Refusal:
    host = URL(settings.base_url).host_port_subcomponent
    if isinstance(failure, aiohttp.SocketTimeoutError):
        return Refusal(504, "upstream_timeout", f"{host} was silent for {settings.timeout:g}s (upstream.timeout)")
    if isinstance(failure, aiohttp.ClientConnectorError):
        return Refusal(502, "upstream_unreachable", f"cannot reach the upstream: {failure}")
    return Refusal(502, "upstream_failed", f"the connection to {host} failed: {type(failure).__name__}")
