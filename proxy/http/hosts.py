"""Telling a request that a foreign web page made, by DNS rebinding, from a local client's."""

import contextlib
from functools import lru_cache
from ipaddress import ip_address

from aiohttp import web
from yarl import URL


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


@lru_cache(maxsize=64)
def _is_local_name(authority: str) -> bool:
    """A name that no stranger's DNS can answer for: an address, one word, or under a private suffix."""
    try:
        host = (URL(f"//{authority}").host or "").rstrip(".")
    except ValueError:
        return False
    with contextlib.suppress(ValueError):
        return bool(ip_address(host))
    return bool(host) and ("." not in host or host.endswith((".localhost", ".internal", ".svc", ".cluster.local")))


def has_foreign_host(request: web.BaseRequest) -> bool:
    """Beyond loopback a service may go by any name, so there only a browser's requests are held to this."""
    if _is_local_name(request.headers.get("Host", "localhost")):
        return False
    address = request.get_extra_info("sockname")
    return "Origin" in request.headers or bool(address and is_loopback(address[0]))
