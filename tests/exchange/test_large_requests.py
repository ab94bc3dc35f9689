"""Requests that wait for the model as bytes alone, and calls that stream in very many events."""

import json

import pytest
from proxy.dialects.readers import MAX_HELD

from proxy.core.results.pages import PAGER
from proxy.core.values import ToolSet
from proxy.dialects.registry import CHAT
from proxy.state.parse_room import MAX_KEPT
from tests.rig import wire
from tests.rig.talk import CUT_OFF, FORMS, GOOD, PARIS, Talk, results_in
from tests.rig.wire import Say, call

LONG = "\n".join(f"📦 {n} ships from {'Porto' if n == 7311 else 'nowhere'}" for n in range(15_000))
TOO_LARGE_TO_KEEP = LONG + "." * (MAX_KEPT // 4)  # an emoji makes each character four bytes


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_a_request_that_was_put_away_is_paged_and_asked_again(running, provider, form):
    talk = Talk((await running()).url, *form)
    provider.play(Say(calls=[("search", '{"q": "x"}', "one")]))
    await talk.ask()
    provider.play(call(PAGER, {"result": "one", "find": " 7311 "}), CUT_OFF, GOOD)
    assert (await talk.answer(TOO_LARGE_TO_KEEP)).calls == [("get_weather", PARIS)] and not provider.refused
    (_, cut), (_, found), *_ = results_in(provider.bodies[2])
    assert "Porto" not in cut and "Porto" in found


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_the_wrapping_of_a_calls_events_is_neither_counted_nor_kept(running, provider, api):
    arguments = PARIS | {"city": "a" * 200_000}
    talk = Talk((await running({"limits": {"max_body": "3MB"}})).url, api, True)
    provider.play(call("get_weather", json.dumps(arguments)))
    assert (await talk.ask()).calls == [("get_weather", arguments)]
    assert len(provider.sent) == 1 and len(provider.sent[0]) > 2 * MAX_HELD


def test_after_a_fault_even_a_long_call_can_be_passed_on_as_it_came():
    message = wire.chat_message(call("get_weather", {"city": "a" * 100_000}), 1)
    events = wire.chat_events(wire.chat_steps(message, "tool_calls"))
    reader = CHAT.streamed.reader(CHAT.streamed.writer({}), ToolSet({}), True)
    passed = b"".join(map(reader.feed, events))
    assert passed + reader.unsent() == b"".join(events) and len(reader.unsent()) > MAX_HELD
