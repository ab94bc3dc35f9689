"""Many streams at once, then many requests that never repeat. Memory and sockets must level off."""

import argparse
import asyncio
import contextlib
import json
import random

import aiohttp
from aiohttp import web

from tests.rig import wire
from tests.rig.servers import Provider, Proxy, streaming
from tests.rig.talk import DONE, DOWN, FINE, GOOD
from tests.trials import CHAT, descriptors, finish, in_parallel, megabytes, request

STEPS, CONVERSATIONS, MAX_CACHED = 10, 200, 90  # the last is in MB


async def streams(provider, http, proxy, count):
    events = wire.chat_events(
        wire.chat_steps(wire.chat_message(wire.Say("Hello there. " * 20, GOOD.calls), 1), "tool_calls")
    )
    all_open, release, before, completed = asyncio.Barrier(count + 1), asyncio.Event(), megabytes(proxy.process), []

    async def rest(_, stream):
        await release.wait()
        await stream.write(b"".join(events[30:]))

    async def one(number):
        async with http.post(proxy.url + CHAT, data=request(tag=str(number), stream=True)) as reply:
            got = await reply.content.readany()
            await all_open.wait()
            completed.append((got + await reply.content.read()).endswith(b"".join(events[-3:])))

    provider.play(streaming(events[:30], then=rest))
    running = asyncio.gather(*map(one, range(count)))
    await all_open.wait()
    each = (megabytes(proxy.process) - before) * 1000 / count
    release.set()
    await running
    print(f"{sum(completed)} of {count} concurrent streams completed, at {each:.0f} KB each")
    return [] if all(completed) else ["a stream was cut"]


async def unreliable(incoming):
    number = int(incoming.headers["X-Number"])
    message = wire.chat_message(wire.call(f"tool_{number}", f"{{'field_{number}': '7'}}"), number)
    events = wire.chat_events(wire.chat_steps(message | {"content": "One moment."}, "tool_calls", 20))
    if number % 50 == 1:
        incoming.transport.abort()
    if number % 5:
        return web.json_response(wire.chat_whole(message, "tool_calls"))

    async def end(*_):
        await asyncio.Event().wait() if number % 50 == 0 else incoming.transport.abort()

    return await (streaming(events[:3], then=end) if number % 50 in (0, 5) else streaming(events))(incoming)


async def churn(provider, http, proxy, count):
    async def one(number):
        name, field = f"tool_{number}", f"field_{number}"
        made = wire.chat_message(wire.call(name, {field: 1}), number)
        result = {
            "role": "tool",
            "tool_call_id": made["tool_calls"][0]["id"],
            "content": FINE if number % 3 else f"{DOWN} {number}" * 30,
        }
        tools = [{"type": "function", "function": wire.tool(name, **{field: "integer"})}]
        body = json.dumps({"messages": [made, result], "tools": tools, "stream": not number % 5})
        headers = {"Authorization": f"Bearer {number}", "X-Number": str(number)}
        with contextlib.suppress(aiohttp.ClientPayloadError):
            async with http.post(proxy.url + CHAT, data=body, headers=headers) as reply:
                assert reply.status == (502 if number % 50 == 1 else 200)
                reply.close() if number % 50 == 0 else await reply.read()

    readings = []
    for step in range(STEPS):
        provider.play(unreliable)
        await in_parallel(16, range(step * count // STEPS, (step + 1) * count // STEPS), one)
        readings.append((megabytes(proxy.process), descriptors(proxy.process)))
        print(
            f"after {(step + 1) * count // STEPS:7} requests: {readings[-1][0]:.0f} MB, {readings[-1][1]} open files",
            flush=True,
        )
    half, last = readings[STEPS // 2 - 1], readings[-1]
    log = proxy.log.read_text()
    faults = {"memory grows": last[0] > 1.05 * half[0], "sockets pile up": last[1] > half[1] + 20}
    return [
        fault
        for fault, found in (faults | {"the log has a fault": "a bug" in log or "source=" in log}).items()
        if found
    ]


async def crowded(provider, http, proxy):
    """Each conversation has its own 500 tools and 200 KB of results with emoji, which fill the caches."""
    pick, before = random.Random(1), megabytes(proxy.process)

    def words(count):
        return " ".join(f"word{pick.randrange(20_000)}" for _ in range(count))

    for _ in range(CONVERSATIONS):
        provider.play(DONE)
        body = json.loads(request(turns=10))
        for result in body["messages"][2::2]:
            rows = [{"id": pick.randrange(10**9), "note": f"{words(8)} 😀"} for _ in range(200)]
            result["content"] = json.dumps(rows, ensure_ascii=False)
        more = (wire.tool(f"more_{n}", key="string") | {"description": words(30)} for n in range(500))
        body["tools"] += [{"type": "function", "function": one} for one in more]
        async with http.post(proxy.url + CHAT, json=body) as reply:
            assert all(action in reply.headers["x-toolmend-actions"] for action in ("shortlist:", "fit:"))
    grown = megabytes(proxy.process) - before
    print(f"{CONVERSATIONS} conversations that are fitted and shortlisted added {grown:.0f} MB")
    return ["the caches take too much memory"] * (grown > MAX_CACHED)


async def main(options):
    async with Provider() as provider, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        async with Proxy(f"{provider.url}/v1") as proxy:
            faults = await streams(provider, http, proxy, options.streams)
        async with Proxy(f"{provider.url}/v1", {"upstream": {"context_window": 16_000}}) as proxy:
            faults += await crowded(provider, http, proxy)
        async with Proxy(f"{provider.url}/v1") as proxy:
            return faults + await churn(provider, http, proxy, options.requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--requests", type=int, default=200_000)
    finish(asyncio.wait_for(main(parser.parse_args()), 1800))
