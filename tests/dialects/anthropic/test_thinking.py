"""The provider binds each thinking block to all before it, and no change of the proxy's may void one."""

import json
from dataclasses import replace

import anthropic
import pytest

from proxy.core.shortening.pager import PAGER
from tests.rig import wire
from tests.rig.servers import answering
from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, SLOPPY, Talk, use
from tests.rig.wire import Say, call

LONG = "\n".join(f"line {n}" for n in range(12_000))
SEARCH, BOOK = Say(calls=[("search", '{"q": "x"}', "one")]), call("book", {"q": "x"})
LEAK = '<tool_call>{"name": "book", "arguments": {"q": "x"}}</tool_call>'
THOUGHT = {"type": "thinking", "thinking": "Later."}
STORIES = {  # what the model says, and the results that the agent gives
    "repair": ([SLOPPY], [FINE]),
    "thinking after a repair": ([replace(SLOPPY, blocks=[THOUGHT, {"type": "text", "text": "So."}])], [FINE]),
    "lift": ([Say(f"Booking. {LEAK}")], [FINE]),
    "lift after blank lines": ([Say(f"\n\n{LEAK}\n")], [FINE]),
    "re-prompt": ([CUT_OFF, replace(CUT_OFF, text="Again."), GOOD], [FINE]),
    "lift in a re-prompt": ([replace(CUT_OFF, text="Well."), Say(LEAK)], [FINE]),
    "re-prompt for blank text and a call": ([GOOD, CUT_OFF, replace(CUT_OFF, text="\n"), GOOD], [FINE] * 2),
    "stall": ([Say(), Say("\n"), GOOD], [FINE]),
    "replay": ([SEARCH], [DOWN, DOWN, FINE]),
    "replay in vain": ([SEARCH], [DOWN] * 3),
    "write in doubt": ([BOOK], ["TimeoutError: read timed out"]),
    "truncation": ([GOOD, SEARCH], [FINE, LONG]),
    "paging": ([SEARCH, call(PAGER, {"result": "one", "find": "line 7311"}), GOOD], [LONG, FINE]),
    "budget": ([BOOK] * 7 + [GOOD], [DOWN] * 6 + [FINE]),
}


def thinking(*says):
    return [replace(say, reasoning=f"Thought {at}.") for at, say in enumerate(says)]


def thoughts(messages):
    return [
        one["thinking"]
        for message in messages
        for one in message["content"]
        if isinstance(one, dict) and "thinking" in one
    ]


@pytest.mark.parametrize("story", STORIES)
async def test_thinking_stays_valid_on_later_turns(talk, provider, story):
    says, results = STORIES[story]
    provider.play(*thinking(*says, GOOD, DONE))
    await talk.ask()
    for result in (*results, FINE):
        await talk.answer(result)
    assert talk.last.text == "Done."
    talk.history.append({"role": "user", "content": "Thanks"})
    await talk.ask()
    assert provider.refused == [] and thoughts(provider.bodies[-1]["messages"])[0] == "Thought 0."


async def test_only_the_first_attempts_thinking_is_delivered(talk, provider):
    provider.play(*thinking(CUT_OFF, CUT_OFF, GOOD))
    await talk.ask()
    assert thoughts(talk.history) == ["Thought 0."]


async def test_a_breaker_that_opens_in_mid_conversation_leaves_the_prefix_alone(talk, provider):
    provider.play(*thinking(GOOD))
    await talk.ask(system="Be brief.")
    for _ in range(15):
        await use(provider, talk, "book", DOWN)
    provider.play(*thinking(BOOK, wire.call("get_weather", {"city": "Rome", "days": 1}), DONE))
    assert (await talk.answer(FINE, system="Be brief.")).calls[0][0] == "get_weather"
    assert (await talk.answer(FINE, system="Be brief.")).text == "Done." and provider.refused == []


async def test_thinking_that_the_proxy_voided_is_left_out_of_one_resend(talk, running, provider):
    talk = Talk((await running({"defaults": {"results": {"max_chars": 5000}}})).url, "messages", talk.stream)
    provider.play(*thinking(SEARCH, GOOD))
    await talk.ask()
    await talk.answer(LONG, extra_headers={"X-Toolmend": "off"})
    provider.play(DONE)
    assert (await talk.answer(FINE)).text == "Done."
    assert [len(thoughts(body["messages"])) for body in provider.bodies] == [2, 0]
    provider.play(answering(400, {"error": {"message": "Invalid `signature` in `thinking` block"}}))
    talk.history.pop()
    with pytest.raises(anthropic.BadRequestError, match="signature"):
        await talk.ask()
    assert len(provider.raw) <= 2


async def test_thinking_whose_signature_is_refused_goes(talk, provider):
    provider.play(*thinking(GOOD))
    await talk.ask()
    provider.play(DONE)
    assert (await talk.answer(FINE, system="Something new.")).text == "Done."
    assert len(provider.raw) == 2 and b"signature" not in provider.raw[1]


async def test_a_resend_in_one_conversation_costs_no_other_its_thinking(talk, provider):
    for voided in ({"extra_headers": {"X-Toolmend": "off"}}, {}):
        talk = talk.another()
        provider.play(*thinking(SEARCH, GOOD, DONE))
        await talk.ask()
        await talk.answer(LONG, **voided)
        provider.play(DONE)
        await talk.answer(FINE)
    assert [json.dumps(body).count("Thought") for body in provider.bodies] == [2]
