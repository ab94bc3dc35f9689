import asyncio
import contextlib
import json

import aiohttp
import pytest

from tests.rig.servers import Proxy, answering, free_port, streaming, until
from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, PARIS, SLOPPY, Talk, use
from tests.rig.wire import Say, call, chat_events, chat_whole, tool

TOO_LONG = "This model's maximum context length is 4096 tokens. However, your messages resulted in 11000 tokens."
OVERFLOW = {"error": {"message": TOO_LONG, "code": "context_length_exceeded"}}
SOUND = [("get_weather", json.dumps(PARIS | {"days": days})) for days in range(4)]
BAD, RESPELT = ("get_weather", '{"days": 1}'), ("get_weather", '{"days":0,"city":"Paris"}')
UNTYPED = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "search", "arguments": {"q": "x"}}}]}
BOOK = ("book", '{"q": "x"}')


async def read(http, proxy, path="/status"):
    async with http.get(proxy.ops + path) as reply:
        return await reply.json()


async def test_each_call_has_one_fate_and_wasted_tokens_are_counted(provider, http):
    async with Proxy(f"{provider.url}/v1") as proxy:
        for answers in ([GOOD], [SLOPPY], [CUT_OFF, CUT_OFF, GOOD], [CUT_OFF]):
            provider.play(*answers)
            await Talk(proxy.url).post()
        summary = (await read(http, proxy))["summary"]["enforce"]
    counted = [summary[name] for name in ("requests", "as_they_were", "rescued", "given_up", "tokens_spent")]
    assert counted == [4, 1, 2, 1, 4 * 100]


async def test_an_event_names_the_argument_and_the_rule_but_no_value(provider, http):
    long = "mcp__" + "warehouse_" * 8
    counts = {"type": "object", "additionalProperties": {"type": "integer"}}
    declared = {
        "name": long,
        "parameters": {"type": "object", "properties": {"counts": counts}, "required": ["counts"]},
    }
    async with Proxy(f"{provider.url}/v1") as proxy:
        for request_id in ("r-1", "r-2"):
            provider.play(call(long, {"counts": {"hush": "hush"}}), call(long, {}), call(long, {"counts": {}}))
            await Talk(proxy.url, tools=[declared]).ask(extra_headers={"X-Request-Id": request_id})
        found = await read(http, proxy, "/events?request_id=r-1&action=reprompt")
        assert [(one["tool"], one["detail"]) for one in found] == [(long, "counts: required"), (long, "counts.*: type")]
        assert len(await read(http, proxy, "/events?limit=1")) == 1
        for action, matching in (("reprompt:schema", found), ("reprompt:syntax", [])):
            assert await read(http, proxy, f"/events?request_id=r-1&action={action}") == matching
        assert "hush" not in json.dumps(found) + proxy.log.read_text() and long in proxy.log.read_text()


async def test_what_would_have_happened_stays_apart_from_what_did(provider, http):
    async with Proxy(f"{provider.url}/v1", {"mode": "shadow"}) as proxy:
        provider.play(call("get_weather", {"city": "Paris", "days": "3"}))
        await Talk(proxy.url).ask()
        proxy.config.write_text("mode: enforce")
        await until(lambda: "reloaded" in proxy.log.read_text())
        summary, events = (await read(http, proxy))["summary"], await read(http, proxy, "/events")
    assert (summary["shadow"]["rescued"], set(summary["enforce"].values())) == (1, {0})
    assert events and all(one["shadow"] and one["text"].startswith("would have ") for one in events)


async def test_failing_tools_a_failing_provider_and_a_wrong_base_url_show(provider, http):
    async with Proxy(f"{provider.url}/v1") as proxy:
        for name, result in (("search", DOWN), ("book", FINE)) * 3:
            await use(provider, Talk(proxy.url, tools=[tool(name)]), name, result)
        provider.play(answering(503, {}))
        for path in ("/v1/models", "/v1/models", "/v1/models", "/models"):
            (await http.get(proxy.url + path)).release()
        status = await read(http, proxy)
    assert [(one["tool"], one["health"]) for one in status["tools"]] == [("search", "failing"), ("book", "healthy")]
    assert [(one["url"], one["health"]) for one in status["upstreams"]] == [(f"{provider.url}/v1", "failing")]
    assert len(status["notices"]) == 1 and "/v1" in status["notices"][0]


async def test_a_model_whose_calls_stay_broken_shows_until_it_recovers(provider, http):
    async with Proxy(f"{provider.url}/v1") as proxy:
        for answer, times, notices in ((CUT_OFF, 2, []), (CUT_OFF, 1, ["3 of the model's last 3"]), (GOOD, 8, [])):
            provider.play(answer)
            for _ in range(times):
                await Talk(proxy.url).post()
            assert [one.partition(" calls")[0] for one in (await read(http, proxy))["notices"]] == notices


async def test_a_provider_that_cannot_be_reached_says_so(http):
    async with Proxy(f"http://127.0.0.1:{free_port()}/v1?key=hush") as proxy:
        (await http.get(f"{proxy.url}/v1/models")).release()
        why = (await read(http, proxy))["upstreams"][0]["why"]
    assert "cannot reach" in why and "hush" not in why


async def test_a_provider_that_refuses_the_key_or_breaks_off_is_not_healthy(provider, http):
    async def hang_up(request, _stream):
        request.transport.close()

    body = {"messages": [], "tools": [{"type": "function", "function": tool("search")}], "stream": True}
    begun = chat_events([{"delta": {"content": "Well"}}], done=False)
    async with Proxy(f"{provider.url}/v1") as proxy:
        refusing, breaking = answering(401, {}), streaming(begun, then=hang_up)
        for answer, health, fault in ((refusing, "degraded", "answered 401"), (breaking, "failing", "broke off")):
            provider.play(answer)
            for _ in range(3):
                async with http.post(f"{proxy.url}/v1/chat/completions", json=body) as reply:
                    with contextlib.suppress(aiohttp.ClientPayloadError):
                        await reply.read()
            upstream = (await read(http, proxy))["upstreams"][0]
            assert upstream["health"] == health and fault in upstream["why"]


