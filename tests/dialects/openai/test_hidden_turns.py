"""Providers' rules for what goes back to them, and for signed reasoning."""

import json

import pytest

from tests.rig import wire
from tests.rig.offline import exchange, payloads, prepared
from tests.rig.servers import answering, streaming
from tests.rig.talk import CUT_OFF, GOOD, TOOLS, Talk

CALLED = wire.chat_message(GOOD, 1)
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
LISTED = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"items": {"type": "array"}}}}}


def body(result="Dry."):
    answer = {"role": "tool", "tool_call_id": "call_1_0", "content": result}
    return {"messages": [CALLED, answer, {"role": "system", "content": "Late."}], "tools": [LISTED]}


@pytest.mark.parametrize(
    "complaint",
    ["This model's maximum context length is 8192 tokens.", "Incorrect API key provided.", "prompt is too long"],
)
def test_a_400_with_another_cause_heals_nothing(complaint):
    assert prepared(body(), complaint) == body() != prepared(body(), "Bad request")


@pytest.mark.parametrize(
    ("complaint", "result", "sign"),
    [
        ("Image URLs are only allowed for role 'user', not 'tool'.", [IMAGE], '"role": "user", "content": [{'),
        ("The text field in the ContentBlock object is blank.", "", "(no output)"),
        ("Invalid value for 'content': expected a string, got null.", "Dry.", '"assistant", "content": ""'),
        ("reasoning_content is missing in assistant tool call message", "Dry.", '"reasoning_content": " "'),
        ("Function call is missing a thought_signature", "Dry.", "skip_thought_signature_validator"),
    ],
)
def test_each_of_these_is_healed_only_on_its_own_complaint(complaint, result, sign):
    healed = prepared(body(result), complaint)
    assert sign in json.dumps(healed) and sign not in json.dumps(prepared(body(result), "Bad request"))
    assert healed["messages"][-1] == body()["messages"][-1]


def test_a_routers_wrapped_error_is_read():
    raw = json.dumps({"error": {"code": "tool_use_failed"}})
    sent = json.dumps({"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}).encode()
    assert [action.kind for action in exchange(TOOLS, [sent], False)[1].actions] == ["reprompt"]


def signed(say, name, form="anthropic-claude-v1"):
    part = {"type": "reasoning.text", "index": 0, "format": form}
    return [part | {"text": name}, part | {"signature": f"{name} signed"}], wire.chat_message(say, 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_only_signatures_that_stay_valid_are_delivered(running, provider, http, stream):
    def reply(parts, message):
        if not stream:
            return answering(200, wire.chat_whole(message | {"reasoning_details": [parts[0] | parts[1]]}, "tool_calls"))
        thoughts = [{"delta": {"reasoning_details": [part], "channel": "x", "reasoning_content": ""}} for part in parts]
        return streaming(wire.chat_events(thoughts + wire.chat_steps(message, "tool_calls")))

    url, asked = f"{(await running()).url}/v1/chat/completions", {"messages": [], "tools": [{"function": TOOLS[0]}]}
    provider.play(reply(*signed(CUT_OFF, "first")), reply(*signed(GOOD, "second")))
    async with http.post(url, json=asked | {"stream": stream}) as response:
        got = await response.read()
    hidden = provider.bodies[1]["messages"][0]
    assert b"first signed" in got and b"second signed" not in got and "channel" not in hidden
    assert [(one["text"], one["signature"]) for one in hidden["reasoning_details"]] == [("first", "first signed")]
    assert ("reasoning_content" in hidden) == stream


def test_azures_annotations_stay_in_a_stream_that_is_rewritten():
    steps = wire.chat_steps({"content": "<tool_ca is not a call"}, "stop", 3)
    steps.insert(-1, {"content_filter_results": {"hate": {"filtered": False}}})
    events = [one.replace(b"chat1", b"") if b"hate" in one else one for one in wire.chat_events(steps)]
    assert b"hate" in exchange(TOOLS, events, True)[0]


NAMESPACED = [TOOLS[1], {"type": "namespace", "name": "crm", "tools": [{"type": "function"} | TOOLS[0]]}]


@pytest.mark.parametrize(
    "named", [{"namespace": "crm"}, {}, {"name": "crm.get_weather"}, {"name": "GetWeather", "namespace": "crm"}]
)
def test_a_call_into_a_namespace_is_repaired(named):
    final = wire.response(wire.call("get_weather", "{'city': 'Paris', 'days': '3'}"))
    final["output"][0] |= named
    (item,) = json.loads(exchange(NAMESPACED, [json.dumps(final).encode()], False, "responses")[0])["output"]
    assert (item["namespace"], item["name"], item["arguments"]) == ("crm", "get_weather", '{"city":"Paris","days":3}')


@pytest.mark.parametrize("mark", [{"async": True}, {"caller": {"type": "program", "caller_id": "p"}}])
def test_a_call_that_may_be_answered_later_is_left_pending(mark):
    pending = {"input": [wire.response(GOOD)["output"][0] | mark, {"role": "user", "content": "Meanwhile"}]}
    assert prepared(pending) == pending


async def test_a_responses_stream_that_fails_ends_in_its_own_terms(running, provider, http):
    provider.play(CUT_OFF, answering(403, {"error": {"message": "No.", "code": 403}}))
    asked = {"input": "Hi", "tools": [{"type": "function"} | TOOLS[0]], "stream": True}
    proxy = await running({"repair": {"on_exhausted": "error"}})
    async with http.post(f"{proxy.url}/v1/responses", json=asked) as response:
        last = payloads(await response.read())[-1]
    assert (last["type"], last["response"]["error"]) == ("response.failed", {"code": "403", "message": "No."})


async def test_any_stays_required_when_a_mask_narrows_the_choice(running, provider):
    policy = {
        "upstream": {"mask": "allowed_tools"},
        "defaults": {"max_failures": 1},
        "tools": {"book": {"final": True}},
    }
    talk = Talk((await running(policy)).url)
    provider.play(GOOD, wire.call("book", {"q": "x"}))
    await talk.ask()
    await talk.answer("Error: HTTP 503", tool_choice="any")
    assert provider.bodies[1]["tool_choice"]["allowed_tools"]["mode"] == "required"


def test_a_name_is_repaired_beside_tool_search():
    sent = json.dumps(wire.response(wire.call("GetWeather", {"city": "Paris", "days": 3}))).encode()
    assert b'"get_weather"' in exchange([*TOOLS, {"type": "tool_search"}], [sent], False, "responses")[0]
