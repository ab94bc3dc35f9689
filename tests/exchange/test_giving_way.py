"""What would have gone well with no proxy goes well through it, on every API."""

import asyncio
import json

import pytest

from proxy.core.calls.feedback import EXHAUSTED
from proxy.http.client_stream import KEEP_ALIVE_EVERY
from tests.rig import wire
from tests.rig.servers import QUICK_KEEP_ALIVE, Proxy, answering, streaming, until
from tests.rig.talk import CUT_OFF, DONE, FINE, FORMS, GOOD, PARIS, WEATHER, Talk
from tests.rig.wire import Say, call

INCOMPLETE = call("get_weather", {"city": "Paris"})
CLOSED = WEATHER | {"parameters": WEATHER["parameters"] | {"additionalProperties": False}}


@pytest.fixture(params=FORMS, ids=str)
async def talk(running, request):
    return Talk((await running()).url, *request.param)


@pytest.mark.parametrize("say", [INCOMPLETE, call("replace", {"a": 1})], ids=["schema", "name"])
async def test_a_well_formed_call_reaches_the_agent_in_the_end(talk, provider, say):
    provider.play(say)
    ((name, arguments),) = say.calls
    assert (await talk.ask()).calls == [(name, json.loads(arguments))] and len(provider.raw) >= 3


@pytest.mark.parametrize(
    "say",
    [
        call("get_weather", {"city": "Paris"}, cut=True),
        Say('<tool_call>{"name": "get_weather", "arguments": {"city": "Paris"}}</tool_call>'),
        call("get<|x|>thing", {}),
        Say(calls=INCOMPLETE.calls + call("book", '{"q": "a" "b"}').calls),
    ],
    ids=["cut", "lifted", "markup", "beside an unreadable one"],
)
async def test_after_any_other_bad_call_the_agent_gets_the_first_reply_as_it_came(talk, provider, say):
    provider.play(say)
    direct = await talk.post(provider.url)
    provider.play(say, Say("Again.", CUT_OFF.calls, cut=True))
    assert await talk.post() == direct and len(provider.raw) >= 3


async def test_a_policy_can_ask_for_a_message_instead(running, provider):
    provider.play(INCOMPLETE)
    assert (await Talk((await running({"repair": {"on_exhausted": "message"}})).url).ask()).text == EXHAUSTED


@pytest.mark.parametrize("say", [call("get_weather", PARIS | {"why": "x"}), call("alias", {})], ids=["key", "name"])
@pytest.mark.parametrize(("result", "asked"), [(FINE, False), ("Error: invalid arguments", True)])
async def test_what_ran_with_success_is_not_asked_again(talk, provider, say, result, asked):
    talk.tools = [CLOSED]
    provider.play(say)
    await talk.ask()
    provider.play(say)
    assert (await talk.answer(result)).calls and (len(provider.raw) > 1) == asked


async def hang_up(request):
    request.transport.abort()
    await asyncio.sleep(1)


@pytest.mark.parametrize("failure", [answering(400, {"error": {"message": "Prompt is too long"}}), hang_up])
async def test_when_asking_again_fails_the_agent_gets_the_first_reply(talk, provider, failure):
    provider.play(Say("On it.", INCOMPLETE.calls), failure, answering(403, {}))
    got = await talk.ask()
    assert (got.text, got.calls) == ("On it.", [("get_weather", {"city": "Paris"})])


async def test_a_rate_limit_in_mid_stream_is_waited_out_within_bounds(talk, provider):
    limited = answering(429, {"error": {"message": "Slow down."}}, **{"retry-after-ms": "5"})
    provider.play(CUT_OFF, limited)
    got = await talk.post()
    assert got.stop in ("length", "incomplete", "max_tokens") and len(provider.raw) == (5 if talk.stream else 2)
    provider.play(CUT_OFF, *[limited] * talk.stream, GOOD)
    assert (await talk.ask()).calls == [("get_weather", PARIS)]


