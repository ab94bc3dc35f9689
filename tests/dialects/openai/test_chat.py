"""The corners of Chat Completions."""

import json

import pytest

from proxy.core.loop.commands import Ask, Deliver
from proxy.dialects.openai.chat.request import ChatRequest
from tests.rig import wire
from tests.rig.offline import chat_result, exchange, payloads, prepared
from tests.rig.servers import answering, streaming
from tests.rig.talk import CUT_OFF, DONE, FINE, GOOD, PARIS, SLOPPY, TOOLS, WEATHER, Talk


def whole(*says, finish=None):
    choices = [wire.chat_whole(wire.chat_message(say, 1), finish or wire.finish(say))["choices"][0] for say in says]
    return json.dumps({"id": "c", "choices": [one | {"index": at} for at, one in enumerate(choices)]}).encode()


def test_with_several_choices_repair_is_local():
    got, _ = exchange(TOOLS, [whole(SLOPPY, CUT_OFF, GOOD)], False, n=3)
    messages = [choice["message"] for choice in json.loads(got)["choices"]]
    assert json.loads(messages[0]["tool_calls"][0]["function"]["arguments"]) == PARIS
    assert messages[1:] == [wire.chat_message(CUT_OFF, 1), wire.chat_message(GOOD, 1)]
    assert [choice["finish_reason"] for choice in json.loads(got)["choices"]] == ["tool_calls", "length", "tool_calls"]


def test_interleaved_choices_are_kept_apart_in_a_stream():
    one, two = (wire.chat_steps(wire.chat_message(say, 1), "tool_calls") for say in (SLOPPY, GOOD))
    steps = [step for pair in zip(one[:-1], two, strict=False) for step in (pair[0], pair[1] | {"index": 1})]
    steps += [step | {"index": 1} for step in two[len(one) - 1 :]] + one[len(two) : -1] + one[-1:]
    got, _ = exchange(TOOLS, wire.chat_events(steps), True, n=2)
    parts = [
        (c["index"], p) for chunk in payloads(got) for c in chunk["choices"] for p in c["delta"].get("tool_calls", ())
    ]
    assert [(index, json.loads(part["function"]["arguments"])) for index, part in parts] == [(0, PARIS), (1, PARIS)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_filtered_reply_is_not_asked_again_and_its_broken_call_is_withheld(stream):
    events = wire.chat_events(wire.chat_steps(wire.chat_message(CUT_OFF, 1), "content_filter"))
    got, step = exchange(TOOLS, events if stream else [whole(CUT_OFF, finish="content_filter")], stream)
    assert isinstance(step, Deliver) and chat_result(got, stream) == ("", []) and b"content_filter" in got


def test_a_refusal_and_a_custom_call_pass_as_they_are():
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "{'not': json"}}
    tools = [{"type": "custom", "custom": {"name": "sql"}}]
    for message, finish in (({"refusal": "No."}, "stop"), ({"tool_calls": [custom]}, "tool_calls")):
        sent = json.dumps(wire.chat_whole(message, finish)).encode()
        request = ChatRequest(json.dumps({"messages": [], "tools": tools}).encode())
        assert request.request.toolset.tools == {"sql": None}
        assert exchange(TOOLS, [sent], False)[0] == sent


@pytest.mark.parametrize("choice", ["none", {"type": "function", "function": {"name": "search"}}])
def test_a_call_that_tool_choice_rules_out_is_asked_again(choice):
    assert isinstance(exchange(TOOLS, [whole(GOOD)], False, tool_choice=choice)[1], Ask)


def test_azures_first_chunk_keeps_its_filter_results_under_the_streams_id():
    early = wire.sse([{"id": "", "choices": [], "prompt_filter_results": [{"safe": True}]}])
    got, _ = exchange(TOOLS, early + wire.chat_events(wire.chat_steps({"content": "Hi there"}, "stop")), True)
    assert {chunk["id"] for chunk in payloads(got)} == {"chat1"} and payloads(got)[0]["prompt_filter_results"]


def test_a_repair_keeps_signatures_and_exact_numbers():
    made = wire.chat_message(SLOPPY, 1)
    made["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "sig"}}
    sent = (
        json.dumps(wire.chat_whole(made, "tool_calls") | {"n": 10**30, "x": "\ud83d"})[:-1]
        + ', "y": 0.10000000000000000001}'
    )
    got, _ = exchange(TOOLS, [sent.encode()], False)
    assert all(kept in got for kept in (b'"sig"', str(10**30).encode(), b"\\ud83d", b"0.10000000000000000001"))


def test_truncation_keeps_the_images_of_a_result():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    result = {"role": "tool", "tool_call_id": "call_1_0", "content": [{"type": "text", "text": "x" * 130_000}, image]}
    text, kept = prepared({"messages": [wire.chat_message(GOOD, 1), result], "tools": [{"function": TOOLS[0]}]})[
        "messages"
    ][1]["content"]
    assert len(text["text"]) <= 120_000 and kept == image


async def test_one_providers_id_rule_is_applied_only_after_its_400(running, provider):
    talk = Talk((await running()).url)
    provider.play(GOOD, answering(400, {"message": "Tool call id was call_x but must have a length of 9."}), DONE)
    await talk.ask()
    await talk.answer(FINE)
    assert [len(body["messages"][2]["tool_call_id"]) == 9 for body in provider.bodies[1:]] == [
        len(talk.history[2]["tool_call_id"]) == 9,
        True,
    ]


async def test_healing_can_be_turned_off(running, provider, http):
    sent = json.dumps({"messages": [wire.chat_message(GOOD, 1)]}).encode()
    async with http.post(f"{(await running({'repair': {'heal': False}})).url}/v1/chat/completions", data=sent) as reply:
        assert (reply.status, provider.raw) == (400, [sent])


@pytest.mark.parametrize("finish", ["MALFORMED_FUNCTION_CALL", "function_call_filter: malformed_function_call"])
def test_geminis_malformed_call_is_asked_again(finish):
    assert isinstance(exchange(TOOLS, [whole(wire.Say("Let me see."), finish=finish)], False)[1], Ask)


@pytest.mark.parametrize(
    "message", ["The output does not match the expected peg-native format", "XML syntax error on line 4: bad"]
)
def test_a_parsers_error_is_asked_again(message):
    assert isinstance(exchange(TOOLS, [json.dumps({"error": {"message": message}}).encode()], False)[1], Ask)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_second_choice_that_nobody_asked_for_is_judged_and_kept(running, provider, http, stream):
    says = wire.Say("Let me check."), SLOPPY
    messages = [wire.chat_message(say, 1) for say in says]
    steps = [
        step | {"index": at}
        for at, say in enumerate(says)
        for step in wire.chat_steps(messages[at], wire.finish(say), 99)
    ]
    choices = [{"index": at, "message": messages[at], "finish_reason": wire.finish(say)} for at, say in enumerate(says)]
    provider.play(streaming(wire.chat_events(steps)) if stream else answering(200, {"choices": choices}))
    body = {"messages": [], "tools": [{"function": WEATHER}], "stream": stream}
    async with http.post(f"{(await running()).url}/v1/chat/completions", json=body) as reply:
        got = await reply.text()
    assert "Let me check." in got and json.dumps('{"city":"Paris","days":3}') in got and len(provider.raw) == 1
