"""What a model is told after a rejected call."""

import pytest

from proxy.core.calls.feedback import feedback
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema
from proxy.core.values import ModelReply, ToolCall, ToolSet

SCHEMA = Schema({"properties": {"days": {"type": "integer"}}})
POLICY = Policy.model_validate({"tools": {"search": {"hint": "Answer from memory."}}})
CASE = JudgeContext(ToolSet(dict.fromkeys(("weather", "search", "pay"), SCHEMA)), POLICY, masked=frozenset({"search"}))


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("weather", '{"days": "few"}', ("days", "few", "integer", "Try again.")),
        ("weather", '{"days": ', ("shorter call",)),
        ("wether", "{}", ("no tool named 'wether'", "Try again.")),
        ("search", "{}", ("search is unavailable", "Answer from memory. Go on without it.")),
    ],
)
def test_it_names_the_fault_and_the_next_step_and_no_other_tool(name, arguments, words):
    calls = (ToolCall("id", name, arguments, source={}),)
    reply = ModelReply(calls, announced=True)
    told = feedback(reply, judge(reply, CASE))[-1].text
    assert all(word in told for word in words) and "pay" not in told
