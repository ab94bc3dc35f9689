"""Telling a request that a foreign web page made, directly or by DNS rebinding, from a local client's."""

import contextlib
from functools import lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING

from yarl import URL

if TYPE_CHECKING:  # `toolmend run` starts sooner without it
    from aiohttp import web


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def host_of(url: str) -> str:
    try:
        return (URL(url).host or "").rstrip(".")
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def is_local_name(authority: str) -> bool:
    """A name that no stranger's DNS can answer for: an address, one word, or under a private suffix."""
    host = host_of(f"//{authority}")
    with contextlib.suppress(ValueError):
        return bool(ip_address(host))
    return bool(host) and (
        "." not in host or host.endswith((".localhost", ".localdomain", ".local", ".internal", ".svc"))
    )


def to_connect_to(address: str) -> str:
    """For an address that a server listens on. A wildcard is reached by the loopback address of its own family."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)


def has_foreign_host(request: "web.BaseRequest") -> bool:
    """Beyond loopback a service may go by any name, so there only a browser's requests are held to this."""
    if is_local_name(request.headers.get("Host", "localhost")):
        return False
    return "Origin" in request.headers or came_by_loopback(request)


def came_by_loopback(request: "web.BaseRequest") -> bool:
    address = request.get_extra_info("sockname")
    return bool(address and is_loopback(address[0]))


def sent_to_loopback(request: "web.BaseRequest") -> bool:
    """Also where that port is forwarded to a container's own address."""
    return came_by_loopback(request) or is_loopback(host_of(f"//{request.headers.get('Host', '')}"))


def is_foreign_origin(origin: str) -> bool:
    """Any page can make its origin `null`. Desktop apps and extensions have schemes of their own, which no page has."""
    origin = origin.lower()
    return origin == "null" or (origin.startswith(("http:", "https:")) and not is_loopback(host_of(origin)))