async def test_the_texts_of_two_attempts_are_kept_apart(talk, provider):
    provider.play(Say("Let me check.", CUT_OFF.calls), Say("Sorry, which city?"))
    assert (await talk.ask()).text == "Let me check.\n\n" * talk.stream + "Sorry, which city?"


@pytest.mark.parametrize(("repair", "tokens"), [({}, 100), ({"usage": "sum"}, 200)])
async def test_a_client_that_sizes_its_context_from_usage_gets_the_last(running, provider, repair, tokens):
    provider.play(CUT_OFF, GOOD)
    talk = Talk((await running({"repair": repair})).url)
    assert (await talk.ask(extra_headers={"User-Agent": "opencode/1.19"})).tokens == tokens


async def test_a_held_call_keeps_the_stream_alive_with_events(provider, http):
    """The provider withholds the end of each call until the raw client has had three events that say nothing."""
    chat = wire.chat_events(wire.chat_steps(wire.chat_message(GOOD, 1), "tool_calls", 8), usage=True)
    responses = wire.response_events(wire.response(GOOD), 20)
    body, alive = {"messages": [], "tools": [{"function": WEATHER}], "stream": True}, asyncio.Event()

    async def held(request):
        events = chat if request.path.endswith("completions") else responses

        async def rest(_, stream):
            await stream.write(events[-4][:-3])
            while not alive.is_set():  # it still writes, but never finishes this event
                await stream.write(b" ")
                await asyncio.sleep(0.01)
            await stream.write(events[-4][-3:] + b"".join(events[-3:]))

        return await streaming(events[:-4], then=rest)(request)

    provider.play(held)
    async with asyncio.timeout(30), Proxy(f"{provider.url}/v1", timers=QUICK_KEEP_ALIVE) as proxy:
        got = asyncio.gather(Talk(proxy.url, "chat", True).ask(), Talk(proxy.url, "responses", True).ask())
        await until(lambda: len(provider.raw) == 2)
        async with http.post(f"{proxy.url}/v1/chat/completions", json=body) as reply:
            for _ in range(4):  # the first one has the role
                event = await reply.content.readuntil(b"\n\n")
                assert event.startswith(b"data:") and b"tool_calls" not in event
            alive.set()
            assert [one.calls for one in await got] == [[("get_weather", PARIS)]] * 2


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_provider_that_stalls_in_its_first_reply_looks_stalled(provider, http, api):
    events = {
        "chat": wire.chat_events(wire.chat_steps(wire.chat_message(GOOD, 1), "tool_calls")),
        "responses": wire.response_events(wire.response(GOOD)),
        "messages": wire.messages_events(GOOD),
    }[api]
    provider.play(streaming(events[:4], then=lambda *_: asyncio.sleep(30)))
    async with Proxy(f"{provider.url}/v1", timers=QUICK_KEEP_ALIVE) as proxy:
        talk = Talk(proxy.url, api, True)
        talk.client = talk.client.with_options(timeout=0.5)
        with pytest.raises(Exception) as raised:
            async with asyncio.timeout(10):
                await talk.ask()
        assert raised.typename in ("ReadTimeout", "APITimeoutError")


def test_a_keep_alive_is_due_after_five_seconds():
    assert KEEP_ALIVE_EVERY == 5


async def test_what_cannot_be_inspected_is_said_once(running, provider):
    proxy = await running({"log": {"format": "json"}})
    provider.play(GOOD)
    for _ in range(2):
        talk = Talk(proxy.url)
        talk.history += [{"role": "assistant", "content": "Calling tools: …"}, {"role": "user", "content": "Seen: 3"}]
        await talk.ask(tool_choice="required")
    provider.play(DONE)
    await Talk(proxy.url).ask()
    assert proxy.log.read_text().count("plain_text_history") == 1


@pytest.mark.parametrize(
    "worse", [CUT_OFF, Say(), answering(200, b"<html>"), streaming([], then=lambda request, _: hang_up(request))]
)
async def test_a_call_that_the_agent_may_have_is_not_lost_to_worse_attempts(talk, provider, worse):
    provider.play(INCOMPLETE, worse)
    assert (await talk.ask()).calls == [("get_weather", {"city": "Paris"})]
