"""The life cycle, and shadow mode."""

import asyncio
import json
import signal

import pytest

from tests.rig import wire
from tests.rig.servers import Proxy, streaming, until
from tests.rig.talk import DOWN, SLOPPY, TRACE, Talk, on_offer, results_in, use


async def status(http, proxy):
    async with http.get(f"{proxy.ops}/status") as reply:
        return await reply.json()


async def test_a_reload_keeps_breakers_refuses_a_bad_file_and_names_what_needs_a_restart(provider, http):
    slow = {"defaults": {"breaker": {"open_for": "1h"}}}
    async with Proxy(f"{provider.url}/v1", slow) as proxy:
        talk = Talk(proxy.url)
        for _ in range(15):
            await use(provider, talk, "book", DOWN)
        swapped = proxy.config.with_name("next")
        swapped.with_name("data").write_text(
            json.dumps(slow | {"store": "redis://127.0.0.1:9", "tools": {"book": {"hint": "Phone."}}})
        )
        swapped.symlink_to("data")
        swapped.replace(proxy.config)
        await until(lambda: "reloaded" in proxy.log.read_text())
        assert "'store' needs a restart" in proxy.log.read_text()
        proxy.config.write_text("mode: fast")
        proxy.process.send_signal(signal.SIGHUP)
        await until(lambda: "old policy stays in force" in proxy.log.read_text())
        proxy.config.write_text("# only a comment")
        await until(lambda: "it is empty" in proxy.log.read_text())
        assert "book" not in await on_offer(provider, talk) and b"Phone." in provider.raw[-1]
        assert not (await status(http, proxy))["policy_valid"]


@pytest.mark.parametrize(("drain", "finishes"), [("30s", True), ("200ms", False)])
async def test_sigterm_lets_streams_finish_up_to_a_limit(provider, http, drain, finishes):
    events, release = wire.chat_events(wire.chat_steps({"content": "Hello"}, "stop")), asyncio.Event()

    async def rest(_, stream):
        await release.wait()
        await stream.write(b"".join(events[2:]))

    provider.play(streaming(events[:2], then=rest))
    async with Proxy(f"{provider.url}/v1", {"limits": {"drain": drain}}) as proxy:
        url = f"{proxy.url}/v1/chat/completions"
        async with http.post(url, json={"messages": [], "stream": True}) as reply:
            proxy.process.terminate()
            await until(lambda: "stopping" in proxy.log.read_text())
            if finishes:
                release.set()
                assert await reply.read() == b"".join(events)
            assert await asyncio.to_thread(proxy.process.wait, 15) == 0


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("stream", [False, True])
async def test_shadow_mode_changes_nothing_and_reports_everything(provider, http, api, stream):
    async with Proxy(f"{provider.url}/v1", {"mode": "shadow", "defaults": {"effect": "read"}}) as proxy:
        talk = Talk(proxy.url, api, stream)
        provider.play(wire.call("get_weather", {"city": "Paris", "days": "3"}), wire.call("get_weather", {}))
        assert [(await talk.another().ask()).calls[0][1] for _ in range(2)] == [{"city": "Paris", "days": "3"}, {}]
        for _ in range(15):
            await use(provider, talk, "book", TRACE)
            assert len(provider.raw) == 2 and results_in(provider.bodies[1])[0][1] == TRACE
        assert "book" in await on_offer(provider, talk)
        assert {"repair", "reprompt", "replay", "truncate", "mask"} <= (await status(http, proxy))["totals"].keys()
        assert "(shadow)" in proxy.log.read_text() and "bug" not in proxy.log.read_text()


async def test_a_call_whose_result_never_comes_is_counted(provider, http):
    async with Proxy(f"{provider.url}/v1", {"limits": {"result_wait": "1s"}}) as proxy:
        await use(provider, Talk(proxy.url), "book", "Booked.")
        provider.play(SLOPPY)
        await Talk(proxy.url).ask()
        await until(lambda: "action=unanswered" in proxy.log.read_text())
        counts = {one["tool"]: one["counts"].get("unanswered") for one in (await status(http, proxy))["tools"]}
        assert counts == {"book": None, "get_weather": 1}
