"""A tool's JSON Schema, read as its client will read it. A part that can't be used accepts everything.

Clients differ, so a value that the schema refuses as written is tried in their other readings: a required field
that has a default may be missing, and a pattern's classes may be ASCII or take any script.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

import jsonschema_rs

from proxy.core import ids
from proxy.core.calls.syntax import MAX_DEPTH
from proxy.core.schemas import readings
from proxy.core.schemas.readings import without_odd_keywords
from proxy.core.schemas.shape import (
    IN_PLACE,
    MAPS,
    NESTED,
    UNIONS,
    Node,
    Shape,
    in_place,
    joined_with,
    listed,
    takes_null,
)

MAX_BRANCHES = 5_000
MAX_ERROR_WORK = 50_000
MAX_ODD_NODES = 2_000


class Schema:
    def __init__(self, written: Any) -> None:
        self.root: Node = written if isinstance(written, dict) else {}

    @property
    def usable(self) -> bool:
        """Whether all of it is, as written."""
        return self._validator is not None and self._in_use[0] is self.root

    @cached_property
    def shape(self) -> Shape:
        root = self._in_use[0]
        return Shape(root, [root])

    @cached_property
    def digest(self) -> str:
        """Only the parameters' names and types count, since descriptions and enums often vary between requests."""
        properties = self.root.get("properties")
        described = properties.items() if isinstance(properties, dict) else ()
        types = sorted(f"{name}:{one.get('type')}" for name, one in described if isinstance(one, dict))
        return ids.digest(*sorted(self.shape.declared), *types)[:16]

    def accepts(self, value: Any) -> bool:
        try:
            if self._validator is None or self._validator.is_valid(value):
                return True
            others = self._readings[1:]
            return bool(others) and any(validator.is_valid(value) for _, validator in others)
        except ValueError:  # a lone surrogate or extreme depth, on which the validator has no opinion
            return isinstance(value, dict) and _extent(value)[0] <= MAX_DEPTH

    def complaint(self, value: Any) -> str:
        """Where the value is wrong, what was expected and what was found."""
        return "; ".join(map(_worded, self._errors(value, 4))) or "they fit none of the forms that the schema allows"

    def place_of_fault(self, value: Any) -> str:
        """The first fault's path and rule. A key that the schema doesn't declare is content, and is left out."""
        for error in self._errors(value, 1):
            path = [*error.instance_path, *([error.kind.property] if error.kind.name == "required" else [])]
            steps = (step if step in self._declared and str(step).isprintable() else "*" for step in path)
            return f"{'.'.join(steps)[:120] or '(arguments)'}: {error.kind.name}"
        return ""

    @cached_property
    def _declared(self) -> set[str]:
        return {key for node in self._nodes if isinstance(keys := node.get("properties"), dict) for key in keys}

    def _errors(self, value: Any, most: int) -> Iterable[Any]:
        # Listing errors takes time exponential in the depth of nested unions, so past a bound they are left out.
        depth, count = _extent(value)
        affordable = self._widest_union ** min(depth, 32) * count <= MAX_ERROR_WORK
        if count > MAX_ERROR_WORK:
            validator = None
        else:
            schema, validator = self._readings[-1]
            validator = validator if affordable else _compiled(_mapped(schema, _without_unions))
        return islice(validator.iter_errors(value), most) if validator else ()

    @cached_property
    def _validator(self) -> Any:
        return self._in_use[1]

    @cached_property
    def _in_use(self) -> tuple[Node, Any]:
        """The schema, less its odd keywords if it has any, and its validator."""
        try:
            weights: dict[int, int] = {}
            if any(self._weight(node, weights) > MAX_BRANCHES for node in self._nodes):
                return self.root, None
            validator = _compiled(_mapped(self.root, _with_null))
            if validator is not None or len(self._nodes) > MAX_ODD_NODES:
                return self.root, validator
            draft = {key: self.root[key] for key in self.root.keys() & {"$schema"}}
            draft = draft if _compiled(draft) else {}
            mend = partial(without_odd_keywords, self.root, lambda node: _compiled(draft | node) is not None)
            rest = _mapped(self.root, mend)
            return rest, _compiled(_mapped(rest, _with_null))
        except RecursionError:
            return self.root, None

    @cached_property
    def _readings(self) -> list[tuple[Node, Any]]:
        """The schema as written, and then each other reading that differs, with their validators."""
        root, found = self._in_use[0], [self._in_use]
        if self._validator is None:
            return found
        with suppress(RecursionError):
            relaxed = _mapped(root, partial(_with_defaults_optional, root))
            for reading in (readings.in_ascii, readings.in_any_script):
                schema = _mapped(relaxed, partial(_with_patterns, reading))
                if schema != found[-1][0] and (validator := _compiled(_mapped(schema, _with_null))):
                    found.append((schema, validator))
        return found

    @cached_property
    def _nodes(self) -> list[Node]:
        found = [self.root]
        for node in found:
            for key, inner in node.items():
                if key in MAPS and isinstance(inner, dict):
                    found += [one for one in inner.values() if isinstance(one, dict)]
                elif key in NESTED:
                    found += [one for one in listed(inner) if isinstance(one, dict)]
        return found

    @cached_property
    def _widest_union(self) -> int:
        if not any("$ref" in node for node in self._nodes):
            return 1
        return max(len(listed(node.get(key))) or 1 for node in self._nodes for key in UNIONS)

    def _weight(self, node: Any, known: dict[int, int]) -> int:
        """How many schemas one value meets here. References can make that exponential in the schema's size."""
        if not isinstance(node, dict):
            return 0
        if id(node) not in known:
            known[id(node)] = 1 + sum(self._weight(inner, known) for inner in in_place(self.root, node, IN_PLACE))
        return known[id(node)]


