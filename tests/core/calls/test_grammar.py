import jsonschema

from proxy.core.calls.grammar import grammar_for
from proxy.core.schemas.schema import Schema
from proxy.core.values import ToolSet

TREE = {"properties": {"$ref": {"$ref": "#/$defs/n"}, "more": {"$ref": "#"}}, "$defs": {"n": {"type": "integer"}}}
TOOLSET = ToolSet({"flat": Schema({}), "tree": Schema(TREE)})


def allows(value, toolset=TOOLSET):
    return jsonschema.Draft202012Validator(grammar_for(["flat", "tree"], toolset)).is_valid(value)


def test_references_hold_inside_the_grammar():
    assert allows({"name": "tree", "arguments": {"more": {"$ref": 1}}})
    assert not allows({"name": "tree", "arguments": {"more": {"$ref": "one"}}})


def test_an_answer_is_allowed_unless_a_call_is_demanded():
    assert allows({"answer": "No."}) and not allows({"answer": "No."}, TOOLSET.replace(required=True))
