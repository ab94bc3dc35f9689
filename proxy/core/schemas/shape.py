"""What a schema lets a value at one place be, through all its references and alternatives."""

from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from proxy.core.calls.names import plain

Node = dict[str, Any]
UNIONS = ("anyOf", "oneOf")
MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
IN_PLACE = (*UNIONS, "allOf", "not", "if", "then", "else")
NESTED = (*IN_PLACE, "items", "prefixItems", "additionalProperties", "contains", "propertyNames")
_FOR_EXTRA_KEYS = ("additionalProperties", "patternProperties", "unevaluatedProperties")
_FOR_MEMBERS = ("properties", "items", "prefixItems", "additionalProperties")
_TYPES = {str: "string", bool: "boolean", int: "integer", Decimal: "number", list: "array", dict: "object"}
ANY = frozenset((*_TYPES.values(), "null"))
# Each type of JSON Schema, by its own name and by those that programming languages have for it.
TYPE_NAMES = {name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")}
TYPE_NAMES |= {"str": "string", "float": "number", "double": "number", "int": "integer", "long": "integer"}
TYPE_NAMES |= {"bool": "boolean", "list": "array", "tuple": "array", "dict": "object", "none": "null"}


class Shape:
    def __init__(self, root: Node, nodes: list[Any], known: dict[tuple[int, ...], "Shape"] | None = None) -> None:
        self._root, self._known = root, {} if known is None else known
        self._branches = branches = _branches(root, nodes)
        self._maps = [node["properties"] for node in branches if isinstance(node.get("properties"), dict)]
        tuples = (node.get("prefixItems", node.get("items")) for node in branches)  # the second is as in draft 7
        self._prefixes = [one for one in tuples if isinstance(one, list)]
        self._members: dict[str | int | None, Shape] = {}
        self.types = _types(branches)
        self.declared = frozenset(key for properties in self._maps for key in properties)
        self.required = frozenset(str(key) for node in branches for key in listed(node.get("required", [])))
        self.has_members = any(key in node for node in branches for key in _FOR_MEMBERS)

    @cached_property
    def is_map(self) -> bool:
        """Whether the schema gives undeclared keys a meaning, or one of its alternatives takes any object."""
        alternatives = [one for node in self._branches for key in UNIONS for one in listed(node.get(key, []))]
        return any(node.get(key, False) is not False for node in self._branches for key in _FOR_EXTRA_KEYS) or any(
            isinstance(one, dict) and one.get("type") == "object" and not one.keys() & {"properties", "required"}
            for one in alternatives
        )

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The declared keys, by what is left of them without case and separators."""
        found: dict[str, list[str]] = {}
        for key in filter(plain, self.declared):
            found.setdefault(plain(key), []).append(key)
        return found

    @cached_property
    def defaults(self) -> list[Any]:
        return [node["default"] for node in self._branches if "default" in node]

    def takes_text(self, text: str) -> bool:
        """False also where only certain words may stand, and this is none of them."""
        return "string" in self.types and (self.words is None or text in self.words)

    @cached_property
    def words(self) -> list[Any] | None:
        """The only texts that may stand, or None if any may."""
        words = []
        for node in self._branches:
            says_itself = node.keys() & {"type", "enum", "const"} or not node.keys() & {"$ref", "allOf", *UNIONS}
            if says_itself and "string" in _types([node]):
                if not node.keys() & {"enum", "const"}:
                    return None
                words += listed(node.get("enum", node.get("const")))
        return words

    def member(self, key: str) -> "Shape":
        if known := self._members.get(key):
            return known
        name = key if key in self.declared else None
        if name not in self._members:
            own = [properties[key] for properties in self._maps if key in properties]
            self._members[name] = self._of(own or [node.get("additionalProperties") for node in self._branches])
        return self._members[name]

    def item(self, at: int) -> "Shape":
        at = at if any(at < len(prefix) for prefix in self._prefixes) else -1
        if at not in self._members:
            own = [prefix[at] for prefix in self._prefixes if 0 <= at < len(prefix)]
            self._members[at] = self._of(own or [node.get("items") for node in self._branches])
        return self._members[at]

    def _of(self, nodes: list[Any]) -> "Shape":
        """One shape for each set of nodes, so that a recursive schema has finitely many."""
        same = tuple(sorted({id(node) for node in nodes if isinstance(node, dict)}))
        if same not in self._known:
            self._known[same] = Shape(self._root, nodes, self._known)
        return self._known[same]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def takes_null(node: Node) -> bool:
    return node.get("nullable") is True or node.get("default", "") is None


def in_place(root: Node, node: Node, keys: tuple[str, ...]) -> list[Any]:
    """The schemas that apply to the same value as `node`, by these keywords or a local $ref."""
    found = [inner for key in keys if key in node for inner in listed(node[key])]
    reference = node.get("$ref")
    return [*found, resolved(root, reference)] if isinstance(reference, str) and reference.startswith("#") else found


def resolved(root: object, reference: str) -> object:
    """None, which reads as any value, for a reference that is not a pointer into this schema."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list) and step.isdecimal() and len(step) < 9 and int(step) < len(node):
            node = node[int(step)]
        else:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


def joined_with(root: Node, node: Any) -> list[Node]:
    """The node, and all that must hold with it by `allOf` or a reference."""
    return _branches(root, [node], ("allOf",))


def _branches(root: Node, nodes: list[Any], keys: tuple[str, ...] = (*UNIONS, "allOf")) -> list[Node]:
    found: dict[int, Node] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            pending += in_place(root, node, keys)
    return list(found.values())


def _types(branches: list[Node]) -> frozenset[str]:
    found: set[str] = set()
    for node in branches:
        options = [node["const"]] if "const" in node else node.get("enum")
        if node.get("type"):
            found.update(map(str, listed(node["type"])))
        elif isinstance(options, list):
            found.update(_TYPES.get(type(option), "null") for option in options)
        elif not node.keys() & {"$ref", "allOf", *UNIONS}:
            return ANY
        if takes_null(node):
            found.add("null")
    return frozenset(found | {"integer"} if "number" in found else found) or ANY
