"""Stored conversations, and what is not ours to judge."""

import json

import pytest

from proxy.core.calls.feedback import EXHAUSTED
from tests.rig import wire
from tests.rig.offline import exchange, payloads, prepared
from tests.rig.servers import answering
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


async def test_a_conversation_gets_no_hidden_turn_and_is_not_left_stuck(talk, provider):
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
