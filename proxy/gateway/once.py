"""At a gateway, the values that `once` goes by are the call's idempotency key."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from proxy.core.resilience import once
from proxy.gateway.call import Declined, GatewayCall


def under_once(call: GatewayCall, arguments: Mapping[str, Any], scope: str, payload: str) -> GatewayCall:
    """`scope` is the caller's. `payload` is a digest of the whole call, and its key if the rule names no argument."""
    rule = call.rules.once
    assert rule
    if missing := once.lacking(rule, arguments):
        why = f"{call.tool} runs once for each {missing[0]}, and this call has none; nothing was sent"
        return replace(call, refusal=Declined("no_once_key", why))
    key = once.key_of(rule, arguments if rule.by else {"": payload}, once.tenant_of(scope, call.policy))
    return replace(call, key=key, payload=payload, correctable=once.correctable(arguments))
