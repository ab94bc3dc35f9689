import json

from proxy.core.loop.commands import OfferedTools, Prompt
from proxy.core.policy.settings import Policy
from proxy.core.resilience.mask import Mask, mask
from proxy.core.values import ToolSet
from proxy.dialects.openai.chat.request import ChatRequest
from tests.rig.wire import tool


def hidden(tools, unavailable, **choice):
    return mask(ToolSet(dict.fromkeys(tools), **choice), dict.fromkeys(unavailable, "breaker"), Policy())


def test_a_final_tool_is_never_masked():
    assert hidden(["final_answer"], ["final_answer"]) == Mask()


def test_a_model_that_must_call_something_is_only_told_unless_it_can_finish():
    told = hidden(["a", "b"], ["a"], required=True)
    assert not told.tools and "a" in told.notice
    assert hidden(["a", "final_answer"], ["a"], required=True).tools == {"a"}


def test_masking_the_last_tool_leaves_a_valid_request():
    body = {
        "messages": [{"role": "system", "content": "Be brief."}],
        "tools": [{"type": "function", "function": tool("a")}],
    }
    request = ChatRequest(json.dumps(body | {"tool_choice": "auto", "parallel_tool_calls": True}).encode())
    written = json.loads(request.write(Prompt(request.request.history, OfferedTools(Mask(frozenset("a"), "No a.")))))
    assert written == {"messages": [{"role": "system", "content": "Be brief.\n\nNo a."}]}
