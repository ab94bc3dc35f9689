"""What holds on every API, streamed or not, through the real SDKs and real sockets."""

import json

import pytest

from proxy.core.calls.feedback import EXHAUSTED
from tests.rig.servers import answering, streaming
from tests.rig.talk import (
    CUT_OFF,
    DONE,
    DOWN,
    FINE,
    FORMS,
    GOOD,
    OPENAI_FORMS,
    PARIS,
    SLOPPY,
    Talk,
    offered,
    on_offer,
    results_in,
    use,
)
from tests.rig.wire import Say, call, messages_tool, sse, tool

POLICY = {
    "tools": {
        "search": {"effect": "read", "retry": {"wait": "1ms"}, "hint": "Use the archive."},
        "pay": {"idempotency_arg": "request_id"},
    }
}
WANTED = [("get_weather", PARIS)]
LEAK = '<tool_call>{"name": "get_weather", "arguments": {"city": "Paris", "days": 3}}</tool_call>'


@pytest.fixture(params=FORMS, ids=str)
def form(request):
    return request.param


@pytest.fixture
async def talk(running, form):
    return Talk((await running(POLICY)).url, *form)


async def test_a_sound_exchange_is_the_same_bytes_both_ways(running, provider, http, form):
    api, stream = form
    tools = [{"type": "function", **({"function": one} if api == "chat" else one)} for one in Talk("").tools]
    tools = list(map(messages_tool, Talk("").tools)) if api == "messages" else tools
    body = {"input" if api == "responses" else "messages": [{"role": "user", "content": "Météo?"}], "tools": tools}
    sent = json.dumps(body | {"stream": stream, "seed": 10**30}, indent=3).encode()
    provider.play(Say("Let me look that up for you, one moment.", GOOD.calls))
    path = "chat/completions" if api == "chat" else api
    async with http.post(f"{(await running(POLICY)).url}/v1/{path}", data=sent) as reply:
        assert ([await reply.read()], provider.raw) == (provider.sent, [sent])
        assert "x-toolmend-actions" not in reply.headers


async def test_a_sloppy_call_is_repaired_without_the_model(talk, provider):
    provider.play(SLOPPY)
    assert (await talk.ask()).calls == WANTED and len(provider.raw) == 1


async def test_a_leaked_call_is_lifted_and_the_conversation_goes_on(talk, provider):
    provider.play(Say(f"Checking. {LEAK}"), DONE)
    got = await talk.ask()
    assert (got.text.strip(), got.calls) == ("Checking.", WANTED)
    assert (await talk.answer(FINE)).text == "Done."


async def test_a_call_that_prose_follows_stays_text(talk, provider):
    provider.play(Say(f"{LEAK} is how a call looks."))
    got = await talk.ask()
    assert (got.text, got.calls) == (f"{LEAK} is how a call looks.", [])


async def test_lifting_can_be_turned_off(running, provider, form):
    provider.play(Say(LEAK))
    assert (await Talk((await running({"repair": {"lift": False}})).url, *form).ask()).text == LEAK


@pytest.mark.parametrize("broken", [CUT_OFF, Say(f"Hm. {LEAK[:60]}", cut=True), call("nonesuch", {})], ids=range(3))
async def test_what_cannot_be_mended_is_asked_again_and_usage_is_summed(talk, provider, broken):
    provider.play(broken, GOOD)
    got = await talk.ask()
    assert (got.calls, got.tokens, provider.refused) == (WANTED, 200, [])
    assert "<tool_call>" not in got.text


async def test_the_reprompt_names_the_fault_and_keeps_the_reasoning(talk, provider):
    provider.play(call("get_weather", {"city": "Paris"}, reasoning="Hmm."), GOOD)
    await talk.ask()
    assert '"days" is a required property' in results_in(provider.bodies[1])[0][1] and b"Hmm." in provider.raw[1]


async def test_half_a_batch_is_never_delivered(talk, provider):
    provider.play(Say(calls=[("book", '{"q": "a"}'), *CUT_OFF.calls]), GOOD)
    assert (await talk.ask()).calls == WANTED


