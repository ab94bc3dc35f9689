import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from proxy.core.schemas.portable import portable_schemas

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def holding(**properties):
    return {"type": "object", "properties": properties, "required": []}


def assert_in_subset(node):
    if "anyOf" in node:
        assert list(node) == ["anyOf"]
        for branch in node["anyOf"]:
            assert "anyOf" not in branch
            assert_in_subset(branch)
        return
    own = {"string": {"enum"}, "array": {"items"}, "object": {"properties", "required"}}.get(node["type"], set())
    assert node["type"] in TYPES
    assert set(node) <= {"type", "description", *own}
    assert all(isinstance(one, str) and one and "/" not in one for one in node.get("enum", ()))
    assert ("required" in node) == (node["type"] == "object")
    assert set(node.get("required", ())) <= set(node.get("properties", ()))
    for inner in [node["items"]] if node["type"] == "array" else node.get("properties", {}).values():
        assert_in_subset(inner)


def converted(schema):
    """The portable schema, after a check of all that must hold for any input."""
    before = copy.deepcopy(schema)
    result = portable_schemas([schema])[0]
    assert schema == before
    assert result["type"] == "object"
    assert "properties" in result
    assert_in_subset(result)
    assert portable_schemas([result])[0] == result
    return result


def test_a_plain_schema_stays_equal_even_with_properties_named_like_keywords():
    schema = holding(**dict.fromkeys(["const", "pattern", "$ref", "type", "anyOf", "description"], STRING))
    schema["properties"]["tags"] = {"type": "array", "items": STRING | {"enum": ["a", "b"], "description": "a/b"}}
    schema["required"] = ["$ref"]
    assert converted(schema) == schema


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["null", "string"], "description": "Who"}, {"anyOf": [STRING | {"description": "Who"}, NULL]}),
        ({"type": "STRING", "nullable": True}, {"anyOf": [STRING, NULL]}),
        ({"const": "a"}, STRING | {"enum": ["a"]}),
        ({"enum": [1, 2]}, INTEGER | {"description": "Must be one of: 1, 2."}),
        ({"enum": ["", "a"]}, STRING | {"description": 'Must be one of: "", "a".'}),
        ({"enum": ["text/html"]}, STRING | {"description": 'Must be "text/html".'}),
        ({"enum": ["a", None]}, {"anyOf": [STRING | {"enum": ["a"]}, NULL]}),
        (STRING | {"enum": []}, STRING),
        (STRING | {"pattern": r"\d+"}, STRING | {"description": r"Must match the regular expression /\d+/."}),
        (
            STRING | {"description": "Link", "format": "uri", "maxLength": 65536},
            STRING | {"description": 'Link\nFormat: "uri".\nAt most 65536 characters.'},
        ),
        (INTEGER | {"exclusiveMinimum": 0, "title": "N", "x-y": 1}, INTEGER | {"description": "Greater than 0."}),
        ({"type": ["string", "integer"], "oneOf": [STRING, INTEGER]}, {"anyOf": [STRING, INTEGER]}),
        ({"allOf": [holding(a=STRING), holding(b=INTEGER)]}, holding(a=STRING, b=INTEGER)),
        ({"properties": {"a": STRING, "never": False}}, holding(a=STRING)),
        (holding(), {"type": "object", "required": []}),
        (
            holding(a=STRING) | {"required": ["a", "b"]},
            holding(a=STRING) | {"required": ["a"], "description": 'Must have the properties ["b"].'},
        ),
        (
            {"type": "object", "additionalProperties": INTEGER},
            {"type": "object", "required": [], "description": 'Other properties must match {"type": "integer"}.'},
        ),
    ],
)
def test_a_rule_outside_the_subset_is_rewritten_or_said_in_words(schema, expected):
    assert converted(holding(x=schema)) == holding(x=expected)


@pytest.mark.parametrize("keywords", [("prefixItems", "items"), ("items", "additionalItems")])
def test_a_tuple_becomes_a_list_of_its_types(keywords):
    pair = {"type": "array", keywords[0]: [STRING, INTEGER], keywords[1]: False}
    result = converted(holding(x=pair))["properties"]["x"]
    assert result["items"] == {"anyOf": [STRING, INTEGER]}
    assert "in order" in result["description"]


