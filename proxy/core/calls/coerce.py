"""Values of the wrong type that have exactly one lossless reading under the schema."""

from decimal import Decimal
from typing import Any

from proxy.core.calls.schema import UNIONS, Node, Schema, takes_null
from proxy.core.calls.syntax import MAX_DEPTH, Reader, Unreadable, number

_TYPES = {str: "string", bool: "boolean", int: "integer", Decimal: "number", list: "array", dict: "object"}
_ANY = frozenset((*_TYPES.values(), "null"))
_FLAGS = {"true": True, "false": False}


def coerced(schema: Schema, value: dict[str, Any]) -> dict[str, Any]:
    return _object(schema, value, schema.branches([schema.root]), 0)


def types_of(schema: Schema, key: str) -> frozenset[str]:
    """The types that a top-level argument may have."""
    return _types(schema.branches(_properties(schema.branches([schema.root]), key)))


def _types(branches: list[Node]) -> frozenset[str]:
    found: set[str] = set()
    for node in branches:
        written = node.get("type")
        options = [node["const"]] if "const" in node else node.get("enum")
        if written:
            found.update(map(str, written if isinstance(written, list) else [written]))
        elif isinstance(options, list):
            found.update(_TYPES.get(type(option), "null") for option in options)
        elif not node.keys() & {"$ref", "allOf", *UNIONS}:
            return _ANY
        if takes_null(node):
            found.add("null")
    return frozenset(found | {"integer"} if "number" in found else found) or _ANY


def _properties(branches: list[Node], key: str) -> list[Any]:
    found = []
    for node in branches:
        properties = node.get("properties")
        if isinstance(properties, dict) and key in properties:
            found.append(properties[key])
        elif isinstance(node.get("additionalProperties"), dict):
            found.append(node["additionalProperties"])
    return found


def _object(schema: Schema, value: dict[str, Any], branches: list[Node], depth: int) -> dict[str, Any]:
    required = {key for node in branches if isinstance(node.get("required"), list) for key in node["required"]}
    mended = {}
    for key, inner in value.items():
        own = schema.branches(_properties(branches, key))
        types = _types(own)
        if inner is not None or key in required or "null" in types:
            mended[key] = _value(schema, inner, own, types, depth + 1)
    return mended


def _array(schema: Schema, value: list[Any], branches: list[Node], depth: int) -> list[Any]:
    def item(nodes: list[Any]) -> tuple[list[Node], frozenset[str]]:
        own = schema.branches(nodes)
        return own, _types(own)

    rest = item([node.get("items") for node in branches])
    prefixes = [node["prefixItems"] for node in branches if isinstance(node.get("prefixItems"), list)]
    leading = [item([one]) for one in prefixes[0]] if len(prefixes) == 1 else []
    return [
        _value(schema, inner, *(leading[at] if at < len(leading) else rest), depth + 1)
        for at, inner in enumerate(value)
    ]


def _value(schema: Schema, value: Any, branches: list[Node], types: frozenset[str], depth: int) -> Any:
    if types is _ANY or depth > MAX_DEPTH:
        return value
    if isinstance(value, str) and "string" not in types:
        value = _decoded(value, types)
    elif type(value) is int and "string" in types and "integer" not in types:
        return str(value)
    if isinstance(value, dict):
        return _object(schema, value, branches, depth)
    return _array(schema, value, branches, depth) if isinstance(value, list) else value


def _decoded(text: str, types: frozenset[str]) -> Any:
    word = text.strip()
    if "integer" in types and (found := number(word)) is not None:
        return found
    if "boolean" in types and word.lower() in _FLAGS:
        return _FLAGS[word.lower()]
    if "null" in types and word in ("null", "None"):
        return None
    if {"[": "array", "{": "object"}.get(word[:1]) in types:
        reader = Reader(word)
        try:
            value = reader.value()
        except Unreadable:
            return text
        return value if reader.at == len(word) else text
    return text
