"""Bursts of large requests: the memory that they take and leave, and how long a small request waits beside them."""

import asyncio
import json
import re
import time
from pathlib import Path

import aiohttp

from tests.rig import wire
from tests.rig.servers import Provider, Proxy, answering, streaming
from tests.rig.talk import GOOD, WEATHER
from tests.trials import CHAT, finish, megabytes, request

MEMORY, MAX_LEFT = 512, 150  # MB
REPLY = answering(200, wire.chat_whole(wire.chat_message(GOOD, 1), "tool_calls"))


def peak(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def one_message(text):
    body = {"messages": [{"role": "user", "content": text}], "tools": [{"type": "function", "function": WEATHER}]}
    return json.dumps(body, ensure_ascii=False).encode()


def history(number, result):
    return request(1000, tag=str(number)).replace(b"Dry, with a breeze from the sea.\\n" * 100, result)


async def slowly(incoming):
    await asyncio.sleep(0.5 if incoming.content_length > 100_000 else 0)
    return await REPLY(incoming)


async def burst(provider, http, name, bodies, answer=slowly, bystander=False, path=CHAT):
    provider.play(answer)
    async with Proxy(
        f"{provider.url}/v1", {"limits": {"memory": f"{MEMORY}MB"}, "mcp": {"shop": {"url": provider.url + CHAT}}}
    ) as proxy:

        async def ask(body):
            began = time.perf_counter()
            async with http.post(proxy.url + path, data=body) as reply:
                assert reply.status == 200 and b"get_weather" in await reply.read()
            return time.perf_counter() - began

        asking, waits = asyncio.gather(*map(ask, bodies)), [0]
        while bystander and not asking.done():
            waits.append(await ask(request()))
            await asyncio.sleep(0.01)
        slowest = max(await asking)
        await asyncio.sleep(1.5)
        most, left = peak(proxy.process), megabytes(proxy.process)
    beside = f", a bystander waited up to {max(waits) * 1000:.0f} ms" * bystander
    print(f"{name}: done in {slowest:.1f} s, peak {most:.0f} MB, {left:.0f} MB left{beside}")
    over = {"peak": most > MEMORY, "memory left": left > MAX_LEFT}
    return [f"{name}: the {what} is too high" for what, is_over in over.items() if is_over]


async def main():
    long_call = wire.chat_message(wire.call("get_weather", json.dumps({"city": "a" * 800_000, "days": 1})), 1)
    events = b"".join(wire.chat_events(wire.chat_steps(long_call, "tool_calls", 2)))
    async with Provider() as provider, aiohttp.ClientSession() as http:
        faults = await burst(provider, http, "30 requests of 10 MB", [one_message("a" * 10_000_000)] * 30)
        faults += await burst(provider, http, "the same with an emoji", [one_message("😀" + "a" * 10_000_000)] * 30)
        for name, result in (("short", b"Dry."), ("1 KB", b"Dry. " * 200)):
            bodies = [history(number, b"%d %s" % (number, result)) for number in range(30)]
            faults += await burst(provider, http, f"30 histories of 2,000 {name} messages", bodies, bystander=True)
        short_call = wire.chat_message(wire.call("get_weather", json.dumps({"city": "a" * 40_000, "days": 1})), 1)
        streamed = streaming([b"".join(wire.chat_events(wire.chat_steps(short_call, "tool_calls", 4)))])
        faults += await burst(provider, http, "100 streams of a 40 KB call", [request(stream=True)] * 100, streamed)
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "export"}}).encode()
        result = {
            "jsonrpc": "2.0",
            "id": 1,
            "result": {"content": [{"type": "text", "text": "get_weather " * 850_000}]},
        }
        faults += await burst(
            provider,
            http,
            "30 MCP results of 10 MB",
            [call] * 30,
            answering(200, json.dumps(result).encode()),
            path="/mcp/shop",
        )
        pieces = [events[at : at + 100_000] for at in range(0, len(events), 100_000)]
        return faults + await burst(
            provider, http, "an 800 KB call in pairs", [request(stream=True)], streaming(pieces)
        )


if __name__ == "__main__":
    finish(main())
