"""The CPU of an MCP tools/call beside a bare relay, and calls while many streams are idle."""

import asyncio
import contextlib
import json
import statistics
import sys

import aiohttp

from tests.rig import wire
from tests.rig.servers import Provider, Proxy, answering, streaming
from tests.trials import CHAT, cpu_seconds, finish, in_parallel, megabytes

MAX_RATIO, IDLE_STREAMS, CALLS, ROUNDS = 2, 1000, 500, 10
HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25", "Mcp-Session-Id": "1"}
RESULT = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "Packed, and in Lisbon. " * 20}]}}
ANSWERS = {"JSON": answering(200, RESULT), "events": streaming(wire.sse([RESULT]))}
EFFECTS = ("read", "write")  # a tool is named after its effect


async def cpu(http, relay, path, tool):
    """Microseconds for each call, with 16 callers."""
    params = {"name": tool, "arguments": {"order": "A-1001", "fields": ["state", "place"]}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()

    async def call(_):
        async with http.post(relay.url + path, data=body, headers=HEADERS) as reply:
            assert reply.status == 200 and b"Lisbon" in await reply.read()

    before = cpu_seconds(relay.process)
    await in_parallel(16, range(CALLS), call)
    return (cpu_seconds(relay.process) - before) / CALLS * 1e6


async def beside_idle_streams(http, provider, proxy):
    released, before = asyncio.Event(), megabytes(proxy.process)

    async def last_word(_, stream):
        await released.wait()
        await stream.write(b": still here\n\n")

    provider.play(streaming([b": open\n\n"], then=last_word))
    async with contextlib.AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(http.get(f"{proxy.url}/mcp/shop", headers=HEADERS))
            for _ in range(IDLE_STREAMS)
        ]
        provider.play(ANSWERS["JSON"])
        costs = [await cpu(http, proxy, "/mcp/shop", tool) for tool in EFFECTS]
        grown = megabytes(proxy.process) - before
        released.set()
        live = sum([b"still here" in await stream.read() for stream in streams])
    print(
        f"beside {IDLE_STREAMS} idle streams ({grown:.0f} MB more), all {CALLS * len(EFFECTS)} calls succeeded: "
        f"a read {costs[0]:.0f} µs, a write {costs[1]:.0f} µs; {live} streams were still live"
    )
    return ["an idle stream was cut"] * (live < IDLE_STREAMS)


async def main():
    faults = []
    async with Provider() as provider, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        # The server is at the one path that the bare relay has. The limit shows that streams take no place in it.
        tools = {effect: {"effect": effect, "max_concurrent": 16} for effect in EFFECTS}
        policy = {"mcp": {"shop": {"url": provider.url + CHAT}}}
        bare, upstream = Proxy(f"{provider.url}/v1"), f"{provider.url}/v1"
        bare.command = [sys.executable, "tests/trials/bare_relay.py", str(bare.port), provider.url]
        async with bare, Proxy(upstream, policy | {"tools": {"read": {"effect": "read"}}}) as proxy:
            for form, answer in ANSWERS.items():
                for tool in EFFECTS:
                    provider.play(answer)
                    sides = (bare, CHAT), (proxy, "/mcp/shop")
                    rounds = [[await cpu(http, *side, tool) for side in sides] for _ in range(ROUNDS)][1:]
                    floor, own = map(statistics.median, zip(*rounds, strict=True))
                    ratio = statistics.median(each[1] / each[0] for each in rounds)
                    print(f"MCP {tool:5} as {form:6} bare {floor:4.0f} µs, toolmend {own:4.0f} µs ({ratio:.2f}x)")
                    faults += [f"an MCP {tool} as {form} costs over {MAX_RATIO}x"] * (ratio > MAX_RATIO)
        async with Proxy(upstream, policy | {"tools": tools}) as proxy:
            return faults + await beside_idle_streams(http, provider, proxy)


if __name__ == "__main__":
    finish(asyncio.wait_for(main(), 600))
