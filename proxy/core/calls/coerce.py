"""Keys and values of the wrong spelling or type that have exactly one lossless reading under the schema."""

import re
from collections import Counter
from typing import Any

from proxy.core.calls.names import plain
from proxy.core.calls.syntax import MAX_DEPTH, JsonReader, Unreadable, number
from proxy.core.policy.settings import MAX_NAME
from proxy.core.schemas.shape import ANY, Shape

_CASE_FREE_FROM = 4  # letters
_FLAGS = {"true": True, "false": False}
# One that is a sign or stands in a number has a meaning, as in `-date`, `A-` and `1.5`.
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s._-]+(?=[^\W_])|(?<=\d)[\s._-]+(?=[^\W\d_])")
_HOLDERS = {dict, list}


def coerced(value: Any, shape: Shape, depth: int = 0) -> Any:
    types = shape.types
    if (types is ANY and not shape.has_members) or depth > MAX_DEPTH:
        return value
    if isinstance(value, str):
        if shape.takes_text(value):
            return value
        value = _decoded(value, types)
        if isinstance(value, str):
            return _as_listed(value, shape)
    elif type(value) is int and "string" in types and "integer" not in types:
        return str(value)
    if type(value) is dict and "item" in value and _wraps_a_list(value, shape):
        value = value["item"]
    if isinstance(value, list):
        return [coerced(inner, shape.item(at), depth + 1) for at, inner in enumerate(value)]
    if not isinstance(value, dict):
        return value
    # A null in an optional field that can't be null means that the field is absent.
    return {
        key: coerced(inner, shape.member(key), depth + 1)
        for key, inner in value.items()
        if inner is not None or key in shape.required or key not in shape.declared or "null" in shape.member(key).types
    }


def from_tag(text: str, shape: Shape) -> Any:
    """A tag can't tell a list or an object from its text, so where both may stand it is taken for the former."""
    return text if shape.types is ANY else _decoded(text, shape.types & {"array", "object"})


def _as_listed(text: str, shape: Shape) -> str:
    """The one value of an enum that differs from the text only in case and separators, or else the text."""
    wanted = _spelling(text)
    alike = {word for word in shape.words or () if isinstance(word, str) and _spelling(word) == wanted}
    return alike.pop() if len(alike) == 1 and wanted else text


def _spelling(word: str) -> str:
    """In a very short word the case may have a meaning, as in `mW` and `MW`."""
    joined = _SEPARATOR.sub("", word.strip())
    return joined.lower() if sum(map(str.isalpha, joined[:200])) >= _CASE_FREE_FROM else joined


def _wraps_a_list(value: Any, shape: Shape) -> bool:
    """A server that turns XML into JSON leaves the tag of a list's entries around it."""
    if not (len(value) == 1 and isinstance(value["item"], list)):
        return False
    return "array" in shape.types and "object" not in shape.types and "item" not in shape.item(0).declared


def _decoded(text: str, types: frozenset[str]) -> Any:
    word = text.strip()
    if "integer" in types and (found := number(word)) is not None:
        return found
    if "boolean" in types and word.lower() in _FLAGS:
        return _FLAGS[word.lower()]
    if "null" in types and word in ("null", "None"):
        return None
    if {"[": "array", "{": "object"}.get(word[:1]) in types:
        reader = JsonReader(word)
        try:
            value = reader.value()
        except Unreadable:
            return text
        return value if reader.at == len(word) else text
    return text


def respelt(value: Any, shape: Shape, depth: int = 0) -> Any:
    """The value with its keys as declared, since a client would ignore others. It is the same value if none changes."""
    if depth > MAX_DEPTH or not shape.has_members:
        return value
    if isinstance(value, list):
        items = [
            respelt(one, shape.item(at), depth + 1) if type(one) in _HOLDERS else one for at, one in enumerate(value)
        ]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not shape.declared.issuperset(value) and not shape.is_map and (meant := _meant(value, shape)):
        value = {meant.get(key, key): inner for key, inner in value.items()}
    if set(map(type, value.values())).isdisjoint(_HOLDERS):
        return value
    changed = {}
    for key, inner in value.items():
        if type(inner) in _HOLDERS and (new := respelt(inner, shape.member(key), depth + 1)) is not inner:
            changed[key] = new
    return value | changed if changed else value


def _meant(value: dict[str, Any], shape: Shape) -> dict[str, str]:
    meant = {}
    for key in value.keys() - shape.declared:
        alike = shape.spellings.get(plain(key), ()) if len(key) <= MAX_NAME else ()
        absent = [one for one in alike if one not in value]
        if len(absent) == 1:
            meant[key] = absent[0]
    claims = Counter(meant.values())
    return {key: declared for key, declared in meant.items() if claims[declared] == 1}
