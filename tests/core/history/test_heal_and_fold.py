import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core import ids
from tests.rig import wire
from tests.rig.offline import prepared

CALL_IDS = st.lists(st.sampled_from(["a", "b", "c", "", "long" * 20]), max_size=3)
NAMES = st.sampled_from(["f", "a.b", ""])
ARGUMENTS = st.sampled_from(["{}", '{"a": 1}', "", '{"a": "cut', "[1]"])


@st.composite
def histories(draw):
    """Rounds, some of them replayed, and then damaged. Each user and tool says something of its own."""
    messages, numbers = [], itertools.count()

    def round_of(call_ids):
        calls = [(draw(NAMES), draw(ARGUMENTS), one) for one in call_ids]
        messages.append(wire.chat_message(wire.Say(calls=calls), 0))
        messages.extend({"role": "tool", "tool_call_id": one, "content": f"<{next(numbers)}>"} for one in call_ids)

    for _ in range(draw(st.integers(1, 6))):
        messages.append({"role": draw(st.sampled_from(["user", "system"])), "content": f"<{next(numbers)}>"})
        round_of(call_ids := draw(CALL_IDS))
        while call_ids and draw(st.booleans()):
            again = draw(st.permutations(call_ids))[: draw(st.integers(1, len(call_ids)))]
            round_of(call_ids := [ids.replay_id(ids.origin(one), ids.attempt(one) + 1, "") for one in again])
    for damage in draw(st.lists(st.sampled_from(["move", "drop", "copy"]), max_size=3)):
        at = draw(st.integers(0, len(messages) - 1))
        message = messages.pop(at) if damage != "copy" and len(messages) > 1 else messages[at]
        if damage != "drop":
            messages.insert(draw(st.integers(0, len(messages))), message)
    return messages


def as_items(messages):
    for message in messages:
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif message["role"] != "assistant":
            yield message
        for one in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": one["id"], **one["function"]}


@settings(max_examples=400)
@given(histories())
def test_a_strict_provider_accepts_the_outcome_and_a_second_pass_changes_nothing(messages):
    chat = prepared({"messages": messages}, complaint="")
    assert wire.chat_refusal(chat) is None and prepared(chat, complaint="") == chat
    responses = prepared({"input": list(as_items(messages))})
    assert wire.responses_refusal(responses, {}) is None and prepared(responses) == responses
    replayed = "tmr1_" in json.dumps(messages)  # folding is meant to drop the earlier attempts' results
    said = [one["content"] for one in messages if one["content"] and not (replayed and one["role"] == "tool")]
    assert all(one in json.dumps(chat) and one in json.dumps(responses) for one in said)


def test_the_released_replay_id_still_folds():
    def round_of(call_id, content):
        return [
            wire.chat_message(wire.Say(calls=[("f", "{}", call_id)]), 0),
            {"role": "tool", "tool_call_id": call_id, "content": content},
        ]

    history = round_of("call_1", "Error: 503") + round_of("tmr1_02_f0ce5c525372_0a1b2c3d", "fine")
    assert prepared({"messages": history})["messages"] == round_of("call_1", "fine")