def _compiled(schema: Node) -> Any:
    try:
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _mapped(node: Any, change: Callable[[Node], Node]) -> Any:
    if isinstance(node, list):
        return [_mapped(inner, change) for inner in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key, inner in node.items():
        if key in MAPS and isinstance(inner, dict):
            copy[key] = {name: _mapped(one, change) for name, one in inner.items()}
        elif key in NESTED:
            copy[key] = _mapped(inner, change)
    return change(copy)


def _with_null(node: Node) -> Node:
    if not takes_null(node):
        return node
    if node.keys() & {"$ref", "const", *IN_PLACE}:
        return {"if": {"type": "null"}, "else": node}
    if "type" in node and "null" not in listed(node["type"]):
        node["type"] = [*listed(node["type"]), "null"]
    if isinstance(node.get("enum"), list) and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node


def _with_defaults_optional(root: Node, node: Node) -> Node:
    if not node.keys() & {"required", "allOf"}:
        return node
    maps = [part["properties"] for part in joined_with(root, node) if isinstance(part.get("properties"), dict)]
    optional = {
        key
        for properties in maps
        for key, inner in properties.items()
        if any("default" in part for part in joined_with(root, inner))
    }
    # The node and its own `allOf` are copies, unlike what a reference leads to.
    for part in (node, *listed(node.get("allOf"))):
        if isinstance(part, dict) and isinstance(part.get("required"), list):
            part["required"] = [key for key in part["required"] if str(key) not in optional]
    return node


def _with_patterns(reading: Callable[[str], str], node: Node) -> Node:
    if isinstance(node.get("pattern"), str):
        node["pattern"] = reading(node["pattern"])
    if isinstance(node.get("patternProperties"), dict):
        node["patternProperties"] = {reading(key): inner for key, inner in node["patternProperties"].items()}
    return node


def _without_unions(node: Node) -> Node:
    return _with_null({key: inner for key, inner in node.items() if key not in UNIONS})


def _extent(value: Any) -> tuple[int, int]:
    depth, count, level = 0, 0, [value]
    while level:
        depth, count = depth + 1, count + len(level)
        holders = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [inner for holder in holders for inner in holder]
    return depth, count


def _worded(error: Any) -> str:
    message = str(error.message)
    if error.kind.name == "enum":
        given = repr(error.instance[:60]) if isinstance(error.instance, str) else str(error.instance)[:60]
        message = f"{given} is not one of {str(error.kind.options)[:300]}"
    elif len(message) > 240:
        message = f"{message[:80]}…{message[-160:]}"
    path = ".".join(map(str, error.instance_path))[:120]
    return f"{path}: {message}" if path else message
