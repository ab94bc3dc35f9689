"""No rewrite loses what was said."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.values import Action
from proxy.dialects.anthropic.request import MessagesRequest
from proxy.dialects.openai.chat.request import ChatRequest
from proxy.dialects.openai.responses.request import ResponsesRequest
from proxy.dialects.rewrites.table import ROWS
from proxy.ops.wording import advice_for

pytestmark = pytest.mark.socket_free

PNG = "iVBORw0KGgoAAAANSUhEUg"
HINTS = "cache_control", "stream_options", "parallel_tool_calls", "prompt_cache_key"
BLIND = [row.replace(key=key) for row in ROWS if row.blind for key in (HINTS if row.name == "hint" else [""])]
ENTRIES = st.lists(
    st.tuples(st.sampled_from(["system", "developer", "user", "assistant", "round"]), st.integers(0, 3)), max_size=7
)
READERS = {"chat": ChatRequest, "responses": ResponsesRequest, "messages": MessagesRequest}


def saying(api, word, form):
    """As a string, as parts, beside a blank part and an image, or with a cache mark."""
    kind = "input_text" if api == "responses" else "text"
    image = {
        "chat": {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{PNG}"}},
        "responses": {"type": "input_image", "image_url": f"data:image/jpeg;base64,{PNG}"},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": PNG}},
    }[api]
    text = {"type": kind, "text": word}
    return [word, [text], [text | {"text": " "}, text, image], [text | {"cache_control": {"type": "ephemeral"}}]][form]


def request(api, entries):
    history = [{"role": "assistant", "content": ""}]
    for number, (role, form) in enumerate(entries):
        said, call_id, name = saying(api, f"word{number}.", form), f"call:{number}", "look up"
        history += (
            {
                "chat": [
                    {
                        "role": "assistant",
                        "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": "{}"}}],
                    },
                    {"role": "tool", "tool_call_id": call_id, "content": said},
                ],
                "responses": [
                    {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}"},
                    {"type": "function_call_output", "call_id": call_id, "output": said},
                ],
                "messages": [
                    {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": {}}]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": said}]},
                ],
            }[api]
            if role == "round"
            else [{"role": role, "content": said}]
        )
    schema = {"type": "object", "properties": {"q": {"type": "string", "pattern": "^a"}}}
    tool, told = {"name": "look.up", "parameters": schema}, "word-of-the-system."
    return {"stream_options": {}, "parallel_tool_calls": False, "prompt_cache_key": "k", "store": False} | {
        "chat": {
            "messages": [{"role": "system", "content": told}, *history],
            "tools": [{"function": tool}] * 2,
            "tool_choice": "required",
        },
        "responses": {"instructions": told, "input": history, "tools": [tool] * 2, "tool_choice": "required"},
        "messages": {
            "system": told,
            "messages": history,
            "tools": [{"name": "look.up", "input_schema": schema}] * 2,
            "tool_choice": {"type": "any"},
        },
    }[api]


def assert_nothing_is_lost(body, changed):
    before, after = json.dumps(body), json.dumps(changed)
    for word in ("word-of-the-system.", PNG, '"store": false', *(f"word{number}." for number in range(7))):
        assert before.count(word) == after.count(word), word


@pytest.mark.parametrize("row", BLIND, ids=lambda row: f"{row.name} {row.key}".strip())
def test_each_blind_row_changes_a_request_and_loses_no_word_or_image(row):
    entries = [("user", 2), ("user", 0), ("round", 2), ("developer", 3), ("user", 1), ("assistant", 0), ("system", 0)]
    for api, read in READERS.items():
        changed = row.made_in(body := request(api, entries), read(json.dumps(body).encode()))
        assert changed != body
        assert_nothing_is_lost(body, changed)


@given(st.sampled_from(list(READERS)), ENTRIES, st.sets(st.sampled_from(range(len(BLIND)))))
def test_no_mix_of_blind_rows_loses_a_word_or_an_image(api, entries, chosen):
    changed = body = request(api, entries)
    for at in sorted(chosen):
        changed = BLIND[at].made_in(changed, READERS[api](json.dumps(body).encode()))
    assert_nothing_is_lost(body, changed)


def test_each_row_says_which_setting_would_save_it():
    assert [row.name for row in ROWS if not advice_for(Action(row.kind, row.name))] == []
