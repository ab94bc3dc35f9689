import json

import pytest

from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema
from proxy.core.values import ModelReply, Reject, StopReason, ToolCall, ToolSet

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
NOTE = {"properties": {"body": TEXT, "folder": TEXT, "dry_run": FLAG}, "required": ["body"]}


def outcome(schema, arguments, stop=StopReason.COMPLETE):
    """The arguments that are delivered, or the rule that they break."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    reply = ModelReply((ToolCall("a", "save", text, source={}),), stop, announced=True)
    verdict = judge(reply, JudgeContext(ToolSet({"save": Schema(schema)}), Policy()))
    return verdict.problems[0].rule if isinstance(verdict, Reject) else json.loads(verdict.calls[0].arguments)


@pytest.mark.parametrize(
    "odd",
    [
        {"type": "any"},
        {"type": "string", "pattern": "("},
        {"$ref": "#/$defs/gone"},
        {"$ref": "other.json"},
        {"type": "string", "required": True},
        {"oneOf": [{"type": "Date"}, TEXT]},
        {"not": {"type": "Date"}},
        "string",
    ],
)
def test_an_odd_property_leaves_the_others_typed_and_validated(odd):
    schema = {"properties": {"odd": odd, "force": FLAG}, "additionalProperties": False}
    assert outcome(schema, {"odd": "x", "force": "false"}) == {"odd": "x", "force": False}
    assert outcome(schema, {"force": "perhaps"}) == "schema"


def test_a_type_in_another_languages_name_is_understood():
    schema = {"type": "dict", "properties": {"age": {"type": "float"}, "rows": {"type": "List"}}}
    assert outcome(schema, {"age": "2.5", "rows": "[1]"}) == {"age": 2.5, "rows": [1]}


@pytest.mark.parametrize(("other", "wanted"), [({"type": "string", "enum": ["all"]}, ["a"]), (TEXT, '["a"]')])
def test_a_list_in_a_string_is_read_unless_the_string_is_valid(other, wanted):
    schema = {"properties": {"tags": {"anyOf": [{"type": "array"}, other]}}}
    assert outcome(schema, {"tags": '["a"]'}) == {"tags": wanted}


@pytest.mark.parametrize("sent", [[{"Body": "b", "dry-run": "true"}], '[{"body": "b", "dryRun": "true"}]'])
def test_a_misspelt_key_is_renamed_at_any_depth(sent):
    schema = {"properties": {"all_notes": {"type": "array", "items": NOTE}}}
    assert outcome(schema, {"allNotes": sent}) == {"all_notes": [{"body": "b", "dry_run": True}]}


@pytest.mark.parametrize(
    ("schema", "extra"),
    [
        (NOTE, {"dryRun": True, "dry_run": False}),
        (NOTE, {"dryRun": True, "DRY_RUN": False}),
        (NOTE | {"additionalProperties": FLAG}, {"dryRun": True}),
        (NOTE | {"patternProperties": {"^d": FLAG}}, {"dryRun": True}),
        ({"properties": {"dry_run": FLAG, "dry-run": FLAG}}, {"dryRun": True}),
    ],
)
def test_a_key_that_may_mean_something_else_stays(schema, extra):
    assert outcome(schema, {"body": "b"} | extra) == {"body": "b"} | extra


@pytest.mark.parametrize(
    "body",
    [
        "<escape>Bulbs<escape>",
        "Bulbs\n<parameter=folder>\ngarden",
        "Bulbs</parameter\n<parameter=folder>\ngarden\n</parameter>",
        "Ann's bulbs</arg_value><arg_key>folder</arg_key><arg_value>garden",
        "Bulbs</body>\n<folder>garden",
        'Bulbs<|"|>,folder:<|"|>garden',
        "Bul<tool_call>\n<function=save>\n<parameter=body>\nBulbs",
        'Bul<tool_call>{"name": "save", "arguments": {"body": "Bulbs',
    ],
)
def test_a_value_that_holds_its_own_calls_markup_is_rejected(body):
    assert outcome(NOTE, {"body": body}) == "markup"
    assert outcome(NOTE, json.dumps({"body": body, "dry_run": 7}).replace("<", "\\u003c")) == "markup"


@pytest.mark.parametrize(
    "body",
    [
        "Write <parameter=folder> to name it, after <function=save> of course.",
        "SAMPLE = '</parameter><parameter=folder>'\n",
        "```\nx</parameter>\n<parameter=folder>\n```",
        '<config>\n<a>1</a>\n<parameter name="folder">3</parameter>\n</config>',
        "<function=save>\n<parameter=folder>\nx\n</parameter>\n</function>",
        "<body>a</body>\n<folder>b</folder>",
        "x</parameter>\n<parameter=depth>",
    ],
)
def test_a_value_that_is_about_markup_is_delivered(body):
    assert outcome(NOTE, {"body": body}) == {"body": body}


@pytest.mark.parametrize(
    "text",
    [
        "<parameter=body>\nb\n</parameter>",
        '<parameter name="body">b</parameter>',
        "<arg_key>body</arg_key><arg_value>b</arg_value>",
    ],
)
def test_arguments_in_markup_are_read_unless_the_reply_was_cut(text):
    assert outcome(NOTE, text) == {"body": "b"}
    assert outcome(NOTE, text, StopReason.CUT) in ("syntax", "cut_off")


@pytest.mark.parametrize("text", ["<function=other><parameter=body>b</parameter></function>", "<parameter=body>b"])
def test_markup_that_is_not_one_whole_call_to_the_tool_is_rejected(text):
    assert outcome(NOTE, text) == "syntax"
