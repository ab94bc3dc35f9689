"""Requests that are parsed in a thread, and calls that stream in very many events."""

import json

import pytest

from proxy.core.shortening.pager import PAGER
from proxy.dialects.registry import CHAT
from proxy.dialects.stream.buffer import PACKED_FROM
from tests.rig import wire
from tests.rig.offline import buffer_for
from tests.rig.talk import CUT_OFF, FORMS, GOOD, PARIS, Talk, results_in
from tests.rig.wire import Say, call

# Too many rows have the fact for any of them to stand out, so the excerpt lacks it.
LONG = "\n".join(f"📦 {n} ships from {'Porto' if 7311 <= n < 7320 else 'nowhere'}" for n in range(15_000))


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_a_large_request_is_paged_and_asked_again(running, provider, form):
    talk = Talk((await running()).url, *form)
    provider.play(Say(calls=[("search", '{"q": "x"}', "one")]))
    await talk.ask()
    provider.play(call(PAGER, {"result": "one", "find": " 7311 "}), CUT_OFF, GOOD)
    assert (await talk.answer(LONG)).calls == [("get_weather", PARIS)] and not provider.refused
    (_, cut), (_, found), *_ = results_in(provider.bodies[2])
    assert "Porto" not in cut and "Porto" in found


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_the_wrapping_of_a_calls_events_is_not_counted(running, provider, api):
    arguments = PARIS | {"city": "a" * 60_000}
    talk = Talk((await running({"limits": {"max_body": "900KB"}})).url, api, True)
    provider.play(call("get_weather", json.dumps(arguments)))
    assert (await talk.ask()).calls == [("get_weather", arguments)]
    assert len(provider.sent) == 1 and len(provider.sent[0]) > 1_200_000


def test_after_a_fault_even_a_long_call_can_be_passed_on_as_it_came():
    message = wire.chat_message(call("get_weather", {"city": "a" * 100_000}), 1)
    events = wire.chat_events(wire.chat_steps(message, "tool_calls"))
    buffer = buffer_for(CHAT, {"messages": []})
    passed = b"".join(free.raw for event in events for free in buffer.feed(event))
    assert passed + buffer.unsent() == b"".join(events) and len(buffer.unsent()) > 2 * PACKED_FROM
