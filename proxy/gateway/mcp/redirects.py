"""A server's redirects. A client that got one would leave the gateway, so each is followed here or refused."""

from collections.abc import Callable

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.http.client import HttpClient, Incoming

MAX_REDIRECTS = 3
_SAME_REQUEST = (307, 308)
_AFTER_RUNNING = (302, 303)  # these may point to the result of a POST that ran
_REDIRECTS = (301, *_AFTER_RUNNING, *_SAME_REQUEST)


class RedirectRefused(aiohttp.ClientError):
    """Its text leaves the location out, since that may hold a secret."""

    def __init__(self, status: int) -> None:
        super().__init__(f"answered with a redirect ({status}) that toolmend does not follow; correct the server's url")
        self.may_have_run = status in _AFTER_RUNNING


async def request_following(
    client: HttpClient,
    method: str,
    url: URL,
    headers: CIMultiDict[str],
    body: bytes,
    on_sending: Callable[[], None] | None = None,
) -> Incoming:
    """Send the request, and send it again wherever a 307 or 308 points on the same scheme, host and port."""
    for _ in range(1 + MAX_REDIRECTS):
        incoming = await client.request(method, url, headers, body, on_sending=on_sending)
        if incoming.status not in _REDIRECTS:
            return incoming
        incoming.release()
        target = _on_same_origin(url, incoming.headers.get("Location", ""))
        if incoming.status not in _SAME_REQUEST or target is None:
            break
        url = target
    raise RedirectRefused(incoming.status)


def _on_same_origin(url: URL, location: str) -> URL | None:
    try:
        target = url.join(URL(location))
        if not location or (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
            return None
    except ValueError:
        return None
    path, query = target.raw_path, target.raw_query_string
    return URL.build(scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True)
