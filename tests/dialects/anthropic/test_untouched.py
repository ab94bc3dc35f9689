"""What is not the proxy's passes as it is, and what is has Anthropic's shape."""

import json
import uuid

import anthropic
import pytest

from tests.rig import wire
from tests.rig.servers import answering, streaming
from tests.rig.talk import CUT_OFF, DOWN, GOOD, SLOPPY, TOOLS, Talk, result_block, results_in, use
from tests.rig.wire import Say

OWN = list(map(wire.messages_tool, TOOLS))
ASKED = {"role": "user", "content": "Go"}
LONG = "word " * 30_000
PROGRAM = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
WEB = {"tools": [*OWN, {"type": "web_search_20250305", "name": "web_search"}]}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def made(name, **rest):
    return {"type": "tool_use", "id": "one", "name": name, "input": {"q": "x"}} | rest


def history(call, *results):
    answers = [{"role": "user", "content": [result_block("one", result)]} for result in results]
    later = [one for answer in answers[1:] for one in ({"role": "assistant", "content": "Waiting."}, answer)]
    return {"messages": [ASKED, {"role": "assistant", "content": [call]}, *answers[:1], *later]}


CASES = {
    "server tool": (WEB, Say(blocks=[SEARCHING, FOUND])),
    "typed tool": ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, Say(blocks=[made("bash")])),
    "toolset": (
        {"tools": [*OWN, {"type": "computer_toolset_20260801"}]},
        Say(blocks=[made("click", toolset_name="computer")]),
    ),
    "toolset's namesake": (
        {"tools": [*OWN, {"type": "browser_toolset_20260801"}]},
        Say(blocks=[made("search", toolset_name="browser", input={"page": 1})]),
    ),
    "program's call": ({}, Say(blocks=[made("get_weather", **PROGRAM)])),
    "program's failure": (history(made("search", **PROGRAM), DOWN), Say("Done.")),
    "program's long result": (history(made("search", **PROGRAM), LONG), Say("Done.")),
    "running": (history(made("search"), {"content": DOWN, "status": "running"}), Say("Done.")),
    "run to its end": (
        history(made("search"), {"status": "running"}, {"content": DOWN, "status": "failed"}),
        Say("Done."),
    ),
    "pause": (WEB, Say(blocks=[SEARCHING], stop="pause_turn")),
    "after a pause": (WEB | history(SEARCHING), Say(blocks=[FOUND])),
    "refusal": ({}, Say(stop="refusal")),
    "thread": ({"thread": {"id": "t"}, "messages": history(made("search"), DOWN)["messages"][2:]}, CUT_OFF),
    "unreadable": ({"messages": [1]}, SLOPPY),
}


async def passes(http, url, provider, fields, say, stream):
    sent = json.dumps({"messages": [ASKED], "tools": OWN, "stream": stream} | fields, indent=1).encode()
    parts = wire.messages_events(say) if stream else [json.dumps(wire.messages_whole(say), indent=1).encode()]
    provider.play(streaming(parts) if stream else answering(200, parts[0]))
    async with http.post(url, data=sent, headers={"X-Api-Key": uuid.uuid4().hex}) as reply:
        assert (await reply.read(), provider.raw) == (b"".join(parts), [sent])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", CASES)
async def test_the_same_bytes_go_both_ways(http, url, provider, case, stream):
    await passes(http, f"{url}/v1/messages?beta=true", provider, *CASES[case], stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("result", [DOWN, LONG], ids=["failed", "long"])
async def test_shadow_mode_changes_nothing(http, running, provider, stream, result):
    url = (await running({"mode": "shadow", "defaults": {"effect": "read"}})).url
    await passes(http, f"{url}/v1/messages", provider, history(made("search"), result), SLOPPY, stream)


async def test_counting_tokens_replays_nothing(url, provider):
    provider.play(answering(200, {"input_tokens": 7}))
    request = {"model": "m", "tools": OWN} | history(made("search"), DOWN)
    assert (await Talk(url, "messages").client.messages.count_tokens(**request)).input_tokens == 7
    assert provider.bodies == [request]


async def test_a_cut_result_keeps_its_tool_references(talk, provider):
    reference = {"type": "tool_reference", "tool_name": "book"}
    await use(provider, talk, "search", {"content": [{"type": "text", "text": LONG}, reference]})
    cut, kept = results_in(provider.bodies[1])[0][1]
    assert kept == reference and len(cut["text"]) < len(LONG)


async def test_a_search_that_the_provider_ran_outlives_a_reprompt(talk, provider):
    provider.play(Say(blocks=[SEARCHING, FOUND, made("get_weather")]), GOOD)
    await talk.ask(**WEB)
    assert talk.history[-1]["content"][:-1] == provider.bodies[1]["messages"][1]["content"][:-1] == [SEARCHING, FOUND]


async def test_the_proxys_errors_have_anthropics_shape(running, talk, provider):
    talk = Talk((await running({"repair": {"on_exhausted": "error"}})).url, "messages", talk.stream)
    provider.play(CUT_OFF)
    with pytest.raises(anthropic.APIStatusError) as failed:
        await talk.ask()
    with pytest.raises(anthropic.NotFoundError) as unknown:
        await Talk(f"{talk.url}/to/nowhere", "messages", talk.stream).ask()
    assert failed.value.body["type"] == unknown.value.body["type"] == "error"
    assert failed.value.body["error"]["type"] in ("invalid_request_error", "api_error")
    assert unknown.value.body["error"]["type"] == "not_found_error" and "nowhere" in unknown.value.message


async def test_a_key_is_one_caller_in_either_header(url, provider, http):
    talk = Talk(url, "messages")
    for _ in range(15):
        await use(provider, talk, "book", DOWN)
    body = {"messages": [ASKED], "tools": OWN}
    for headers, name in (
        ({"X-Api-Key": talk.key}, "get_weather"),
        ({"Authorization": f"Bearer {talk.key}"}, "get_weather"),
        ({"X-Api-Key": "another"}, "book"),
    ):
        provider.play(wire.call("book", {"q": "x"}), GOOD)
        async with http.post(f"{url}/v1/messages", json=body, headers=headers) as reply:
            assert [block["name"] for block in (await reply.json())["content"]] == [name]
