"""A tool's schema in the one subset of JSON Schema that every known provider takes.

A node of the subset has one `type`, with `description`, `properties`, `required`, `items` and an `enum` of strings.
Or it is an `anyOf` of such nodes, with nothing beside it. Every other rule becomes a sentence in the description.

A node is first read into its alternatives, which are shapes with no `$ref`, `allOf`, `anyOf` or `oneOf` left at their
own level. Each is then written once for each of its types. Work is paid for from a budget that grows with the schema's
size. The schemas that need more share one allowance for the whole request, and when that runs out the conversion starts
again and follows fewer references.
"""

import contextlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from proxy.core import exact_json
from proxy.core.memo import bytes_of, for_each_turn
from proxy.core.schemas.shape import TYPE_NAMES, resolved

Node = dict[str, Any]

_MAX_REFERENCES = 12  # that are followed, one inside the other
_MANY_REFERENCES, _FEW_REFERENCES = (_MAX_REFERENCES, 4), (2, 1, 0)
_SHARED_BUDGET = 60_000  # characters
_ANY_ARGUMENTS = '{"type":"object","properties":{},"required":[]}'
_MAX_DEPTH = 12
_MAX_COMBINATOR_DEPTH = 24
_MAX_COMBINATIONS = 64
_MAX_ENUM = 500
_MAX_QUOTE = 2000

_ANY_TYPE = ("string", "number", "boolean", "object", "array", "null")
_VALUE_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}
# For each keyword that is dropped: the type that it applies to, if only one, and the sentence that replaces it.
_SENTENCES = {
    "format": ("", "Format: {}."),
    "pattern": ("string", "Must match the regular expression {}."),
    "minLength": ("string", "At least {} characters."),
    "maxLength": ("string", "At most {} characters."),
    "contentEncoding": ("string", "Encoding: {}."),
    "contentMediaType": ("string", "Media type: {}."),
    "minimum": ("number", "At least {}."),
    "maximum": ("number", "At most {}."),
    "exclusiveMinimum": ("number", "Greater than {}."),
    "exclusiveMaximum": ("number", "Less than {}."),
    "multipleOf": ("number", "A multiple of {}."),
    "prefixItems": ("array", "The first items match these schemas, in order: {}."),
    "minItems": ("array", "At least {} items."),
    "maxItems": ("array", "At most {} items."),
    "contains": ("array", "Must have an item that matches {}."),
    "minContains": ("array", "At least {} such items."),
    "maxContains": ("array", "At most {} such items."),
    "unevaluatedItems": ("array", "Other items must match {}."),
    "minProperties": ("object", "At least {} properties."),
    "maxProperties": ("object", "At most {} properties."),
    "propertyNames": ("object", "Property names must match {}."),
    "patternProperties": ("object", "Properties whose names match these patterns have these schemas: {}."),
    "additionalProperties": ("object", "Other properties must match {}."),
    "unevaluatedProperties": ("object", "Other properties must match {}."),
    "dependentRequired": ("object", "Each of these properties needs those listed with it: {}."),
    "dependentSchemas": ("object", "With each of these properties, its schema also applies: {}."),
    "dependencies": ("object", "Each of these properties needs what is listed with it: {}."),
    "not": ("", "Must not match {}."),
    "if": ("", "Condition: {}."),
    "then": ("", "If the condition holds, must match {}."),
    "else": ("", "If the condition fails, must match {}."),
    "default": ("", "Default: {}."),
    "examples": ("", "Examples: {}."),
}
_FLAG_SENTENCES = {
    ("additionalProperties", False): "No other properties.",
    ("additionalProperties", True): "Other properties are allowed.",
    ("unevaluatedProperties", False): "No other properties.",
    ("unevaluatedItems", False): "No other items.",
    ("uniqueItems", True): "No item may repeat.",
    ("exclusiveMinimum", True): "The minimum itself is not allowed.",
    ("exclusiveMaximum", True): "The maximum itself is not allowed.",
    ("deprecated", True): "Deprecated.",
    ("default", True): "Default: true.",
    ("default", False): "Default: false.",
}
_IMPLIED_TYPES = {"properties": "object", "required": "object", "items": "array"}
_IMPLIED_TYPES |= {keyword: kind for keyword, (kind, _) in _SENTENCES.items() if kind}


class _OverBudget(Exception):
    pass


