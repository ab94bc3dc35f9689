"""Giving a gateway's call its key under `once`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from proxy.core import ids
from proxy.core.calls.sameness import canonical
from proxy.core.writes import once_keys
from proxy.core.writes.ledger import kept_values
from proxy.core.writes.refusals import correctable
from proxy.gateway.call import Declined, GatewayCall, OnceKey


def under_once(
    call: GatewayCall, arguments: Mapping[str, Any], scope: str, payload: str, rest: str = ""
) -> GatewayCall:
    """`scope` is the caller's. `payload` is a digest of the whole call, and `rest` is what it has beside arguments."""
    rule = call.rules.once
    assert rule
    if missing := once_keys.lacking(rule, arguments):
        why = f"{call.tool} runs once for each {missing[0]}, and this call has none; nothing was sent"
        return replace(call, refusal=Declined("no_once_key", why))
    tenant = once_keys.tenant_of(scope, call.policy)
    key = ids.digest(once_keys.key_of(rule, arguments, tenant), "" if rule.by else rest)
    former = once_keys.former_key_of(rule, arguments if rule.by else {"": payload}, tenant)
    once = OnceKey(correctable(arguments), kept_values(rule.by, arguments), former, payload)
    # Another spelling of the key is still the same call, and gets the stored answer.
    others = {name: value for name, value in arguments.items() if name not in rule.by} if rule.by else {}
    return replace(call, key=key, payload=ids.digest(rest, canonical(others)), once=once)
