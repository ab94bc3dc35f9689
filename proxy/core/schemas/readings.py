"""How clients read a schema that they can't take as it is written: its patterns, odd keywords and defaults."""

import re
from collections.abc import Callable
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.syntax import MAX_DEPTH
from proxy.core.schemas.shape import MAPS, NESTED, TYPE_NAMES, Node, Shape, listed, resolved

_MAX_REPEATS = 100  # the engine copies a class for each repeat, and that of all letters is large
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])*\]?", re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_ASCII_WORD = "[0-9A-Za-z_]"
_ASCII_EDGES = {
    r"\b": f"(?:(?<={_ASCII_WORD})(?!{_ASCII_WORD})|(?<!{_ASCII_WORD})(?={_ASCII_WORD}))",
    r"\B": f"(?:(?<={_ASCII_WORD})(?={_ASCII_WORD})|(?<!{_ASCII_WORD})(?!{_ASCII_WORD}))",
}
_ANY_SCRIPT = {r"\w": r"\p{Word}", r"\W": r"\P{Word}", r"\d": r"\p{Nd}", r"\D": r"\P{Nd}"}
_ROUGH_WORD = "\u00aa-\U0010ffff0-9A-Z_a-z"
# These refuse a value because another schema accepts it, and that one may now accept more.
_CONTRARY = ("not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems")
_LEANS_ON = {"additionalProperties": ("properties", "patternProperties"), "items": ("prefixItems",)}
_NEVER_ODD = ("description", "title", "default")


def in_ascii(pattern: str) -> str:
    """As JavaScript and Go read it. The validator's own classes are ASCII, but its word boundaries are not."""
    return _TOKEN.sub(lambda token: _ASCII_EDGES.get(token[0], token[0]), pattern)


def in_any_script(pattern: str) -> str:
    """As Python, Rust and .NET read it."""
    repeats = sum(map(int, re.findall(r"(\d{1,6}),?\}", pattern)))
    inside = outside = _ANY_SCRIPT
    if repeats > _MAX_REPEATS:
        inside, outside = inside | {r"\w": _ROUGH_WORD}, outside | {r"\w": f"[{_ROUGH_WORD}]"}
    return _TOKEN.sub(lambda token: _replaced(token[0], inside if token[0][0] == "[" else outside), pattern)


def _replaced(text: str, classes: dict[str, str]) -> str:
    return _ESCAPE.sub(lambda escape: classes.get(escape[0], escape[0]), text)


def without_odd_keywords(root: Node, compiles: Callable[[Node], bool], node: Node) -> Node:
    """One node of a schema that doesn't compile, without the keywords that are to blame.

    Its inner schemas have been through this already. Losing a keyword never makes it refuse more.
    """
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


def without_defaults(value: Any, shape: Shape, depth: int = 0) -> Any:
    """The part of a value that is left to validate. A schema may give a default that its own rules forbid."""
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
