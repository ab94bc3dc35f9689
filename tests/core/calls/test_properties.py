"""Seeded properties of the repairer and the judge, with jsonschema as the oracle."""

import json
import random

import jsonschema
import pytest

from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.calls.schema import Schema
from proxy.core.policy.settings import Policy
from proxy.core.values import Accept, ModelReply, Reject, ToolCall, ToolSet
from tests.rig.dice import arguments, schema_for

SEEDS = range(150)


def verdict(text, schema, policy=None):
    case = JudgeContext(ToolSet({"tool": Schema(schema)}), Policy.model_validate(policy or {}))
    return judge(ModelReply((ToolCall("id", "tool", text),), announced=True), case)


def delivered(text, schema, policy=None):
    found = verdict(text, schema, policy)
    return found.calls[0].arguments if isinstance(found, Accept) else None


@pytest.mark.parametrize("seed", SEEDS)
def test_valid_arguments_come_back_byte_for_byte(seed):
    dice = random.Random(seed)
    value = arguments(dice)
    text = json.dumps(value, indent=dice.choice([None, 1, "\t"]), ensure_ascii=dice.random() < 0.5)
    assert verdict(text, schema_for(value)) == Accept((ToolCall("id", "tool", text),))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_proper_prefix_of_an_object_is_accepted(seed):
    value = arguments(random.Random(seed))
    for text in (json.dumps(value, ensure_ascii=False), repr(value)):
        assert [end for end in range(1, len(text)) if not isinstance(verdict(text[:end], {}), Reject)] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_sloppy_forms_are_repaired_to_the_same_value(seed):
    value = arguments(random.Random(seed))
    text, schema = json.dumps(value), schema_for(value)
    stringified = {key: one if isinstance(one, str | None) else json.dumps(one) for key, one in value.items()}
    forms = [repr(value), f"```json\n{text}\n```", json.dumps(text), text[:-1] + ",}", text * 2, f"[{text}]"]
    for form in (*forms, json.dumps({"arguments": value}), json.dumps(stringified)):
        assert json.loads(delivered(form, schema)) == value, form


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_is_delivered_satisfies_the_oracle(seed):
    dice = random.Random(seed)
    value = arguments(dice)
    schema, text = schema_for(value), json.dumps(value)
    for _ in range(30):
        at = dice.randrange(len(text))
        damaged = text[:at] + dice.choice(["", '"', "'", ",", "}", "\\", "0", "\n"]) + text[at + dice.randint(0, 2) :]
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
        ('{"a": 1} Let me check.', {}, '{"a":1}'),
        ('{"A": null}', {"additionalProperties": {"type": "string"}}, None),
        ("{'a': 1, 'a': 2}", {}, None),
        ('{"a": 1}, "b": 2}', {}, None),
        ('{"a": "x" "b": "y"}', {}, None),
        ('{"a": "it\\\'s"}', {}, None),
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
