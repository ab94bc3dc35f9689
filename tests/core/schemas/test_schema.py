import copy

import pytest

from proxy.core.schemas.schema import Schema

UNIT = {"type": "string", "default": "C"}
NEEDS_UNIT = {"properties": {"unit": UNIT}, "required": ["unit"]}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (NEEDS_UNIT, {}),
        ({"properties": {"unit": {"default": None, "anyOf": [UNIT]}}, "required": ["unit"]}, {}),
        ({"properties": {"rows": {"items": {"$ref": "#/$defs/row"}}}, "$defs": {"row": NEEDS_UNIT}}, {"rows": [{}]}),
        ({"properties": {"unit": {"$ref": "#/$defs/unit"}}, "required": ["unit"], "$defs": {"unit": UNIT}}, {}),
        ({"allOf": [{"properties": {"unit": UNIT}}, {"required": ["unit"]}]}, {}),
        ({"oneOf": [NEEDS_UNIT, {"required": ["a"]}]}, {"a": 1}),
    ],
)
def test_a_required_field_with_a_default_may_be_missing(schema, value):
    before = copy.deepcopy(schema)
    assert Schema(schema).usable and Schema(schema).accepts(value) and schema == before


def test_only_the_field_without_a_default_is_asked_for():
    schema = Schema({"properties": {"unit": UNIT, "default": {}}, "required": ["unit", "default"]})
    assert not schema.accepts({}) and schema.complaint({}) == '"default" is a required property'


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\w+$", "José", "a b"),
        (r"^\w{1,64}$", "東京", "🙂"),
        (r"^\w{1,1000}$", "José", "a b"),
        (r"^[\w .-]+$", "Zoë O.", "a/b"),
        (r"^[\w -]{1,255}$", "Zoë O", "a/b"),
        (r"^[^\W\d]+$", "Łódź", "a1"),
        (r"^\d+$", "١٢٣", "é"),
        (r"^\D\W$", "١é", "1-"),
        (r"^\bé\w*\b$", "école", "é-"),
        (r"\bcole", "école", "ecole"),
        (r"^\\w\w$", "\\wé", "éé"),
    ],
)
def test_a_pattern_matches_in_either_reading(pattern, good, bad):
    for schema, wrap in (
        ({"properties": {"a": {"pattern": pattern}}}, lambda text: {"a": text}),
        ({"patternProperties": {pattern: {}}, "additionalProperties": False}, lambda text: {text: 1}),
        ({"propertyNames": {"pattern": pattern}}, lambda text: {text: 1}),
    ):
        assert Schema(schema).accepts(wrap(good)) and not Schema(schema).accepts(wrap(bad))


def test_a_number_outside_an_enum_is_not_quoted():
    assert Schema({"properties": {"n": {"enum": [1, 2]}}}).complaint({"n": 3}) == "n: 3 is not one of [1, 2]"