@dataclass(frozen=True)
class _Shape:
    """One alternative. Its properties and items are still raw schemas, and None means that there is no rule."""

    types: tuple[str, ...] | None = None
    implied_types: tuple[str, ...] = ()
    values: list[Any] | None = None
    properties: Node = field(default_factory=dict)
    required: tuple[str, ...] | None = None
    items: Any = None
    sentences: tuple[tuple[str, str], ...] = ()
    references: tuple[str, ...] = ()


def portable_schemas(schemas: Sequence[object]) -> list[Node]:
    """Those of one request, as new objects. What can't be read as a schema takes any arguments."""
    return list(map(exact_json.loads, _converted(tuple(map(_as_text, schemas)))))


def _as_text(schema: object) -> str:
    try:
        return exact_json.dumps(schema)
    except RecursionError:
        return "null"


@for_each_turn(lambda written, texts: bytes_of(*written, *texts))
def _converted(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Every turn of a conversation asks for the same ones."""
    done = {text: _convert(text, [_MAX_REFERENCES], _own_budget(text)) for text in dict.fromkeys(texts)}
    costly = [text for text, written in done.items() if written is None]
    for text in costly:
        done[text] = (
            _convert(text, _MANY_REFERENCES, _SHARED_BUDGET / len(costly))
            or _convert(text, _FEW_REFERENCES, _own_budget(text) + _SHARED_BUDGET / len(costly))
            or _convert(text, [0], math.inf, combines=False)
        )
    return tuple(done[text] or _ANY_ARGUMENTS for text in texts)


def _any_of_type(kind: str) -> Node:
    return {"type": kind, "required": []} if kind == "object" else {"type": kind}


def _own_budget(text: str) -> int:
    return 200 + 2 * len(text)


def _convert(text: str, references: Iterable[int], budget: float, combines: bool = True) -> str | None:
    """With as many references followed as the budget pays for. None if it pays for none of these counts."""
    with contextlib.suppress(RecursionError):
        schema = json.loads(text)  # a fraction only goes into a sentence, so a float serves
        for most in references:
            with contextlib.suppress(_OverBudget):
                return exact_json.dumps(_Conversion(schema, most, budget, combines).run())
    return None


@dataclass
class _Conversion:
    root: object
    max_references: int
    budget: float
    combines: bool = True

    def run(self) -> Node:
        shape = _one_object(self._alternatives(self.root, (), 0))
        return {"type": "object", "properties": {}} | self._write(shape, "object", 0, is_first=True)

    def _spend(self, characters: int) -> None:
        self.budget -= characters
        if self.budget < 0:
            raise _OverBudget

    def _alternatives(self, node: object, references: tuple[str, ...], depth: int) -> list[_Shape]:
        self._spend(4)
        if not isinstance(node, dict) or depth > _MAX_COMBINATOR_DEPTH:
            return [] if node is False else [_Shape()]
        own = _read(node, references)
        self._spend(_weight(own) + len(node))
        shapes = [replace(own, sentences=tuple(one for one in own.sentences if one[0]))]
        if isinstance(node.get("$ref"), str):
            shapes = self._both(shapes, self._follow(node["$ref"], references, depth))
        for part in _list(node.get("allOf")) if self.combines else ():
            shapes = self._both(shapes, self._alternatives(part, references, depth + 1))
        for keyword in ("anyOf", "oneOf") if self.combines else ():
            if parts := _list(node.get(keyword)):
                branches = [one for part in parts for one in self._alternatives(part, references, depth + 1)]
                # Properties that all branches share are written once, not in each branch.
                shared = own.properties and own.types in (None, ("object",))
                shapes = self._both(shapes, [_one_object(branches)] if shared else branches)
        if shapes:
            # Vertex takes no description beside `anyOf`, so the first branch carries it.
            at = next((at for at, one in enumerate(shapes) if one.types != ("null",)), 0)
            general = tuple(one for one in own.sentences if not one[0])
            shapes[at] = replace(shapes[at], sentences=general + shapes[at].sentences)
        return shapes

    def _follow(self, reference: str, references: tuple[str, ...], depth: int) -> list[_Shape]:
        self._spend(len(reference))
        target = resolved(self.root, reference)
        if references.count(reference) < 2 and len(references) < self.max_references:
            return self._alternatives(target, (*references, reference), depth + 1)
        kind = _types(target.get("type")) if isinstance(target, dict) else None
        name = "the whole schema" if reference == "#" else _quote(reference.rpartition("/")[2])
        return [_Shape(kind, sentences=(("", f"Has the form of {name}, which is not spelled out here."),))]

    def _both(self, left: list[_Shape], right: list[_Shape]) -> list[_Shape]:
        if min(len(left), len(right)) > 1 and len(left) * len(right) > _MAX_COMBINATIONS:
            return left
        self._spend(sum(map(_weight, left)) * len(right) + sum(map(_weight, right)) * max(len(left) - 1, 0))
        merged = (_merge(one, other) for one in left for other in right)
        return [one for one in merged if one.types != () and one.values != []]

    def _convert(self, node: object, references: tuple[str, ...], depth: int) -> Node | None:
        """None stands for a schema that no value matches."""
        written = [
            self._write(shape, kind, depth, is_first=at == 0)
            for shape in self._alternatives(node, references, 0)
            for at, kind in enumerate(_kinds(shape))
        ]
        branches = _unique(written) if len(written) > 1 else written
        return {"anyOf": branches} if len(branches) > 1 else next(iter(branches), None)

    def _write(self, shape: _Shape, kind: str, depth: int, is_first: bool) -> Node:
        node: Node = {"type": kind}
        family = "number" if kind == "integer" else kind
        sentences = [text for about, text in shape.sentences if about == family or (is_first and not about)]
        if shape.values and kind != "null":
            values = _unique(one for one in shape.values if _is_a(one, kind)) or shape.values
            if kind == "string" and len(values) <= _MAX_ENUM and all(map(_fits_an_enum, values)):
                node["enum"] = list(values)
            else:
                listed = ", ".join(map(_quote, values))
                sentences.append(f"Must be one of: {listed}." if len(values) > 1 else f"Must be {listed}.")
        if kind == "array":
            # A list of any values needs `items` too, so somewhere a list must be the innermost.
            is_innermost = depth >= _MAX_DEPTH or (shape.items is None and not (shape.types or shape.values))
            items = None if is_innermost else self._convert(shape.items, shape.references, depth + 1)
            node["items"] = items or {"anyOf": [_any_of_type(one) for one in _ANY_TYPE if one != "array"]}
        if kind == "object":
            properties = {}
            if depth < _MAX_DEPTH:
                for name, one in shape.properties.items():
                    if converted := self._convert(one, shape.references, depth + 1):
                        properties[name] = converted
            elif shape.properties:
                sentences.append(f"Its properties are {_quote(list(shape.properties))}.")
            # With an empty `properties`, llama.cpp would let the model write nothing but {}.
            if properties:
                node["properties"] = properties
            node["required"] = [name for name in shape.required or () if name in properties]  # Moonshot wants a list
            if undeclared := [name for name in shape.required or () if name not in properties]:
                sentences.append(f"Must have the properties {_quote(undeclared)}.")
        if sentences:
            node["description"] = "\n".join(dict.fromkeys(filter(None, sentences)))
        return node


def _read(node: Node, references: tuple[str, ...]) -> _Shape:
    """The rules of the node itself, without those that it refers to or combines."""
    if isinstance(node.get("items"), list):
        node = node | {"prefixItems": node["items"], "items": node.get("additionalItems")}
    items = node.get("items")
    if prefix := _list(node.get("prefixItems")):
        items = {"anyOf": prefix if node.get("maxItems") == len(prefix) else [*prefix, items]}
    types = _types(node.get("type"))
    values = [node["const"]] if "const" in node else _list(node.get("enum")) or None
    if node.get("nullable") is True:
        types, values = types and tuple(dict.fromkeys((*types, "null"))), values and [*values, None]
    # A title says something only where it is the label of a constant.
    text = node.get("description", node.get("title") if "const" in node else None)
    sentences = [("", text)] if isinstance(text, str) else []
    for keyword, value in node.items():
        about, sentence = _SENTENCES.get(keyword, ("", ""))
        if isinstance(value, bool) or (value == {} and keyword != "default"):
            sentence = _FLAG_SENTENCES.get((keyword, value is not False), "")
        elif sentence:
            sentence = sentence.format(f"/{value}/" if keyword == "pattern" else _quote(value))
        if sentence:
            sentences.append((about, sentence))
    properties, required = node.get("properties"), node.get("required")
    return _Shape(
        types,
        tuple(dict.fromkeys(_IMPLIED_TYPES[keyword] for keyword in node if keyword in _IMPLIED_TYPES)),
        values,
        properties if isinstance(properties, dict) else {},
        tuple(dict.fromkeys(one for one in required if isinstance(one, str))) if isinstance(required, list) else None,
        items,
        tuple(sentences),
        references,
    )


def _merge(one: _Shape, other: _Shape) -> _Shape:
    """A shape for the values that match both."""
    types = one.types or other.types
    if one.types and other.types:
        common = [kind for kind in one.types if _allows(other.types, kind)]
        types = tuple(dict.fromkeys(common + [kind for kind in other.types if _allows(one.types, kind)]))
    values = one.values or other.values
    if one.values and other.values:
        allowed = set(map(_key, other.values))
        values = [value for value in one.values if _key(value) in allowed]
    shared = {
        name: _all_of(one.properties[name], it) for name, it in other.properties.items() if name in one.properties
    }
    required = one.required if other.required is None else tuple(dict.fromkeys((one.required or ()) + other.required))
    return _Shape(
        types,
        tuple(dict.fromkeys(one.implied_types + other.implied_types)),
        values,
        one.properties | other.properties | shared,
        required,
        _all_of(one.items, other.items),
        one.sentences + other.sentences,
        max(one.references, other.references, key=len),
    )


def _one_object(shapes: list[_Shape]) -> _Shape:
    """One object with the properties of all alternatives, which says in words how they go together."""
    shapes = [one for one in shapes if _allows(one.types or _ANY_TYPE, "object")]
    if len(shapes) < 2:
        return shapes[0] if shapes else _Shape()
    variants: dict[str, list[Any]] = {}
    for shape in shapes:
        for name, schema in shape.properties.items():
            variants.setdefault(name, []).append(schema)
    always = set.intersection(*(set(one.required or ()) for one in shapes))
    forms = " ".join(f"({number}) {_form(one)}" for number, one in enumerate(shapes, 1))
    return _Shape(
        ("object",),
        properties={name: {"anyOf": schemas} for name, schemas in variants.items()},
        required=tuple(name for name in shapes[0].required or () if name in always) or None,
        sentences=(("object", f"Use one of these forms. {forms}"),),
        references=max((one.references for one in shapes), key=len),
    )


def _form(shape: _Shape) -> str:
    required = dict.fromkeys(shape.required or ())
    words = [text for _, text in shape.sentences]
    if required:
        words.append(f"Needs {', '.join(required)}.")
    if optional := [name for name in shape.properties if name not in required]:
        words.append(f"May have {', '.join(optional)}.")
    for name, schema in shape.properties.items():
        if isinstance(schema, dict) and ("const" in schema or len(_list(schema.get("enum"))) == 1):
            words.append(f"Set {name} to {_quote(schema['const'] if 'const' in schema else schema['enum'][0])}.")
    return " ".join(words) or "Any object."


def _kinds(shape: _Shape) -> Sequence[str]:
    """The types to write. Null comes last, because the first one gets the description."""
    kinds: Sequence[str] = shape.types or shape.implied_types or _ANY_TYPE
    if shape.values:
        present = dict.fromkeys(_VALUE_TYPES.get(type(one), "null") for one in shape.values)
        possible = shape.types or [kind for kind in present if kind != "integer" or "number" not in present]
        kinds = [kind for kind in possible if any(_is_a(one, kind) for one in shape.values)] or kinds
    return sorted(kinds, key=lambda kind: kind == "null")


def _types(written: object) -> tuple[str, ...] | None:
    names = written if isinstance(written, list) else [written]
    kinds = dict.fromkeys(TYPE_NAMES.get(name.lower(), "") if isinstance(name, str) else "" for name in names)
    return tuple(kinds) if kinds and "" not in kinds else None


def _allows(types: Sequence[str], kind: str) -> bool:
    return kind in types or (kind == "integer" and "number" in types)


def _is_a(value: object, kind: str) -> bool:
    is_whole = isinstance(value, float) and value.is_integer()
    return _allows((kind,), "integer" if is_whole else _VALUE_TYPES.get(type(value), "null"))


def _fits_an_enum(value: object) -> bool:
    """Gemini takes only strings that are not empty, and xAI none with a slash."""
    return isinstance(value, str) and value != "" and "/" not in value


def _all_of(one: object, other: object) -> object:
    return other if one is None else one if other is None else {"allOf": [one, other]}


def _weight(shape: _Shape) -> int:
    """About how many characters the shape takes to write, without the schemas inside it."""
    texts = (*shape.properties, *(shape.required or ()), *(text for _, text in shape.sentences))
    return 4 + sum(len(text) + 1 for text in texts) + (len(_key(shape.values)) if shape.values else 0)


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _unique(values: Iterable[Any]) -> list[Any]:
    return list({_key(one): one for one in values}.values())


def _key(value: object) -> str:
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, sort_keys=True)


def _quote(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_QUOTE else f"{text[:_MAX_QUOTE]}…"
