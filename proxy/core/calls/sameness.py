"""The one definition of "the same call": the same tool and values, however they are spelt and whatever its key."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.policy.settings import Policy
from proxy.core.values import ToolCall

Meaning = tuple[str, str]


def canonical(arguments: dict[str, Any]) -> str:
    """The same text for arguments that mean the same. Stored digests depend on it, so its form must not change."""
    return json.dumps(_plain(arguments), sort_keys=True)


def equal(one: Any, other: Any) -> bool:
    """Whether one value may be dropped for the other. That is stricter: a null is not a field left out."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(equal(inner, other[key]) for key, inner in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(equal, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def meaning(call: ToolCall, policy: Policy) -> Meaning:
    arguments = exact_json.as_object(call.arguments)
    if arguments is None:
        return call.name, call.arguments
    arguments.pop(policy.rules(call.name).idempotency_arg or "", None)
    return call.name, canonical(arguments)


def meanings(calls: Iterable[ToolCall], policy: Policy) -> list[Meaning]:
    return [meaning(call, policy) for call in calls]


def call_digest(call: ToolCall, policy: Policy) -> str:
    """The same for equal calls of one tool. It is empty if the arguments are not known."""
    if not call.arguments:
        return call.digest
    return ids.digest(meaning(call, policy)[1])


def _plain(value: Any) -> Any:
    """5 and 5.0 are one amount, and a null is a field left out."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if isinstance(value, Decimal) and abs(value.adjusted()) < 1000:
        return int(value) if value == value.to_integral_value() else {"": f"{value:f}".rstrip("0")}
    return str(value) if isinstance(value, Decimal) else value
