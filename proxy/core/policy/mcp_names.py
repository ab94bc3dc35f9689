"""The names of an MCP tool: the gateway's, and those that clients give it in model traffic."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

_PREFIX = "mcp:"
_UNSAFE = re.compile(r"[^A-Za-z0-9]")
_JOINT = re.compile(r"_(?:(?:mcp|server)_)?")


def gateway_name(server: str, tool: str = "") -> str:
    """For policy keys, breakers, records and metrics. With no tool it stands for the whole server."""
    return f"{_PREFIX}{server}/{tool}"


def is_qualified(key: str) -> bool:
    """Whether a key under `tools` says which servers it is for."""
    return key.startswith(_PREFIX)


def is_for(key: str, server: str) -> bool:
    """Whether a qualified key, which may be a glob, names this server."""
    return fnmatchcase(f"{_PREFIX}{server}", key.partition("/")[0])


def tool_part(key: str) -> str:
    return key.partition("/")[2] if is_qualified(key) else key


def split(name: str) -> tuple[str, str] | None:
    server, slash, tool = name[len(_PREFIX) :].partition("/")
    return (server, tool) if slash and name.startswith(_PREFIX) else None


def keys_for(name: str, labels: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """By server, the qualified key of a name whose prefix holds one of that server's labels."""
    return {server: gateway_name(server, own) for server in labels if (own := unprefixed(name, labels[server]))}


def cleaned(name: str) -> str:
    """Clients replace what a provider would refuse in a name, each in its own way."""
    return _UNSAFE.sub("_", name)


def unprefixed(name: str, labels: Iterable[str]) -> str | None:
    """What follows a prefix that holds one of a server's labels, as in mcp__shop__lookup or shop_lookup."""
    clean = cleaned(name).lower()
    for label in labels:
        if found := re.search(rf"(?:^|_){cleaned(label).lower()}(?=_)", clean):
            if (at := clean.find("__", found.end())) >= 0:
                return name[at + 2 :]
            if joint := _JOINT.match(clean, found.end()):
                return name[joint.end() :]
    return None