async def test_a_parallel_wrapper_is_unpacked(talk, provider):
    uses = [{"recipient_name": f"functions.{name}", "parameters": {"q": name}} for name in ("search", "book")]
    provider.play(call("multi_tool_use.parallel", {"tool_uses": uses}))
    got = await talk.ask()
    assert got.calls == [("search", {"q": "search"}), ("book", {"q": "book"})] and len(set(got.ids)) == 2


async def test_exhausted_reprompts_can_end_in_a_message_that_the_history_can_hold(running, provider, form):
    talk = Talk((await running({"repair": {"on_exhausted": "message"}})).url, *form)
    provider.play(CUT_OFF)
    got = await talk.ask()
    assert (got.text, got.calls, len(provider.raw)) == (EXHAUSTED, [], 3)
    provider.play(DONE)
    talk.history.append({"role": "user", "content": "Well?"})
    assert (await talk.ask()).text == "Done."


async def test_that_message_is_an_error_if_a_call_is_required(running, provider, form):
    talk = Talk((await running({"repair": {"on_exhausted": "message"}})).url, *form)
    provider.play(CUT_OFF)
    with pytest.raises(talk.sdk.APIError, match="did not produce a valid tool call"):
        await talk.ask(tool_choice="required")


async def test_on_exhausted_pass_delivers_the_last_reply(running, provider, form):
    provider.play(call("get_weather", {"city": "Rome"}))
    talk = Talk((await running({"repair": {"on_exhausted": "pass", "usage": "last"}})).url, *form)
    got = await talk.ask()
    assert (got.calls, got.tokens) == ([("get_weather", {"city": "Rome"})], 100)


async def test_a_call_is_recovered_from_a_providers_error(talk, provider):
    provider.play(answering(400, {"error": {"code": "tool_use_failed", "failed_generation": LEAK}}))
    assert (await talk.ask()).calls == WANTED and len(provider.raw) == 1


async def test_a_malformed_call_reported_as_an_error_is_asked_again(talk, provider):
    error = {"error": {"message": "error parsing tool call: raw='{', err=unexpected end"}}
    events = sse([{"type": "error"} | error], True) if talk.api == "messages" else sse([error])
    provider.play(streaming(events) if talk.stream else answering(500, error), GOOD)
    assert (await talk.ask()).calls == WANTED


async def test_any_other_error_is_relayed_once(talk, provider):
    provider.play(answering(400, {"error": {"message": "Too long."}}), GOOD)
    with pytest.raises(talk.sdk.BadRequestError, match="Too long"):
        await talk.ask()
    assert len(provider.raw) == 1


async def test_an_outage_during_a_reprompt_is_not_hidden_by_that_message(running, provider, form):
    talk = Talk((await running({"repair": {"on_exhausted": "message"}})).url, *form)
    provider.play(CUT_OFF, answering(403, {"error": {"message": "Slow down."}}))
    with pytest.raises(talk.sdk.APIError, match="Slow down"):
        await talk.ask()


async def test_a_failed_read_is_replayed_free_and_folded_away(talk, provider):
    provider.play(Say(calls=[("search", '{"q": "a"}', "one"), ("book", '{"q": "b"}', "two")]), DONE)
    await talk.ask()
    again = await talk.answer(DOWN, DOWN)
    assert (again.calls, again.tokens) == ([("search", {"q": "a"})], 0)
    await talk.answer(DOWN)
    assert (await talk.answer(FINE)).text == "Done."
    assert len(provider.raw) == 2 and results_in(provider.bodies[1]) == [("one", FINE), ("two", DOWN)]


async def test_after_the_last_attempt_the_model_gets_one_error_and_the_hint(talk, provider):
    provider.play(Say(calls=[("search", '{"q": "a"}', "one")]), DONE)
    await talk.ask()
    for _ in range(3):
        await talk.answer(DOWN)
    assert results_in(provider.bodies[1]) == [("one", f"{DOWN}\nUse the archive.")]


async def test_a_write_that_timed_out_is_not_replayed_and_may_have_happened(talk, provider):
    await use(provider, talk, "book", "TimeoutError: read timed out")
    assert "may have happened" in results_in(provider.bodies[1])[0][1]


async def test_a_large_result_is_cut(talk, provider):
    await use(provider, talk, "book", "first " + "word " * 30_000 + "last")
    ((_, seen),) = results_in(provider.bodies[1])
    assert len(seen) <= 120_000 and seen.startswith("first") and seen.endswith("last")