@pytest.mark.parametrize("schema", [True, {}, {"description": "Any"}, {"type": "any"}, {"$ref": "other.json"}])
def test_a_schema_with_no_type_takes_every_type(schema):
    validator = Draft202012Validator(converted(holding(x=schema)))
    assert all(validator.is_valid({"x": value}) for value in ("a", 1, 1.5, True, None, {"a": [[1]]}, [1, {}]))


def test_alternatives_at_the_root_become_one_object():
    add = holding(op={"const": "add"}, text=STRING) | {"required": ["op", "text"]}
    drop = holding(op={"const": "drop"}, id=INTEGER) | {"required": ["op"]}
    result = converted({"oneOf": [add, drop]})
    assert (list(result["properties"]), result["required"]) == (["op", "text", "id"], ["op"])
    assert '(1) Needs op, text. Set op to "add". (2) Needs op. May have id.' in result["description"]


def test_references_are_inlined():
    schema = holding(a={"$ref": "#/$defs/a~1b", "description": "A"}, b={"$ref": "#/properties/a"})
    described = STRING | {"description": "A"}
    assert converted(schema | {"$defs": {"a/b": STRING}}) == holding(a=described, b=described)


def test_a_recursive_schema_stays_small_and_takes_deep_values():
    result = converted(holding(name=STRING, children={"type": "array", "items": {"$ref": "#"}}))
    tree = {"name": "leaf"}
    for _ in range(20):
        tree = {"children": [tree]}
    assert Draft202012Validator(result).is_valid(tree)
    assert len(json.dumps(result)) < 1000


@pytest.mark.parametrize(
    "level",
    [
        lambda inner: holding(**dict.fromkeys("abcdefgh", inner)) | {"description": "long " * 100},
        lambda inner: {"anyOf": [inner] * 8},
        lambda inner: {"allOf": [inner] * 8},
    ],
)
def test_references_that_branch_exponentially_stay_small(level):
    levels = {f"n{at}": level({"$ref": f"#/$defs/n{at + 1}"}) for at in range(30)}
    result = converted(holding(x={"$ref": "#/$defs/n0"}, last=INTEGER) | {"$defs": levels | {"n30": STRING}})
    assert result["properties"]["last"] == INTEGER
    assert len(json.dumps(result)) < 100_000


@pytest.mark.parametrize("depth", [40, 5000])
def test_very_deep_nesting_is_cut(depth):
    schema = STRING
    for _ in range(depth):
        schema = holding(x={"type": "array", "items": schema})
    assert len(json.dumps(converted(portable_schemas([schema])[0]))) < 1000


KEYWORDS = st.sampled_from(
    [
        *("type", "properties", "required", "items", "prefixItems", "enum", "const", "anyOf", "oneOf", "allOf"),
        *("$ref", "description", "nullable", "pattern", "default", "additionalProperties", "x"),
    ]
)
SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, "", "a", "a/b"])
GARBAGE = st.recursive(
    SCALARS | st.sampled_from([*TYPES, "#", "#/properties/x", "#/anyOf/0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=5),
)


@given(GARBAGE)
def test_garbage_gives_a_schema_in_the_subset(garbage):
    converted(garbage)
    converted(holding(x=garbage))


KINDS = st.lists(st.sampled_from(TYPES), min_size=1, max_size=3, unique=True)
SCHEMAS = st.recursive(
    st.booleans()
    | st.fixed_dictionaries({"type": KINDS}, optional={"minimum": st.just(1), "description": st.just("d")})
    | st.fixed_dictionaries({"enum": st.lists(SCALARS, min_size=1, max_size=3)}, optional={"type": KINDS}),
    lambda inner: (
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=3))
        | st.fixed_dictionaries({"type": st.just("array")}, optional={"items": inner, "prefixItems": st.tuples(inner)})
        | st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.dictionaries(st.sampled_from("ab"), inner)},
            optional={"required": st.just(["a"])},
        )
    ),
    max_leaves=8,
).map(lambda schema: json.loads(json.dumps(schema)))
ATOMS = [None, True, 0, 1, 1.0, 2.5, "", "a", "a/b", {}]
VALUES = [*ATOMS, [], *([one] for one in ATOMS), *({"a": one} for one in ATOMS), [1, "a"], {"a": 1, "b": "a"}]


@given(SCHEMAS)
def test_the_subset_takes_what_the_original_takes(schema):
    original, portable = Draft202012Validator(schema), Draft202012Validator(converted(holding(x=schema)))
    assert [one for one in VALUES if original.is_valid(one) and not portable.is_valid({"x": one})] == []
