"""However an attempt fails, the agent gets a sound later reply or the provider's first, on every API."""

import json
import uuid

import pytest

from tests.rig import wire
from tests.rig.servers import answering, streaming
from tests.rig.talk import CUT_OFF, FORMS, GOOD, OPENAI_FORMS, PARIS, Talk, grammar_in
from tests.rig.wire import Say, call

APIS = ["chat", "responses", "messages"]
OVERFLOW = answering(400, {"error": {"code": "context_length_exceeded", "message": "prompt is too long"}})
OUTAGE = answering(500, {"error": {"message": "Internal error."}}, **{"retry-after-ms": "1"})
MISTYPED = call("get_weather", {"city": "Paris", "days": "few"})
UNFINISHED = Say("On it.", CUT_OFF.calls, reasoning="Hm.")


@pytest.fixture
async def url(running):
    return (await running({"tools": {"pay": {"idempotency_arg": "key"}}})).url


async def drop(request, _=None):
    request.transport.close()
    return await answering(200, {})(request)


def failing(api, say, how):
    """A stream that stops after the reply's last piece: it is dropped, ends with no ending, or has an error."""
    if api == "chat":
        events = wire.chat_events(wire.chat_steps(wire.chat_message(say, 1), None)[:-1], done=False)
    else:
        events = wire.response_events(wire.response(say)) if api == "responses" else wire.messages_events(say)
        pieces = (b"_text.delta", b"_arguments.delta", b"content_block_delta")
        events = events[: max(at for at, one in enumerate(events) if any(kind in one for kind in pieces)) + 1]
    if how == "error":
        error = {"type": "overloaded_error", "message": "Overloaded."}
        failed = wire.response(Say()) | {"status": "failed", "error": {"code": "server_error", "message": "No."}}
        last = (
            {"type": "response.failed", "response": failed} if api == "responses" else {"type": "error", "error": error}
        )
        events += wire.sse([last], api != "chat")
    return streaming(events, 0.001, then=drop if how == "dropped" else None)


@pytest.mark.parametrize("failure", [OVERFLOW, OUTAGE, drop], ids=["overflow", "outage", "dropped"])
@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_the_token_limit_reaches_the_agent_when_a_reprompt_fails(url, provider, form, failure):
    talk, first = Talk(url, *form), Say("On it.", CUT_OFF.calls, cut=True)
    provider.play(first)
    direct = await talk.post(provider.url)
    provider.play(first, failure)
    assert await talk.post() == direct and direct.stop in ("length", "incomplete", "max_tokens")


@pytest.mark.parametrize("how", ["dropped", "ended"])
@pytest.mark.parametrize("api", APIS)
async def test_a_stream_that_dies_in_mid_call_is_asked_for_again_or_else_relayed_broken(url, provider, api, how):
    talk = Talk(url, api, True)
    provider.play(failing(api, UNFINISHED, how))
    got = await talk.post()
    assert (got.text, got.stop, got.error, got.broken) == ("On it.", None, None, how == "dropped")
    assert len(provider.raw) == 3
    provider.play(failing(api, UNFINISHED, how), GOOD)
    assert (await talk.ask()).calls == [("get_weather", PARIS)]


@pytest.mark.parametrize("api", APIS)
async def test_an_error_in_mid_call_reaches_the_agent(url, provider, api):
    provider.play(failing(api, UNFINISHED, "error"))
    got = await Talk(url, api, True).post()
    assert got.text == "On it." and got.error in ("Overloaded.", "No.") and got.stop in (None, "failed")


@pytest.mark.parametrize("how", ["dropped", "ended", "error"])
@pytest.mark.parametrize("retry", [UNFINISHED, Say("I will now")], ids=["in a call", "in text"])
@pytest.mark.parametrize("api", APIS)
async def test_nothing_of_a_retry_whose_stream_fails_reaches_the_agent(url, provider, api, retry, how):
    provider.play(Say("First.", MISTYPED.calls, reasoning="So."), failing(api, retry, how))
    got = await Talk(url, api, True).ask()
    assert (got.text, got.calls) == ("First.", [("get_weather", {"city": "Paris", "days": "few"})])


@pytest.mark.parametrize("how", ["dropped", "ended"])
@pytest.mark.parametrize("api", APIS)
async def test_a_retry_that_fails_after_its_whole_call_does_not_break_the_agents_stream(url, provider, api, how):
    provider.play(Say("First.", MISTYPED.calls), failing(api, GOOD, how))
    ((name, arguments),) = (await Talk(url, api, True).ask()).calls
    assert name == "get_weather" and arguments in (PARIS, PARIS | {"days": "few"})


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_a_key_is_filled_in_even_in_a_reply_that_stays_broken(url, provider, form):
    talk = Talk(url, *form, tools=[wire.tool("pay", to="string", key="string"), wire.tool("search")])
    provider.play(Say(calls=[("pay", '{"to": "Ann", "key": "1"}'), ("search", '{"q": "a')], cut=True))
    got = await talk.post()
    paid = json.loads(got.calls[0][1])
    assert paid["to"] == "Ann" and uuid.UUID(paid["key"]) and got.stop in ("length", "incomplete", "max_tokens")


@pytest.mark.parametrize("failure", [OVERFLOW, OUTAGE], ids=["overflow", "outage"])
@pytest.mark.parametrize("form", OPENAI_FORMS, ids=str)
async def test_an_outage_or_an_overflow_says_nothing_about_constraints(url, provider, form, failure):
    talk = Talk(url, *form)
    provider.play(MISTYPED, failure)
    await talk.ask()
    first = provider.bodies[1]
    provider.play(MISTYPED, GOOD)
    assert (await talk.another().ask()).calls == [("get_weather", PARIS)]
    ways = [(body.get("tool_choice"), grammar_in(body)) for body in (first, provider.bodies[1])]
    assert ways[0] == ways[1] != (None, None)


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_an_outage_in_the_second_sample_leaves_the_agent_the_last_free_call(running, provider, form):
    talk = Talk((await running({"defaults": {"effect": "read"}})).url, *form)
    chosen = Say(json.dumps({"name": "get_weather", "arguments": PARIS}))
    provider.play(call("nope", {}), call("other", {}), GOOD if talk.api == "messages" else chosen, OUTAGE)
    # Messages has no grammar, so there the third reply is the model's free choice.
    assert (await talk.ask()).calls == [("get_weather", PARIS) if talk.api == "messages" else ("other", {})]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("failure", [drop, OUTAGE], ids=["dropped", "outage"])
async def test_a_reprompt_on_which_the_provider_may_act_is_sent_only_once(url, provider, stream, failure):
    servers = [{"type": "url", "name": "shop", "url": provider.url}]
    provider.play(MISTYPED, failure, GOOD)
    got = await Talk(url, "messages", stream).ask(extra_body={"mcp_servers": servers})
    assert got.calls == [("get_weather", PARIS | {"days": "few"})] and len(provider.raw) == 2