async def test_a_dead_tool_is_masked_for_its_caller_unless_the_model_insists_or_it_is_forced(talk, provider):
    for _ in range(15):
        assert "book" in await on_offer(provider, talk)
        await use(provider, talk, "book", DOWN)
    edits = talk.api != "messages"  # there an edit would void signed thinking, so a mask only rejects
    assert await on_offer(provider, talk) == ["get_weather", "search"] + ["book"] * (not edits)
    assert (b"do not call them: book" in provider.raw[-1]) == edits
    provider.play(call("book", {"q": "x"}), GOOD)
    assert (await Talk(talk.url, talk.api).ask()).calls == [("book", {"q": "x"})]
    assert "book" in offered(provider.bodies[0])
    provider.play(call("book", {"q": "x"}), GOOD)
    assert (await talk.another().ask()).calls == WANTED
    forced = {"type": "function"} | ({"function": {"name": "book"}} if talk.api == "chat" else {"name": "book"})
    provider.play(call("book", {"q": "x"}))
    assert (await talk.another().ask()).calls == [("book", {"q": "x"})] and len(provider.raw) == 2
    provider.play(call("book", {"q": "x"}))
    got = await talk.another().ask(tool_choice=forced if edits else {"type": "tool", "name": "book"})
    assert got.calls == [("book", {"q": "x"})] and ["book" in offered(body) for body in provider.bodies] == [True]


async def spend_budget(talk, provider):
    provider.play(*(call("book", {"q": q}) for q in "abcdef"))  # the same call would earn a note in its result
    await talk.ask()
    for _ in range(5):
        await talk.answer(DOWN)
    provider.play(DONE)


async def test_a_failing_loop_loses_its_tool_until_the_user_speaks(talk, provider):
    await spend_budget(talk, provider)
    provider.play(call("book", {"q": "x"}), DONE, call("book", {"q": "x"}))
    assert (await talk.answer(DOWN)).text == "Done."
    assert ("book" in offered(provider.bodies[-1])) == (talk.api == "messages")  # where a mask only rejects
    talk.history.append({"role": "user", "content": "Try again"})
    assert (await talk.ask()).calls and "book" in offered(provider.bodies[-1])


@pytest.mark.parametrize("form", OPENAI_FORMS, ids=str)  # Messages has no list of allowed tools
@pytest.mark.parametrize(("allowed", "left"), [(None, ["get_weather", "search"]), (["book", "search"], ["search"])])
async def test_cache_friendly_masking_narrows_tool_choice_and_never_widens_it(running, provider, form, allowed, left):
    talk = Talk((await running({"upstream": {"mask": "allowed_tools"}})).url, *form)

    def choice(names):
        entries = [
            {"type": "function"} | ({"function": {"name": n}} if talk.api == "chat" else {"name": n}) for n in names
        ]
        limit = {"mode": "auto", "tools": entries}
        return {"type": "allowed_tools"} | ({"allowed_tools": limit} if talk.api == "chat" else limit)

    await spend_budget(talk, provider)
    await talk.answer(DOWN, **({"tool_choice": choice(allowed)} if allowed else {}))
    body = provider.bodies[-1]
    assert body["tool_choice"] == choice(left) and len(body["tools"]) == 3 and "instructions" not in body
    assert (body.get("messages") or body["input"])[:-1] == talk.history[:-1]


async def test_an_unanswered_call_is_healed(talk, provider):
    provider.play(GOOD, DONE)
    await talk.ask()
    talk.history.append({"role": "user", "content": "Never mind"})
    assert (await talk.ask()).text == "Done." and "unknown" in results_in(provider.bodies[1])[0][1]


async def test_a_key_that_the_model_left_out_stays_until_a_clear_success(talk, provider):
    talk.tools = [tool("pay", cents="integer", request_id="string")]
    provider.play(call("pay", {"cents": 5}), call("pay", {"cents": "5", "request_id": ""}))
    keys = [(await talk.ask()).calls[0][1]["request_id"]]
    for result in (DOWN, "", "the gateway did not confirm", '{"paid": true, "error": null}'):
        keys.append((await talk.answer(result)).calls[0][1]["request_id"])
    assert len(set(keys[:4])) == 1 and keys[4] != keys[0] and len(keys[0]) == 36
