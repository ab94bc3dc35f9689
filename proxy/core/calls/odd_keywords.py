"""A schema that doesn't compile, without the keywords that are to blame. Losing one never makes it refuse more."""

from collections.abc import Callable
from typing import Any

from proxy.core.calls.shape import MAPS, NESTED, TYPE_NAMES, Node, listed, resolved

# These refuse a value because another schema accepts it, and that one may now accept more.
_CONTRARY = ("not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems")
_LEANS_ON = {"additionalProperties": ("properties", "patternProperties"), "items": ("prefixItems",)}
_NEVER_ODD = ("description", "title", "default")


def without_odd_keywords(root: Node, compiles: Callable[[Node], bool], node: Node) -> Node:
    """One node of `root`, whose inner schemas have been through this already."""
    kept: Node = {}
    for key, inner in node.items():
        if key == "type":
            names = [TYPE_NAMES.get(str(name).lower()) for name in listed(inner)]
            if inner and all(names):
                kept[key] = list(dict.fromkeys(names))
        elif key == "$ref":
            if isinstance(inner, str) and isinstance(resolved(root, inner), dict | bool):
                kept[key] = inner
        elif key in _NEVER_ODD:
            kept[key] = inner if key == "default" else str(inner)
        elif key not in _CONTRARY:
            if key in MAPS and isinstance(inner, dict):
                inner = {name: one if isinstance(one, dict | bool) else {} for name, one in inner.items()}
            if compiles({key: _hollow(key, inner)}):
                kept[key] = inner
    if "oneOf" in kept:
        kept.setdefault("anyOf", kept.pop("oneOf"))
    lost = node.keys() - kept.keys()
    return {key: inner for key, inner in kept.items() if lost.isdisjoint(_LEANS_ON.get(key, ()))}


def _hollow(key: str, inner: Any) -> Any:
    """With its schemas emptied, so that each keyword is compiled only once."""
    if key in MAPS and isinstance(inner, dict):
        return {name: {} for name in inner}
    if key in NESTED and isinstance(inner, list):
        return [{} if isinstance(one, dict) else one for one in inner]
    return {} if key in NESTED and isinstance(inner, dict) else inner
