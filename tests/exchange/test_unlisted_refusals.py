"""Refusals are answered from what the request holds, whatever their wording."""

import json

import pytest
from aiohttp import web

from tests.exchange.test_rewrites import HERMES, refusing
from tests.rig import wire
from tests.rig.servers import answering, streaming
from tests.rig.talk import DONE, FORMS, GOOD, PARIS, Talk, results_in

PNG = "iVBORw0KGgoAAAANSUhEUg"
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def error(message, status=400, **more):
    return answering(status, {"error": {"message": message, **more}})


def screenshots(talk, count):
    image = {
        "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
    }[talk.api]
    for number in range(count):
        result = talk.after(("search", {"q": f"{len(talk.history)} {number}"}, "")).history[-1]
        result = result["content"][0] if talk.api == "messages" else result
        result["output" if talk.api == "responses" else "content"] = [image]
    return talk


@pytest.mark.parametrize(("api", "stream"), FORMS)
@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Dieser Wert geht nicht.", "param": "temperature"}},
        {"detail": [{"loc": ["body", "temperature"], "msg": "No.", "input": {"top_p": 1}}]},
    ],
)
async def test_only_the_parameter_that_is_blamed_goes_and_the_page_names_it(running, provider, http, api, stream, body):
    proxy = await running()
    provider.play(answering(422, body), DONE)
    assert (await Talk(proxy.url, api, stream).post(temperature=1, top_p=1)).text == "Done."
    assert provider.bodies[0].keys() - provider.bodies[1].keys() == {"temperature"}
    assert "unset `temperature`" in (await (await http.get(f"{proxy.ops}/events")).json())[0]["advice"]


@pytest.mark.parametrize("key", ["reasoning_content", "provider_specific_fields", "annotations"])
async def test_an_echoed_field_goes_and_an_argument_of_that_name_stays(running, provider, key):
    talk = Talk((await running()).url).after(("search", {key: "kept"}, "Found."))
    talk.history[1][key] = "echo"
    refusing(provider, '"echo"', f"'messages.1' : property '{key}' is unsupported", DONE)
    assert (await talk.post()).text == "Done." and "kept" in provider.raw[1].decode()


@pytest.mark.parametrize("key", ["stop", "store", "response_format", "logit_bias", "reasoning_effort"])
async def test_what_instructs_or_protects_stays(running, provider, key):
    provider.play(error(f"Unsupported parameter: '{key}'", param=key))
    assert (await Talk((await running()).url).post(**{key: False})).status == 400
    assert all(key in body for body in provider.bodies)


@pytest.mark.parametrize(
    ("status", "message", "requests"),
    [
        (400, "Bad Request", 3),
        (422, "Nein.", 3),
        (500, "Oops", 2),
        (503, "Oops", 1),
        (400, "The developer message's tokens exceed what our content policy allows", 1),
        (400, "You need more credits for this temperature", 1),
    ],
)
async def test_guesses_are_few_and_the_agent_gets_the_first_error(running, provider, status, message, requests):
    talk = Talk((await running()).url)
    talk.history.insert(0, {"role": "developer", "content": "Be brief."})
    provider.play(error(message, status), error("Still no.", status))
    got = await talk.post(parallel_tool_calls=False, temperature=0)
    assert (got.error, len(provider.raw)) == (message, requests) and "temperature" in provider.bodies[-1]


async def test_one_call_is_enforced_once_its_hint_has_gone(running, provider):
    two = wire.Say(calls=[("search", '{"q": "a"}'), ("search", '{"q": "b"}')])
    refusing(provider, "parallel_tool_calls", "Bad Request", two, GOOD)
    assert (await Talk((await running()).url).ask(parallel_tool_calls=False)).calls == [("get_weather", PARIS)]


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", {"max_completion_tokens": 32000}),
        ("max_tokens is too large: 32000. This model supports at most 16384 completion tokens", {"max_tokens": 16384}),
        ("input length and `max_tokens` exceed context limit: 20000 + 32000 > 32768", {"max_tokens": 12256}),
        ("input length and `max_tokens` exceed context limit: 32000 + 32000 > 32768", {"max_tokens": 8192}),
        ("maxOutputTokens is 32000, but the range is from 1 to 8193 (exclusive)", {"max_tokens": 8192}),
    ],
)
async def test_the_limit_on_the_reply_is_renamed_or_lowered_and_never_dropped(running, provider, message, limit):
    provider.play(error(message), DONE)
    await Talk((await running()).url).post(max_tokens=32000)
    assert {key: value for key, value in provider.bodies[-1].items() if key.startswith("max_")} == limit


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize(
    ("message", "kept"), [("At most 2 image(s) may be provided", 2), ("This model has no vision", 0)]
)
async def test_the_oldest_images_of_tools_become_notes_and_a_later_one_gets_its_chance(
    running, provider, api, message, kept
):
    talk = screenshots(Talk((await running()).url, api), 5)
    provider.play(error(message), DONE)
    assert (await talk.post()).text == "Done."
    assert [PNG in str(said) for _, said in results_in(provider.bodies[-1])] == [False] * (5 - kept) + [True] * kept
    await screenshots(talk, 1).post()
    assert provider.raw[-1].decode().count(PNG) == kept + 1 and len(provider.raw) == 3


