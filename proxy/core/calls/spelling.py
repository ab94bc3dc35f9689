"""Keys that differ from a declared one only in case and separators. A client would silently ignore them."""

from collections import Counter
from typing import Any

from proxy.core.calls.names import plain
from proxy.core.calls.shape import Shape
from proxy.core.calls.syntax import MAX_DEPTH
from proxy.core.policy.settings import MAX_NAME

_HOLDERS = {dict, list}


def respelt(value: Any, shape: Shape, depth: int = 0) -> Any:
    """The value with its keys as declared: the very same value if none had to change."""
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
