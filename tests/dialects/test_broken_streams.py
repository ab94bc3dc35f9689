"""Streams that break their protocol reach the real SDKs well formed, with all their text."""

import json
import re

import pytest

from proxy.core.schemas.schema import Schema
from proxy.core.values import ToolSet
from proxy.dialects.registry import MESSAGES
from proxy.dialects.stream.buffer import StreamBuffer
from tests.rig import wire
from tests.rig.servers import answering, streaming
from tests.rig.talk import CUT_OFF, FORMS, GOOD, PARIS, SLOPPY, Talk
from tests.rig.wire import Say

BATCH = GOOD.calls + wire.call("book", {"q": "x"}).calls
REPLIES = {
    "text": (Say("It is sunny today."), []),
    "calls": (Say("", BATCH), [("get_weather", PARIS), ("book", {"q": "x"})]),
    "both": (Say("I will look.", BATCH), [("get_weather", PARIS), ("book", {"q": "x"})]),
}


def without_events(*endings):
    return lambda events: [one for one in events if not one["type"].endswith(endings)]


def without_fields(*fields, of=""):
    return lambda events: [
        {key: value for key, value in one.items() if not (key in fields and one["type"].endswith(of))} for one in events
    ]


def all_at_zero(field):
    return lambda events: [one | {field: 0} if field in one else one for one in events]


def twice(ending):
    return lambda events: [one for one in events for _ in range(1 + one["type"].endswith(ending))]


def with_output(change):
    def changed(events):
        final = events[-1]["response"]
        return [*events[:-1], events[-1] | {"response": final | {"output": change(final["output"])}}]

    return changed


def text_in_a_thought(events):
    thought = {"type": "thinking", "thinking": "", "signature": ""}
    return [one | {"content_block": thought} if "text" in one.get("content_block", ()) else one for one in events]


def text_in_reasoning(events):
    thought = {"output_index": 0, "item": {"type": "reasoning", "id": "rs_9", "summary": []}}
    rest = [one for one in events[1:] if one.get("item_id", one.get("item", {}).get("id")) != "msg_1"]
    deltas = [one | {"item_id": "rs_9"} for one in events if one["type"].endswith("text.delta")]
    steps = [{"type": f"response.output_item.{step}"} | thought for step in ("added", "done")]
    return [events[0], steps[0], *deltas, steps[1], *rest]


def usage_apart(events):
    usage = {"type": "message_delta", "delta": {"stop_reason": None}, "usage": {"output_tokens": 10}}
    return [*without_fields("usage")(events[:-1]), usage, events[-1]]


def with_blank_fields(blank):
    fields = dict.fromkeys(("text", "partial_json", "thinking", "signature"), blank)
    return lambda events: [
        one | {"delta": fields | one["delta"]} if one["type"] == "content_block_delta" else one for one in events
    ]


def renamed(output):
    return [one | {"id": f"{one['id']}x", "call_id": f"c{one['id']}"} if "call_id" in one else one for one in output]


FAULTS = {
    "messages": {
        "no index": without_fields("index"),
        "no index on deltas": without_fields("index", of="delta"),
        "no index on starts": without_fields("index", of="start"),
        "one index": all_at_zero("index"),
        "no block stop": without_events("block_stop"),
        "no start": without_events("message_start"),
        "no stop": without_events("message_stop"),
        "no stop reason": without_events("message_delta"),
        "no usage": without_fields("usage"),
        "usage apart": usage_apart,
        "two starts": twice("message_start"),
        "two stops": twice("stop"),
        "text in a thought": text_in_a_thought,
        "null fields": with_blank_fields(None),
        "empty fields": with_blank_fields(""),
    },
    "responses": {
        "no index": without_fields("output_index"),
        "no index or id": without_fields("output_index", "item_id", "content_index", "sequence_number"),
        "one index": all_at_zero("output_index"),
        "no start": without_events("created"),
        "nothing added": without_events("added"),
        "no item done": without_events("item.done"),
        "nothing done": without_events("done"),
        "no arguments done": without_events("arguments.done"),
        "no text deltas": without_events("text.delta"),
        "only done items": without_events("added", "delta", "text.done", "part.done", "arguments.done"),
        "only the final output": without_events("added", "delta", "done"),
        "empty final output": with_output(lambda output: []),
        "final output lacks an item": with_output(lambda output: output[1:]),
        "final output has more": with_output(lambda out: [{"type": "reasoning", "id": "rs_9", "summary": []}, *out]),
        "final output has new ids": with_output(renamed),
        "text in reasoning": text_in_reasoning,
    },
}


