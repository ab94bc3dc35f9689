"""Stored conversations, and what is not ours to judge."""

import json

import openai
import pytest

from proxy.core.calls.feedback import EXHAUSTED, MAY_BE_A_REPEAT
from proxy.core.loop.commands import Ask
from proxy.dialects.registry import RESPONSES
from tests.rig import wire
from tests.rig.offline import buffer_for, exchange, payloads, prepared
from tests.rig.servers import answering, streaming
from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, PARIS, SLOPPY, TOOLS, Talk, check_events, offered

POLICY = {"tools": {"search": {"effect": "read"}, "pay": {"idempotency_arg": "request_id"}}}
LEAK = wire.Say('[TOOL_CALLS]get_weather{"city": "Paris", "days": 3}')


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
async def talk(running, request):
    return Talk((await running(POLICY)).url, "responses", request.param)


async def follow(talk, *results):
    talk.history = []
    return await talk.answer(*results, previous_response_id=talk.last.id)


@pytest.mark.parametrize("first", [(CUT_OFF, GOOD), (LEAK,), (SLOPPY,)], ids=["reprompt", "lift", "repair"])
async def test_a_rewritten_reply_is_continued_from_its_parent(talk, provider, first):
    provider.play(wire.call("book", {"q": "x"}), *first, DONE)
    parent = await talk.ask()
    assert (await follow(talk, "Booked.")).calls == [("get_weather", PARIS)]
    assert (await follow(talk, FINE)).text == "Done."
    body = provider.bodies[-1]
    assert body["previous_response_id"] == parent.id and not provider.refused
    assert [item.get("output") for item in body["input"] if "output" in item] == ["Booked.", FINE]


@pytest.mark.parametrize(("second", "calls"), [(DONE, []), (GOOD, [("get_weather", PARIS)])], ids=["quoted", "meant"])
async def test_a_call_after_prose_may_quote_a_stored_turn_and_is_asked_about(talk, provider, second, calls):
    provider.play(wire.call("search", {"q": "x"}), DONE, wire.Say(f"It said: {LEAK.text}"), second)
    await talk.ask()
    await follow(talk, LEAK.text)
    talk.history = [{"role": "user", "content": "What did the page say?"}]
    got = await talk.ask(previous_response_id=talk.last.id)
    assert got.calls == calls and (calls or got.text == f"It said: {LEAK.text}")


@pytest.mark.parametrize(
    ("written", "delivered"),
    [("We had 12 items cut from the list.", True), ("a […900 characters cut…] z", False), ("[...3 items cut]", False)],
    ids=["prose", "marker", "respelt"],
)
async def test_in_a_stored_conversation_only_a_markers_whole_form_withholds_a_call(talk, provider, written, delivered):
    provider.play(GOOD, wire.call("book", {"q": written}))
    await talk.ask()
    talk.history = [{"type": "function_call_output", "call_id": talk.last.ids[0], "output": FINE}]
    got = await talk.post(previous_response_id=talk.last.id)
    assert (len(got.calls), bool(got.error)) == (delivered, not delivered)


async def test_the_budget_holds_across_stored_turns_and_nothing_is_replayed(talk, provider):
    provider.play(wire.call("search", {"q": "x"}))
    await talk.ask()
    for _ in range(5):
        await follow(talk, DOWN)
    assert len(provider.raw) == 6
    provider.play(DONE)
    await follow(talk, DOWN)
    assert "search" not in offered(provider.bodies[0]) and "search" in provider.bodies[0]["instructions"]


async def test_an_idempotency_key_holds_across_stored_turns(talk, provider):
    talk.tools = [wire.tool("pay", cents="integer", request_id="string"), *TOOLS]
    pay = wire.call("pay", {"cents": 5})
    provider.play(pay, GOOD, pay, pay)
    first = await talk.ask()
    await follow(talk, DOWN)
    second, third = await follow(talk, FINE), await follow(talk, "Paid.")
    assert first.calls == second.calls != third.calls


async def test_a_conversation_gets_no_hidden_turn_and_is_not_left_stuck(running, talk, provider):
    provider.play(CUT_OFF)
    got = await talk.post(conversation=f"{talk.key}-default")
    assert (got.calls, got.stop, len(provider.raw)) == (CUT_OFF.calls, "incomplete", 1)
    talk = Talk((await running({"repair": {"on_exhausted": "message"}})).url, "responses", talk.stream)
    provider.play(CUT_OFF, DONE)
    assert (await talk.ask(conversation=talk.key)).text == EXHAUSTED and len(provider.raw) == 1
    talk.history = [{"role": "user", "content": "Well?"}]
    assert (await talk.ask(conversation=talk.key)).text == "Done."


