"""Execution keys for `idempotency_arg`: a repeated call keeps its key until that call has clearly succeeded."""

import json
import uuid
from decimal import Decimal
from typing import Any, NamedTuple

from proxy.core import exact, ids
from proxy.core.model import ToolCall

_PLACEHOLDER = str(uuid.UUID(int=0, version=4))


class OpenKey(NamedTuple):
    key: str
    call_id: str


def placeholder(arguments: dict[str, Any], name: str | None) -> dict[str, Any]:
    """The arguments with a stand-in key, so that they can be validated before the real one is chosen."""
    return arguments | {name: _PLACEHOLDER} if name else arguments


def keyed(tool: str, arguments: dict[str, Any], name: str, keys: dict[str, OpenKey]) -> tuple[dict[str, Any], bool]:
    """The arguments with their key, and whether it is an earlier call's. A new key is added to `keys`."""
    same = _fingerprint(tool, arguments, name)
    reused = same in keys
    return arguments | {name: keys.setdefault(same, OpenKey(str(uuid.uuid4()), "")).key}, reused


def note_call(keys: dict[str, OpenKey], call: ToolCall, name: str) -> None:
    arguments = exact.as_object(call.arguments)
    if arguments and arguments.get(name) and isinstance(arguments[name], str):
        same = _fingerprint(call.name, arguments, name)
        keys.pop(same, None)  # so that the latest call comes last
        keys[same] = OpenKey(arguments[name], call.id)


def note_success(keys: dict[str, OpenKey], call_id: str) -> None:
    """Close the key of the latest call with this id; servers reuse ids from turn to turn."""
    same = next((same for same in reversed(keys) if keys[same].call_id == call_id), None)
    if same:
        del keys[same]


def _fingerprint(tool: str, arguments: dict[str, Any], name: str) -> str:
    others = {key: value for key, value in arguments.items() if key != name}
    return ids.digest(tool, json.dumps(_plain(others), sort_keys=True))


def _plain(value: Any) -> Any:
    """5 and 5.0 are one amount, and a null is a field left out."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if isinstance(value, Decimal) and abs(value.adjusted()) < 1000:
        return int(value) if value == value.to_integral_value() else {"": f"{value:f}".rstrip("0")}
    return str(value) if isinstance(value, Decimal) else value
