"""The connection to the provider. It adds nothing, follows nothing and remembers nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any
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
    copy = CIMultiDict(headers)
    named = copy["Connection"].replace(" ", "").split(",") if "Connection" in copy else ()
    for name in (*_PER_HOP.intersection(map(str.lower, copy)), *named):
        copy.popall(name, None)
    return copy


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
    """A timer for each request and chunk is a large part of a relay's cost, so `sweep` watches for silence."""

    def __init__(self) -> None:
        self.session = new_session()
        self._unanswered: dict[Any, float] = {}  # since when each task has waited for headers
        self._open: WeakKeyDictionary[aiohttp.ClientResponse, tuple[int, float]] = WeakKeyDictionary()

    async def send(
        self, settings: Settings, method: str, path: str, headers: CIMultiDict[str], body: bytes, inflate: bool = False
    ) -> aiohttp.ClientResponse:
        url, proxy = target(settings.base_url, path), egress_proxy(settings.base_url)
        task: Any = asyncio.current_task()
        self._unanswered[task] = time.monotonic()
        try:
            answer = await self.session.request(
                method, url, headers=headers, data=body or None, allow_redirects=False, auto_decompress=inflate, proxy=proxy
            )
        except FAILURES as failure:
            raise refusal(failure, settings) from None
        except asyncio.CancelledError:
            if task in self._unanswered or task.uncancel():
                raise
            raise refusal(TimeoutError(), settings) from None
        finally:
            self._unanswered.pop(task, None)
        if not answer.content.is_eof():
            self._open[answer] = -1, 0.0
        return answer

    def sweep(self, now: float, settings: Settings) -> None:
        for task in [task for task, since in self._unanswered.items() if now - since >= settings.timeout]:
            del self._unanswered[task]
            task.cancel()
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