@pytest.mark.parametrize(("api", "fault"), [(api, fault) for api in FAULTS for fault in FAULTS[api]])
async def test_a_broken_stream_is_well_formed_without_asking_again(running, provider, api, fault):
    url = (await running({})).url
    for say, calls in REPLIES.values():
        sound = wire.messages_events(say) if api == "messages" else wire.response_events(wire.response(say))
        events = FAULTS[api][fault]([json.loads(one.partition(b"data: ")[2]) for one in sound])
        provider.play(streaming(wire.sse(events, named=True)))
        got = await Talk(url, api, True).ask()
        assert (got.text, got.calls, len(provider.requests)) == (say.text, calls, 1)


async def test_events_with_no_name_get_one(running, provider):
    provider.play(streaming([one.partition(b"\n")[2] for one in wire.messages_events(Say("On it.", GOOD.calls))]))
    got = await Talk((await running({})).url, "messages", True).ask()
    assert (got.text, got.calls) == ("On it.", [("get_weather", PARIS)])


async def test_a_choice_with_no_index_gets_one(running, provider):
    events = wire.chat_events(wire.chat_steps({"content": "It is sunny."}, "stop"), usage=True)
    provider.play(streaming([one.replace(b'"index": 0, ', b"") for one in events]))
    assert (await Talk((await running({})).url, "chat", True).ask()).text == "It is sunny."


@pytest.mark.parametrize(
    ("api", "old", "new"),
    [
        ("responses", b'{"type": "response.c', b'{"item_id": null, "type": "response.c'),
        ("messages", b'"type": "tool_use"', b'"type": "tool_use", "toolset_name": null'),
    ],
)
async def test_a_null_field_is_one_that_is_not_there(running, provider, api, old, new):
    replies = [
        wire.messages_events(say) if api == "messages" else wire.response_events(wire.response(say, number), 8)
        for number, say in enumerate((CUT_OFF, SLOPPY))
    ]
    assert all(old in b"".join(events) for events in replies)
    provider.play(*(streaming([one.replace(old, new) for one in events]) for events in replies))
    assert (await Talk((await running({})).url, api, True).ask()).calls == [("get_weather", PARIS)]


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_a_reply_with_nan_in_its_statistics_is_judged_like_any_other(running, provider, api, stream):
    talk = Talk((await running({})).url, api, stream)
    provider.play(wire.call("get_weather", PARIS | {"days": "3"}))
    await Talk(provider.url, api, stream).ask()
    odd = re.sub(rb'(?m)^(data: )?\{(?=\s*")', rb'\1{"speed": NaN, "logprob": -Infinity, ', provider.sent[0])
    provider.play(streaming([odd]) if stream else answering(200, odd))
    assert b"NaN" in odd and (await talk.ask()).calls == [("get_weather", PARIS)] and len(provider.raw) == 1


def test_after_a_fault_the_events_of_its_chunk_are_relayed_in_order():
    events = wire.messages_events(Say("Let me check.", GOOD.calls))
    decoder = MESSAGES.decoder({}, ToolSet({"get_weather": Schema({})}))
    decode = decoder.decode
    decoder.decode = lambda raw, data: 1 / 0 if data["type"] == "message_delta" else decode(raw, data)
    buffer = StreamBuffer(decoder, True, True)
    with pytest.raises(ZeroDivisionError):
        buffer.feed(b"".join(events))
    assert buffer.unsent() == b"".join(events)
