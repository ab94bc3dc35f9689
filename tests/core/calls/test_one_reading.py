"""Names and values that are repaired only where they have one reading."""

import json

import pytest

from proxy.core.calls import names
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import Accept, ModelReply, StopReason, ToolCall, ToolSet

WORDS = {"type": "array", "items": {"type": "string"}}


@pytest.mark.parametrize(
    ("name", "declared", "meant"),
    [
        ("find_cards", ["notes-find_cards", "mail-send"], "notes-find_cards"),
        ("send", ["notes-find_cards", "mail-send"], "mail-send"),
        ("functions.findCards", ["mcp__notes__find_cards"], "mcp__notes__find_cards"),
        ("notes__find", ["mcp__notes__find", "mcp__mail__find"], "mcp__notes__find"),
        ("find", ["notes.find"], "notes.find"),
        ("find_cards", ["mcp_notes_find_cards"], "mcp_notes_find_cards"),
        ("find_cards", ["notes_find_cards", "notes_add_card"], "notes_find_cards"),
        ("find", ["find", "notes-find"], "find"),
        ("find", ["notes__find", "mail__find"], None),
        ("cards", ["notes-find_cards"], None),
        ("cards", ["mcp__notes__find-cards"], None),
        ("user", ["delete-user", "delete-post"], None),
        ("push", ["force-push", "notes-find_cards"], None),
        ("order_status", ["reset_order_status", "reset_password"], None),
        ("lock_door", ["unlock_door"], None),
    ],
)
def test_a_name_without_its_servers_prefix(name, declared, meant):
    assert names.resolve(name, declared) == meant


def test_a_name_may_be_that_of_a_tool_which_the_request_does_not_show():
    assert names.resolve("find", ["notes__find"], partial=True) is None


@pytest.mark.parametrize(
    ("schema", "written", "delivered"),
    [
        ({"enum": ["next_day", "standard"]}, "Next Day", "next_day"),
        ({"type": "array", "items": {"enum": ["in-stock", 3]}}, ["IN_STOCK", "3"], ["in-stock", 3]),
        ({"anyOf": [{"const": "nextDay"}, {"type": "null"}]}, "next_day", "nextDay"),
        ({"enum": ["mB", "Mb"]}, "mb", None),
        ({"enum": ["date"]}, "-date", None),
        ({"enum": ["A", "B"]}, "a-", None),
        ({"enum": ["15x"]}, "1.5x", None),
        (WORDS, {"item": ["a", "b"]}, ["a", "b"]),
        ({"type": "array", "items": {"properties": {"w": WORDS}}}, {"item": [{"w": {"item": []}}]}, [{"w": []}]),
        (WORDS, {"item": "a"}, None),
        (WORDS, {"item": ["a"], "more": 1}, None),
        ({"type": "array", "items": {"properties": {"item": WORDS}}}, {"item": ["a"]}, None),
        ({"enum": ["sea"], "default": "any"}, "any", "any"),
        ({"properties": {"n": {"minimum": 1, "default": 0}}}, {"n": 0}, {"n": 0}),
        ({"type": "integer", "default": "10"}, "10", 10),
        ({"enum": ["sea"], "default": "any"}, "all", None),
        ({"type": "array", "default": 0}, False, None),
    ],
)
def test_a_value_that_breaks_its_schema(schema, written, delivered):
    toolset = ToolSet({"f": Schema({"type": "object", "properties": {"v": schema}, "required": ["v"]})})
    reply = ModelReply((ToolCall("c", "f", json.dumps({"v": written})),), announced=True)
    verdict = judge(reply, JudgeContext(toolset, Policy()))
    assert (json.loads(verdict.calls[0].arguments)["v"] if isinstance(verdict, Accept) else None) == delivered
    assert written != delivered or not verdict.actions


def test_an_object_with_undeclared_keys_is_not_taken_for_a_python_calls_arguments():
    toolset = ToolSet({"f": Schema({"properties": {"filters": {"type": "object"}}})})
    assert read_text('f({"colour": "red"})', StopReason.COMPLETE, toolset, lift=True) is None
