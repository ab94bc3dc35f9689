"""An HTTP client for a proxy: a request goes out once, as it is, and its answer comes back as it is.

Left alone, a ClientSession adds cookies and headers, follows redirects, and silently sends a GET, PUT or
DELETE again when its connection drops. All of that is turned off here.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, Self
from urllib.request import getproxies, proxy_bypass
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

MAX_HEADER = 65_536
AUTOMATIC_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_AUTOMATIC_NAMES = frozenset(map(str.lower, AUTOMATIC_HEADERS))
_DROPPED = (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError)
_WHILE_CONNECTING = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_reused = ContextVar("reused", default=False)  # whether this task's latest connection had served before


class NotConnected(aiohttp.ClientError):
    """Nothing was sent."""


class ConnectionLost(aiohttp.ClientError):
    """The connection ended before the answer's headers came."""


class StaleConnection(ConnectionLost):
    """It had served before and now gave no answer at all, as when the server closes it for being idle."""


class NotHttp(aiohttp.ClientError):
    """The answer can't be parsed."""


class Incoming:
    """An answer whose headers have come. Releasing it closes the connection unless all of it has arrived."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status, self.headers, self.content = response.status, response.headers, response.content
        self._response = response

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        if not self._response.closed:
            self._response.release()

    @property
    def released(self) -> bool:
        return self._response.closed

    @property
    def content_type(self) -> str:
        """aiohttp's own goes through the email parser."""
        return self.headers.get(aiohttp.hdrs.CONTENT_TYPE, "").partition(";")[0].strip().lower()


class _Connector(aiohttp.TCPConnector):
    """It notes reuse. A TraceConfig could too, at several times the cost."""

    def __init__(self, reuse_within: float) -> None:
        super().__init__(limit=0, force_close=not reuse_within, keepalive_timeout=reuse_within or None)
        self._served: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        _reused.set(reused := connection.protocol in self._served)
        if not reused:
            self._served.add(connection.protocol)
        return connection


class HttpClient:
    def __init__(self, reuse_within: float = 15, reports_sending: bool = False) -> None:
        """A connection is used again if it has been idle for at most `reuse_within` seconds, and with 0 never.

        `reports_sending` makes `request` call its `on_sending`, at some cost to every request.
        """
        trace = aiohttp.TraceConfig()
        trace.on_request_headers_sent.append(_report_sending)
        self.session = aiohttp.ClientSession(
            connector=_Connector(reuse_within),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
            trace_configs=[trace] if reports_sending else None,
        )

    async def request(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes,
        inflate: bool = False,
        on_sending: Callable[[], None] | None = None,
    ) -> Incoming:
        """Send, and wait for the answer's headers. `on_sending` is called once connected, before the first byte."""
        # The usual request needs neither precaution, and together they cost a twentieth of it.
        names = set(map(str.lower, headers))
        usual = method == "POST" and len(names) == len(headers) and names >= _AUTOMATIC_NAMES
        try:
            response = await self.session.request(
                method,
                url,
                data=body or None,
                headers=headers if usual else None,
                skip_auto_headers=None if usual else AUTOMATIC_HEADERS,
                middlewares=None if usual else (partial(_send_once, headers),),
                allow_redirects=False,
                auto_decompress=inflate,
                proxy=egress_proxy(url),
                trace_request_ctx=on_sending,
            )
        except _WHILE_CONNECTING as failure:
            cause = failure.os_error if isinstance(failure, aiohttp.ClientConnectorError) else failure
            raise NotConnected(getattr(cause, "strerror", None) or type(cause).__name__) from None
        except _DROPPED as failure:
            raise _lost(failure) from failure
        except aiohttp.ClientResponseError as failure:
            raise NotHttp from failure
        return Incoming(response)

    async def close(self) -> None:
        await self.session.close()


async def _send_once(
    headers: CIMultiDict[str], request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    # Given to the session, a header that is repeated in another case would be lost.
    of_this_hop = request.headers.copy()
    request.headers.extend(headers)
    request.headers.update(of_this_hop)
    if not request.body and request.method not in ("POST", "PUT", "PATCH"):
        request.headers.popall("Content-Length", None)
    try:
        return await send(request)
    except _WHILE_CONNECTING:
        raise
    except _DROPPED as failure:
        raise _lost(failure) from failure  # or else the session would send the request again


def _lost(failure: aiohttp.ClientError) -> ConnectionLost:
    # In place of a text, aiohttp gives the part of the answer's head that had come.
    began = isinstance(failure, aiohttp.ServerDisconnectedError) and not isinstance(failure.message, str)
    return StaleConnection() if _reused.get() and not began else ConnectionLost()


async def _report_sending(_session: aiohttp.ClientSession, context: SimpleNamespace, _sent: object) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx()


@lru_cache(maxsize=256)
def egress_proxy(url: URL) -> URL | None:
    """What the environment's proxy variables say. A session's `trust_env` asks in a thread for each request."""
    return _egress_proxy_of(url.origin())


@lru_cache(maxsize=256)
def _egress_proxy_of(origin: URL) -> URL | None:
    named = {} if proxy_bypass(origin.host_port_subcomponent or "") else getproxies()
    for_all = named.get("all", "")
    proxy = named.get(origin.scheme) or ("" if for_all.startswith("socks") else for_all)  # aiohttp has no SOCKS
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
