"""Which calls are one write under `once`. In doubt two values are one key, since a second payment costs the most.

Stored locks are found by these digests, so their form must not change.
"""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from proxy.core import ids
from proxy.core.calls.sameness import canonical
from proxy.core.policy import mcp_names
from proxy.core.policy.settings import Once, Policy

_NUMBER = re.compile(
    r"[+-]?(?:[0-9]{1,100}(?:[,_][0-9]{3}){0,30}(?:\.[0-9]{0,100})?|\.[0-9]{1,100})(?:e[+-]?[0-9]{1,2})?"
)
_LEADING_ZEROS = re.compile(r"0(?<![0-9.,]0)0*(?=[0-9])")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_DASHES = re.compile("[\u2010-\u2015\u2212]")
_FRACTION = re.compile(r"-?(?:0|[1-9][0-9]{0,99})\.[0-9]{1,100}")


def tenant_of(scope: str, policy: Policy) -> str:
    """From the digest of a caller's scope. API keys never keep writes apart, since a retry may use another."""
    return scope if policy.scope.startswith("header:") else ""


def lacking(once: Once, arguments: Mapping[str, Any]) -> list[str]:
    return [name for name in once.by if arguments.get(name) in (None, "")]


def key_of(once: Once, arguments: Mapping[str, Any], tenant: str) -> str:
    return ids.digest("once 2", tenant, canonical(_folded(as_text(_chosen(once, arguments)))))


def former_key_of(once: Once, arguments: Mapping[str, Any], tenant: str) -> str:
    """The key under which a lock of version 1 is stored."""
    return ids.digest("once", tenant, canonical(as_text(_chosen(once, arguments), reads_fractions=True)))


def folded(text: str) -> str:
    """One spelling for all the ways in which a model or a person may write a value."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold())
        text = _DASHES.sub("-", text)
    text = " ".join(text.lower().split()).strip("# ")
    if _NUMBER.fullmatch(text):
        return str(as_text(Decimal(text.replace(",", ""))))
    return _LEADING_ZEROS.sub("", text)


def own_name(tool: str, policy: Policy) -> str:
    """A tool's name without the prefix that an MCP client or the gateway gives it."""
    if parts := mcp_names.split(tool):
        tool = parts[1]
    labels = (label for of_server in policy.mcp_labels.values() for label in of_server)
    own = tool.rpartition("__")[2] if tool.startswith("mcp__") else mcp_names.unprefixed(tool, labels)
    return (own or tool).replace("-", "_").replace(".", "_").lower()


def as_text(value: Any, reads_fractions: bool = False) -> Any:
    """An id is the same whether it is written as a number or as a string, which is all that a form can hold."""
    if isinstance(value, dict):
        return {key: as_text(inner, reads_fractions) for key, inner in value.items()}
    if isinstance(value, list):
        return [as_text(inner, reads_fractions) for inner in value]
    if reads_fractions and isinstance(value, str) and _FRACTION.fullmatch(value):
        value = Decimal(value)
    if isinstance(value, Decimal) and abs(value.adjusted()) < 1000:
        return str(int(value)) if value == value.to_integral_value() else f"{value:f}".rstrip("0")
    return str(value) if type(value) is int else value


def _chosen(once: Once, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in once.by} if once.by else dict(arguments)


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _folded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_folded(inner) for inner in value]
    return value if value is None else folded(str(value))
