"""A schema may give a default that its own rules forbid. A value that equals it is what the tool would use anyway."""

from typing import Any

from proxy.core import exact_json
from proxy.core.calls.shape import Shape
from proxy.core.calls.syntax import MAX_DEPTH


def without_defaults(value: Any, shape: Shape, depth: int = 0) -> Any:
    """The part of a value that is left to validate."""
    if depth > MAX_DEPTH or not shape.has_members:
        return value
    if isinstance(value, list):
        return [without_defaults(inner, shape.item(at), depth + 1) for at, inner in enumerate(value)]
    if not isinstance(value, dict):
        return value
    return {
        key: without_defaults(inner, shape.member(key), depth + 1)
        for key, inner in value.items()
        if not (key in shape.declared and _is_default(inner, shape.member(key)))
    }


def _is_default(value: Any, shape: Shape) -> bool:
    """The texts are compared, since Python would take true for 1."""
    return any(exact_json.dumps(value) == exact_json.dumps(default) for default in shape.defaults)
