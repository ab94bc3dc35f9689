import json
import random

import pytest

from proxy.core import ids
from tests.rig import wire
from tests.rig.offline import prepared


def random_history(dice):
    """Rounds, some of them replayed, and then damaged. Returns it with what users and tools last said."""
    messages, numbers = [], iter(range(10**6))

    def round_of(call_ids):
        arguments = ["{}", '{"a": 1}', "", '{"a": "cut', "[1]"]
        calls = [(dice.choice(["f", "f", "a.b", ""]), dice.choice(arguments), one) for one in call_ids]
        messages.append(wire.chat_message(wire.Say(calls=calls), 0))
        messages.extend({"role": "tool", "tool_call_id": one, "content": f"<{next(numbers)}>"} for one in call_ids)

    for _ in range(dice.randint(1, 6)):
        messages.append({"role": dice.choice(["user", "user", "system"]), "content": f"<{next(numbers)}>"})
        call_ids = dice.choices(["a", "b", "c", "", "long" * 20], k=dice.randint(0, 3))
        round_of(call_ids)
        while call_ids and dice.random() < 0.4:
            round_of(call_ids := [ids.replay_of(one) for one in dice.sample(call_ids, dice.randint(1, len(call_ids)))])
    for _ in range(dice.randint(0, 3)):
        at = dice.randrange(len(messages))
        moved = messages.pop(at) if dice.random() < 0.7 and len(messages) > 1 else messages[at]
        if dice.random() < 0.6:
            messages.insert(dice.randint(0, len(messages)), moved)
    return messages


def as_items(messages):
    for message in messages:
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif message["role"] != "assistant":
            yield message
        for one in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": one["id"], **one["function"]}


@pytest.mark.parametrize("seed", range(400))
def test_a_strict_provider_accepts_the_outcome_and_a_second_pass_changes_nothing(seed):
    messages = random_history(random.Random(seed))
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
