"""Who may come in: no foreign web page on loopback, and with TOOLMEND_TOKEN set only those who have it."""

import base64
import hashlib
import hmac
from collections.abc import Collection, Iterator

from aiohttp import hdrs, web

from proxy.core.errors import ProxyError
from proxy.http import hosts
from proxy.server.options import TOKEN_HEADER

_PROBES = ("/healthz", "/readyz")
_ADVICE = "if it is yours, name it in --allow-hosts"


class Door:
    def __init__(self, token: str, address: str, allowed_hosts: Collection[str]) -> None:
        self._digest = _digest(_as_sent(token)) if token else None
        self.wants_token = bool(token)
        self._on_loopback, self._allowed = hosts.is_loopback(address), allowed_hosts

    def check_data(self, request: web.BaseRequest) -> None:
        self._check_page(request)
        # A page's image or link makes a GET with no Origin, and through the gateway that would run a tool.
        # A page's script always sends one, so `cors` without it is a desktop app.
        headers = request.headers
        unnamed = headers.get("Sec-Fetch-Site") == "cross-site" and "Origin" not in headers
        if (
            unnamed
            and headers.get("Sec-Fetch-Mode") != "cors"
            and hosts.sent_to_loopback(request)
            and "*" not in self._allowed
        ):
            raise ProxyError(403, "foreign_origin", "a web page of another site made this request")
        if self._digest and not self._matches(_as_sent(request.headers.get(TOKEN_HEADER, ""))):
            raise ProxyError(401, "token_required", f"send the value of TOOLMEND_TOKEN in the header {TOKEN_HEADER}")

    def check_ops(self, request: web.BaseRequest) -> None:
        if request.path in _PROBES:
            return
        self._check_page(request)
        if self._digest and not any(map(self._matches, _offered_to_ops(request))):
            why = f"send the value of TOOLMEND_TOKEN in {TOKEN_HEADER}, as a bearer token, or as any user's password"
            raise ProxyError(401, "token_required", why, {"WWW-Authenticate": 'Basic realm="toolmend"'})

    def _check_page(self, request: web.BaseRequest) -> None:
        host, origin = request.headers.get(hdrs.HOST, "localhost"), request.headers.get(hdrs.ORIGIN)
        if self._on_loopback and not hosts.is_local_name(host) and not self._allows(f"//{host}"):
            raise ProxyError(421, "foreign_host", f"the Host header names no local address; {_ADVICE}")
        if origin and hosts.is_foreign_origin(origin) and hosts.sent_to_loopback(request) and not self._allows(origin):
            raise ProxyError(403, "foreign_origin", f"the Origin header names another site's web page; {_ADVICE}")

    def _allows(self, url: str) -> bool:
        return "*" in self._allowed or hosts.host_of(url) in self._allowed

    def _matches(self, offered: bytes) -> bool:
        return hmac.compare_digest(_digest(offered), self._digest or b"")


def _offered_to_ops(request: web.BaseRequest) -> Iterator[bytes]:
    yield _as_sent(request.headers.get(TOKEN_HEADER, ""))
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield _as_sent(value)
    elif scheme.lower() == "basic":
        try:
            yield base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return


def _as_sent(text: str) -> bytes:
    return text.strip().encode("utf-8", "surrogateescape")


def _digest(secret: bytes) -> bytes:
    """Digests are compared, so that the time doesn't tell the token's length either."""
    return hashlib.sha256(secret).digest()
