import contextlib
import json

import aiohttp

from tests.rig.servers import Proxy, answering, free_port, streaming, until
from tests.rig.talk import CUT_OFF, DOWN, FINE, GOOD, SLOPPY, Talk, use
from tests.rig.wire import call, chat_events, tool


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
