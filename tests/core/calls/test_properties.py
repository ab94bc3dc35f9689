"""Seeded properties of the repairer and the judge, with jsonschema as the oracle."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema
from proxy.core.values import Accept, ModelReply, Reject, ToolCall, ToolSet
from tests.rig.strategies import arguments, schema_for


def verdict(text, schema, policy=None):
    context = JudgeContext(ToolSet({"tool": Schema(schema)}), Policy.model_validate(policy or {}))
    return judge(ModelReply((ToolCall("id", "tool", text),), announced=True), context)


def delivered(text, schema, policy=None):
    found = verdict(text, schema, policy)
    return found.calls[0].arguments if isinstance(found, Accept) else None


@given(arguments, st.sampled_from([None, 1, "\t"]), st.booleans())
def test_valid_arguments_come_back_byte_for_byte(value, indent, escaped):
    text = json.dumps(value, indent=indent, ensure_ascii=escaped)
    assert verdict(text, schema_for(value)) == Accept((ToolCall("id", "tool", text),))


@given(arguments)
def test_no_proper_prefix_of_an_object_is_accepted(value):
    for text in (json.dumps(value, ensure_ascii=False), repr(value)):
        assert [end for end in range(1, len(text)) if not isinstance(verdict(text[:end], {}), Reject)] == []


@given(arguments)
def test_sloppy_forms_are_repaired_to_the_same_value(value):
    text, schema = json.dumps(value), schema_for(value)
    stringified = {key: one if isinstance(one, str | None) else json.dumps(one) for key, one in value.items()}
    forms = [repr(value), f"```json\n{text}\n```", json.dumps(text), text[:-1] + ",}", text * 2, f"[{text}]"]
    for form in (*forms, json.dumps({"arguments": value}), json.dumps(stringified)):
        assert json.loads(delivered(form, schema)) == value, form


@given(arguments, st.integers(0, 10**6), st.integers(0, 2))
def test_whatever_is_delivered_satisfies_the_oracle(value, start, cut):
    schema, text = schema_for(value), json.dumps(value)
    for step, put in enumerate(["", '"', "'", ",", "}", "\\", "0", "\n"] * 4):
        at = (start + step * 7919) % len(text)  # a prime stride spreads the damage over a text of any length
        damaged = text[:at] + put + text[at + (cut + step) % 3 :]
        if (found := delivered(damaged, schema)) is not None:
            jsonschema.validate(json.loads(found), schema)
    assert delivered(text, schema) == text


def of(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("text", "schema", "wanted"),
    [
        ("{'a': 0.10000000000000000001}", {}, '{"a":0.10000000000000000001}'),
        ('{"a": null}', of(a={"type": "string", "nullable": True}), '{"a": null}'),
        ('{"a": null}', of(a={"enum": ["x"], "default": None}), '{"a": null}'),
        (
            '{"a": {"b": "1"}}',
            of(a={"anyOf": [{"$ref": "#"}, {"type": "null"}]}, b={"type": "integer"}),
            '{"a":{"b":1}}',
        ),
        ('{"a": "007"}', of(a={"type": "integer"}), None),
        ('{"a": NaN}', {}, None),
        ('{"a": 1}, dry_run true', {}, None),
        ('{"a": 1}<dry_run>', {}, None),
        ('{"a": 1} Let me check.', {}, None),
        ('{"cents": 50000} Sorry, I meant 500', {}, None),
        ('{"cents": 50000} // no, 500', {}, None),
        ('{"cents": 5} /* or 6 */ {"cents": 5}', {}, None),
        ('{"a": [1, 2]} ...', {}, None),
        ('{"a": 1}}.\n```', {}, '{"a":1}'),
        ('{"a": [1, 2, /* and the other 97 */]}', {}, None),
        ('{"a": [{"b": 1 # one of many\n}]}', {}, None),
        ('{"a": 1, // … and the rest\n}', {}, None),
        ('{"a": [1], // the nearer one\n"b": 2}', {}, '{"a":[1],"b":2}'),
        ('{"a": "mW"}', of(a={"enum": ["kW", "MW"]}), None),
        ('{"a": "10 mb"}', of(a={"enum": ["10MB"]}), None),
        ('{"a": "10 MB"}', of(a={"enum": ["10MB"]}), '{"a":"10MB"}'),
        ('{"a": "Open"}', of(a={"enum": ["open"]}), '{"a":"open"}'),
        ('{"A": null}', {"additionalProperties": {"type": "string"}}, None),
        ("{'a': 1, 'a': 2}", {}, None),
        ('{"a": 1}, "b": 2}', {}, None),
        ('{"a": "x" "b": "y"}', {}, None),
        ('{"a": "it\\\'s"}', {}, None),
        (repr({"a": "\N{NO-BREAK SPACE}"}), {}, None),
        (repr({"a": "\U000e0067"}), {}, None),
        ('{"a": 1}', {"type": "dict"}, '{"a": 1}'),
        ('{"a": 1}', {"$ref": "http://127.0.0.1:9/schema"}, '{"a": 1}'),
    ],
)
def test_edges(text, schema, wanted):
    assert delivered(text, schema) == wanted


def test_only_a_lenient_read_tool_gets_a_guess():
    assert delivered('{"q": paris}', {}) is None
    assert delivered('{"q": paris}', {}, {"defaults": {"effect": "read", "lenient": True}}) == '{"q":"paris"}'


def test_a_schema_whose_references_multiply_is_not_used():
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {
        "d60": {"required": ["x"]}
    }
    assert delivered("{}", {"$ref": "#/$defs/d0", "$defs": definitions}) == "{}"