async def test_stale_reasoning_goes_with_the_ids_that_demand_it_and_later_reasoning_stays(running, provider):
    talk = Talk((await running()).url, "responses").after(("search", {}, "Found."))
    talk.history[1]["id"] = "fc_1"
    talk.history.insert(1, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "stale"})
    refusing(provider, "stale|fc_1", "Item with id 'rs_1' not found.", DONE)
    assert (await talk.post()).text == "Done."
    talk.history.append({"type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "fresh"})
    await talk.after(("search", {"q": "more"}, "Found.")).post()
    assert "fresh" in provider.raw[-1].decode() and len(provider.raw) == 3


async def test_thinking_is_off_only_for_the_turn_that_lost_its_block(running, provider):
    talk = Talk((await running()).url, "messages").after(("search", {}, "Found."))
    provider.play(
        error("messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`"), DONE
    )
    await talk.ask(**THINKING)
    talk.history.append({"role": "user", "content": "Thanks. And tomorrow?"})
    await talk.post(**THINKING)
    assert ["thinking" in body for body in provider.bodies] == [True, False, True]


async def test_a_tool_with_no_arguments_suits_gemini_and_moonshot(running, provider):
    talk = Talk((await running()).url, tools=[{"name": "ping", "parameters": {"type": "object", "properties": {}}}])
    refusing(
        provider, '"properties"', "tools[0].function_declarations[0].parameters.properties: should be non-empty", DONE
    )
    assert (await talk.post()).text == "Done."
    refusing(provider, r"^(?!.*required)", "not a valid moonshot flavored json schema: required must be an array", DONE)
    assert (await talk.another().post()).text == "Done."


@pytest.mark.parametrize(("api", "stream"), FORMS)
async def test_an_overload_inside_a_200_is_waited_out_and_then_relayed(running, provider, http, api, stream):
    busy = {"type": "overloaded_error", "code": "server_is_overloaded", "message": "Overloaded"}
    failed = {"id": "resp_1", "status": "failed", "output": [], "error": busy}
    whole = {"chat": {"error": busy}, "responses": failed, "messages": {"type": "error", "error": busy}}[api]
    event = {"type": "response.failed", "response": failed} if api == "responses" else whole
    overloaded = streaming(wire.sse([event])) if stream else answering(200, whole)
    talk = Talk((await running()).url, api, stream)
    provider.play(overloaded, overloaded, GOOD)
    assert [name for name, _ in (await talk.post()).calls] == ["get_weather"]
    provider.play(overloaded)
    path = "chat/completions" if api == "chat" else api
    reply = await http.post(f"{talk.url}/v1/{path}", json=talk.request() | {"stream": stream})
    assert "Overloaded" in await reply.text() and len(provider.raw) == 4


@pytest.mark.parametrize(
    ("message", "is_asked_again"),
    [
        ("expected element type <function> but have <parameter>", True),
        ("glm-4.6 tool call parsing failed: EOF", True),
        ('error parsing tool call: raw=\'{"image": "a template\', err=unexpected end', True),
        ("Failed to parse messages: missing 'role'", False),
        ("model runner has unexpectedly stopped", False),
    ],
)
async def test_a_server_that_could_not_parse_a_call_is_asked_again(running, provider, message, is_asked_again):
    provider.play(error(message, 500), GOOD)
    assert bool((await Talk((await running()).url).post()).calls) == is_asked_again


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fingerprint", "shows_calls", "by_prompt"),
    [("b9222-1", False, True), ("b9222-1", True, False), ("x", False, False)],
)
async def test_a_template_that_drops_past_calls_gets_them_as_text(
    running, provider, stream, fingerprint, shows_calls, by_prompt
):
    async def llama_cpp(request):
        message, own = wire.chat_message(HERMES, 1), {"system_fingerprint": fingerprint}
        if not stream:
            return web.json_response(wire.chat_whole(message, "stop") | own)
        chunk = {"id": "1", "choices": [{"index": 0, "delta": message, "finish_reason": "stop"}]} | own
        return await streaming([*wire.sse([chunk]), b"data: [DONE]\n\n"])(request)

    talk = Talk((await running()).url, stream=stream)
    provider.properties = {"chat_template_caps": {"supports_tool_calls": shows_calls}}
    provider.play(llama_cpp, DONE)
    assert [name for name, _ in (await talk.post()).calls] == ["get_weather"]
    await talk.after(("get_weather", PARIS, "Mild.")).post()
    provider.properties = {}
    assert ("Paris" in json.dumps([one.get("content") for one in provider.bodies[-1]["messages"]])) == by_prompt