@pytest.mark.parametrize(
    ("policy", "answers", "fates"),
    [
        ({}, [Say(calls=[BAD]), Say("Sorry.")], {"given_up": 1}),
        ({}, [Say(calls=[*SOUND, BAD])], {"as_they_were": 4, "given_up": 1}),
        ({"repair": {"on_exhausted": "error"}}, [Say(calls=[*SOUND, BAD])], {"withheld": 4, "given_up": 1}),
        ({}, [Say(calls=[SOUND[0], BAD]), Say(calls=[SOUND[1], RESPELT])], {"as_they_were": 1, "rescued": 1}),
        ({}, [Say(calls=[SOUND[0], BAD]), Say(calls=[RESPELT])], {"as_they_were": 1, "given_up": 1}),
        ({}, [Say(calls=[SOUND[0], *SLOPPY.calls])], {"as_they_were": 1, "rescued": 1}),
        ({}, [answering(200, chat_whole(UNTYPED, "tool_calls"))], {"as_they_were": 1}),
        ({}, [Say('<tool_call>{"name": "search", "arguments": {"q": "x"}}</tool_call>')], {"rescued": 1}),
        ({}, [Say(), GOOD], {"rescued": 1}),
        ({}, [Say()], {}),
        ({"tools": {"book": {"once": True}}}, [Say(calls=[BOOK, BOOK])], {"as_they_were": 1, "withheld": 1}),
    ],
)
async def test_no_call_is_lost_from_the_sums_or_counted_twice(provider, http, policy, answers, fates):
    async with Proxy(f"{provider.url}/v1", policy) as proxy:
        provider.play(*answers)
        await Talk(proxy.url).post()
        status = await read(http, proxy)
    sums = status["summary"]["enforce"]
    assert {fate: sums[fate] for fate in status["calls_without_tool"] if sums[fate]} == fates


async def test_a_write_that_is_withheld_is_not_a_broken_call(provider, http):
    async with Proxy(f"{provider.url}/v1", {"tools": {"book": {"once": True}}}) as proxy:
        for first in (BOOK, BOOK, BOOK, ("book", "{}")):
            provider.play(Say(calls=[first]), *[Say(calls=[BOOK])] * (first != BOOK), GOOD)
            await Talk(proxy.url).ask()
        status = await read(http, proxy)
    calls = {one["tool"]: {fate: n for fate, n in one["calls"].items() if n} for one in status["tools"]}
    assert calls == {"book": {"as_they_were": 1, "withheld": 3}, "get_weather": {"as_they_were": 3}}
    assert status["notices"] == []


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("code", [400, 404])
async def test_a_provider_that_refuses_every_request_is_failing(provider, http, mode, code):
    async with Proxy(f"{provider.url}/v1", {"mode": mode}) as proxy:
        provider.play(answering(code, {"error": {"message": "No."}}))
        (await http.get(f"{proxy.url}/v1/props")).release()
        assert (await read(http, proxy))["upstreams"][0]["health"] == "unknown"
        for _ in range(10):
            await Talk(proxy.url).post()
        upstream = (await read(http, proxy))["upstreams"][0]
    assert upstream["health"] == "failing" and upstream["since"] and f"answered {code}" in upstream["why"]


@pytest.mark.parametrize("code", [400, 500])
async def test_errors_that_fitting_or_adapting_cures_leave_the_provider_healthy(provider, http, code):
    no_tools = {"error": {"message": "registry.ollama.ai/library/gemma:2b does not support tools"}}
    async with Proxy(f"{provider.url}/v1") as proxy:
        talk = Talk(proxy.url)
        provider.play(GOOD, answering(code, OVERFLOW), answering(400, no_tools), DONE)
        await talk.ask()
        assert (await talk.answer("a line of the result\n" * 2000)).text == "Done."
        status = await read(http, proxy)
    upstream, sums = status["upstreams"][0], status["summary"]["enforce"]
    assert (upstream["why"], upstream["requests"], upstream["failures"]) == ("None of the last 2 failed.", 4, 0)
    assert (sums["fitted"], sums["adaptations"]) == (1, 1)


async def test_a_dead_tool_stays_failing_while_nobody_tries_it(provider, http):
    async with Proxy(f"{provider.url}/v1", {"defaults": {"breaker": {"open_for": "10ms"}}}) as proxy:
        talk = Talk(proxy.url)
        for _ in range(15):
            await use(provider, talk, "search", DOWN)
        await asyncio.sleep(0.1)
        (search,) = (await read(http, proxy))["tools"]
    assert (search["state"], search["health"]) == ("half_open", "failing")


@pytest.mark.parametrize(("mask", "reprompts"), [({}, 0), ({"mask": "reject"}, 1)])
async def test_shadow_mode_predicts_no_reprompt_for_a_tool_that_would_be_hidden(provider, http, mask, reprompts):
    policy = {"mode": "shadow", "upstream": mask, "defaults": {"breaker": {"open_for": "1h"}}}
    async with Proxy(f"{provider.url}/v1", policy) as proxy:
        talk = Talk(proxy.url)
        for _ in range(16):
            await use(provider, talk, "search", DOWN)
        sums = (await read(http, proxy))["summary"]["shadow"]
        (masks,) = await read(http, proxy, "/events?action=mask")
    assert (sums["reprompts"], sums["withheld"]) == (reprompts, 1 - reprompts) and masks["count"] > 1
