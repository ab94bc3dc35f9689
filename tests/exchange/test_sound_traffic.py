"""Replies of hosted providers that look odd and are sound. They must not be changed."""

import json

import pytest
from aiohttp import web

from tests.rig import wire
from tests.rig.offline import payloads
from tests.rig.servers import answering, streaming
from tests.rig.talk import DONE, FINE, FORMS, GOOD, PARIS, SLOPPY, Talk
from tests.rig.wire import Say

APIS = ["chat", "responses", "messages"]


@pytest.fixture
async def url(running):
    return (await running()).url


def reply(api, stream, say, stop=None, **fields):
    """The reply's body or events, with more fields in its envelope."""
    if api == "messages":
        if not stream:
            return [json.dumps(wire.messages_whole(say) | fields).encode()]
        start, *rest = wire.messages_events(say)
        (event,) = payloads(start)
        return wire.sse([event | {"message": event["message"] | fields}], True) + rest
    if api == "responses":
        final = wire.response(say) | fields
        return wire.response_events(final) if stream else [json.dumps(final).encode()]
    message, stop = wire.chat_message(say, 1), stop or wire.finish(say)
    if not stream:
        return [json.dumps(wire.chat_whole(message, stop) | fields).encode()]
    *chunks, done = wire.chat_events(wire.chat_steps(message, stop))
    return [*wire.sse([chunk | fields for chunk in payloads(b"".join(chunks))]), done]


def sending(stream, pieces):
    return streaming(pieces) if stream else answering(200, pieces[0])


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_a_mended_reply_keeps_the_fields_that_are_not_the_proxys(url, provider, api, stream):
    provider.play(sending(stream, reply(api, stream, SLOPPY, service_tier="flex")))
    got = await Talk(url, api, stream).post()
    values = payloads(got.raw) if stream else [json.loads(got.raw)]
    envelopes = [
        one for value in values for one in (value, *value.values()) if isinstance(one, dict) and "model" in one
    ]
    assert json.loads(got.calls[0][1]) == PARIS and {one.get("service_tier") for one in envelopes} == {"flex"}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_plain_stop_under_a_named_tool_choice_is_no_fault(url, provider, stream):
    provider.play(sending(stream, sent := reply("chat", stream, GOOD, "stop")))
    got = await Talk(url, "chat", stream).post(tool_choice={"type": "function", "function": {"name": "get_weather"}})
    assert got.raw == b"".join(sent)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stop", ["end_turn", "stop_sequence"])
async def test_silence_after_a_result_ends_a_turn_on_messages(url, provider, stream, stop):
    talk = Talk(url, "messages", stream)
    provider.play(GOOD, Say(stop=stop), DONE)
    await talk.ask()
    assert (await talk.answer(FINE)).text == "" and talk.reply["stop_reason"] == stop and len(provider.raw) == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_silence_may_be_a_stop_sequence_that_chat_does_not_report(url, provider, stream):
    provider.play(Say(), DONE)
    assert (await Talk(url, "chat", stream).ask(stop=["END"])).text == "" and len(provider.raw) == 1


async def test_a_programs_call_that_comes_in_message_start_keeps_its_ending(url, provider):
    caller = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    block = {"type": "tool_use", "id": "toolu_1", "name": "search", "input": {"q": "x"}, "caller": caller}
    message = wire.messages_whole(Say()) | {"content": [block], "stop_reason": "tool_use"}
    sent = wire.sse([{"type": "message_start", "message": message}, {"type": "message_stop"}], True)
    provider.play(streaming(sent))
    assert (await Talk(url, "messages", True).post()).raw == b"".join(sent) and len(provider.raw) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_consecutive_assistant_messages_stay_in_order(url, provider, stream):
    talk = Talk(url, "messages", stream)
    talk.history += [
        {"role": "assistant", "content": wire.messages_whole(GOOD)["content"]},
        {"role": "assistant", "content": [{"type": "text", "text": "One moment."}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1_0", "content": FINE}]},
    ]
    provider.play(sending(stream, reply("messages", stream, DONE)))
    await talk.post()
    assert [body["messages"] for body in provider.bodies] == [talk.history]


@pytest.mark.parametrize("api", APIS)
async def test_a_stream_that_names_no_type_is_inspected(url, provider, api):
    async def untyped(_):
        return web.Response(body=b"".join(reply(api, True, SLOPPY)))

    provider.play(untyped)
    got = await Talk(url, api, True).post()
    assert [(name, json.loads(arguments)) for name, arguments in got.calls] == [("get_weather", PARIS)]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_that_a_compaction_block_adds_is_not_unknown(url, provider, stream):
    talk, added = Talk(url, "messages", stream), {"type": "tool_addition", "tool": {"name": "archive"}}
    talk.history += [
        {"role": "assistant", "content": [{"type": "compaction", "content": "So far.", "tool_changes": [added]}]},
        {"role": "user", "content": "Go on."},
    ]
    provider.play(sending(stream, sent := reply("messages", stream, wire.call("archive", {}))))
    assert (await talk.post()).raw == b"".join(sent) and len(provider.raw) == 1