async def test_reasoning_whose_call_was_rejected_is_dropped_if_the_provider_objects(talk, provider):
    provider.play(
        answering(400, {"error": {"message": "Item 'rs_1' was provided without its required following item."}}), DONE
    )
    talk.history += [{"type": "reasoning", "id": f"rs_{n}", "summary": []} for n in (1, 2)]
    talk.history += [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Hi"}]
    await talk.ask()
    assert b"rs_1" not in provider.raw[1] and b"rs_2" in provider.raw[1]


def test_nothing_is_healed_across_a_reference():
    body = {
        "input": [
            {"type": "item_reference", "id": "fc_1"},
            {"type": "function_call_output", "call_id": "a", "output": "x"},
        ]
    }
    assert prepared(body) == body


def test_a_reference_to_the_proxys_own_message_is_filled_in():
    body = prepared({"input": [{"type": "item_reference", "id": "msg_tm1a1b2c3d4e"}]})
    assert body["input"] == [{"role": "assistant", "content": EXHAUSTED}]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reference_to_a_withheld_write_does_not_invite_a_repeat(running, provider, stream):
    proxy = await running({"tools": {"book": {"once": True}}})
    provider.play(wire.call("book", {"q": f"stream {stream}"}))
    await Talk(proxy.url, "responses").ask()
    talk = Talk(proxy.url, "responses", stream)
    assert "already called" in (await talk.ask()).text
    body = prepared({"input": [{"type": "item_reference", "id": talk.history[-1]["id"]}]})
    assert body["input"] == [{"role": "assistant", "content": MAY_BE_A_REPEAT}]


def test_an_output_need_not_follow_its_call_directly():
    made = wire.response(GOOD)["output"][0]
    body = {
        "input": [
            made,
            {"role": "user", "content": "Hurry"},
            {"type": "function_call_output", "call_id": made["call_id"], "output": "x"},
        ]
    }
    assert prepared(body) == body


@pytest.mark.parametrize(
    "item",
    [
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "x"}},
        {"type": "mcp_call", "name": "x", "server_label": "s", "arguments": "{'bad"},
        {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "{'bad"},
        {"type": "function_call", "call_id": "c", "name": "get_weather", "namespace": "crm", "arguments": "{}"},
        {"type": "function_call", "call_id": "c", "name": "found_by_search", "arguments": "{}"},
    ],
    ids=lambda item: item.get("name", item["type"]),
)
def test_other_kinds_of_call_pass_unchanged(item):
    final = wire.response(wire.Say()) | {"output": [item | {"id": "item_1"}]}
    tools = [*TOOLS, {"type": "tool_search"}]
    for stream, chunks in ((False, [json.dumps(final).encode()]), (True, wire.response_events(final))):
        assert exchange(tools, chunks, stream, "responses")[0] == b"".join(chunks)


def test_a_stream_that_dies_after_a_whole_call_is_finished():
    got, _ = exchange(
        TOOLS, wire.response_events(wire.response(wire.Say("On it.", GOOD.calls)))[:-1], True, "responses"
    )
    assert json.loads(check_events(payloads(got))["output"][1]["arguments"]) == PARIS


async def test_a_background_request_is_only_relayed(talk, provider):
    provider.play(wire.call("get_weather", {"days": "3"}))
    assert (await talk.ask(background=True)).calls == [("get_weather", {"days": "3"})]


def function_call(arguments, **rest):
    return {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "get_weather", "arguments": arguments} | rest


@pytest.mark.parametrize(
    "item",
    [
        {"type": "custom_tool_call", "id": "i", "call_id": "c", "name": "sh", "input": "rm -rf src"},
        function_call('{"path": "src', namespace="fs"),
    ],
    ids=["custom", "namespaced"],
)
def test_a_call_that_is_not_judged_is_still_not_delivered_cut_off(item):
    final = wire.response(wire.Say(cut=True)) | {"output": [item]}
    assert isinstance(exchange(TOOLS, [json.dumps(final).encode()], False, "responses")[1], Ask)


@pytest.mark.parametrize("damaged", ["function_call_arguments.done", "output_item.done", "completed"])
def test_copies_of_the_arguments_that_disagree_are_made_to_agree(damaged):
    events = wire.response_events(wire.response(GOOD))
    events = [one.replace(b'\\": 3}', b"") if f"response.{damaged}".encode() in one else one for one in events]
    got, _ = exchange(TOOLS, events, True, "responses")
    assert got != b"".join(events) and json.loads(check_events(payloads(got))["output"][0]["arguments"]) == PARIS


def test_a_text_that_ends_in_a_backtick_does_not_hold_what_follows():
    first, second = (wire.response(wire.Say(text), n)["output"][0] for n, text in enumerate(["See `x`", "More."]))
    events = wire.response_events(wire.response(DONE) | {"output": [first, second]})
    buffer = buffer_for(RESPONSES, {"input": "", "tools": [{"type": "function"} | one for one in TOOLS]})
    live = b"".join(free.raw for event in events for free in buffer.feed(event))
    assert b'"See `x`"' in live and b'"More."' in live


async def test_what_the_provider_has_already_run_survives_a_reprompt(talk, provider):
    sent = {
        "type": "mcp_call",
        "id": "mcp_1",
        "name": "send",
        "server_label": "mail",
        "arguments": "",
        "output": "sent",
    }
    final = wire.response(DONE) | {"output": [sent, function_call("{}")]}
    provider.play(streaming(wire.response_events(final)) if talk.stream else answering(200, final), GOOD)
    await talk.ask()
    assert sent in provider.bodies[1]["input"] and sent in talk.history


async def test_a_turn_without_tools_keeps_the_open_key(talk, provider):
    tools = talk.tools = [wire.tool("pay", cents="integer", request_id="string")]
    provider.play(pay := wire.call("pay", {"cents": 5}), DONE, pay)
    first, talk.tools = await talk.ask(), []
    await follow(talk, DOWN)
    talk.tools, talk.history = tools, [{"role": "user", "content": "Again"}]
    assert (await talk.ask(previous_response_id=talk.last.id)).calls == first.calls


async def test_an_error_does_not_leave_a_conversation_stuck(running, talk, provider):
    talk = Talk((await running({"repair": {"on_exhausted": "error"}})).url, "responses", talk.stream)
    provider.play(CUT_OFF, DONE)
    with pytest.raises(openai.APIError):
        await talk.ask(conversation=talk.key, tool_choice="required")
    assert [(await talk.another().ask(conversation=talk.key)).text for _ in range(2)] == ["Done."] * 2
