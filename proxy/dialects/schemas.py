"""Changes to a tool's schema that some providers insist on."""

from typing import Any

_DATA = ("default", "const", "enum", "examples")


def with_array_items(node: Any, is_map: bool = False) -> Any:
    """Each array schema with `items`, which allows anything where it was missing."""
    if isinstance(node, list):
        return list(map(with_array_items, node))
    if not isinstance(node, dict):
        return node
    copy = {
        key: inner if key in _DATA and not is_map else with_array_items(inner, key == "properties" and not is_map)
        for key, inner in node.items()
    }
    kind = node.get("type")
    is_array = not is_map and (kind == "array" or (isinstance(kind, list) and "array" in kind))
    return copy | {"items": {}} if is_array and "items" not in node else copy
