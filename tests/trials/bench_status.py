"""How the CPU for `/status` grows from 100 tools to 1,000, each with results and interventions."""

import statistics

import aiohttp

from tests.rig import wire
from tests.rig.servers import Provider, Proxy
from tests.rig.talk import DOWN, FINE
from tests.trials import CHAT, cpu_seconds, finish

FEW, MANY, TURNS, READS, MAX_RATIO = 100, 1000, 40, 10, 12


async def use_tools(http, provider, proxy, count):
    for turn in range(TURNS):
        for first in range(0, count, FEW):
            calls = [(f"tool_{n}", '{"q": "x"}', f"call_{turn}_{n}") for n in range(first, first + FEW)]
            messages = [{"role": "user", "content": "Go"}, wire.chat_message(wire.Say(calls=calls), 0)]
            said = FINE if turn % 4 else DOWN
            messages += [{"role": "tool", "tool_call_id": one[2], "content": said} for one in calls]
            tools = [{"type": "function", "function": wire.tool(one[0])} for one in calls]
            provider.play(wire.Say(calls=[(one[0], "{'q': 'x'}") for one in calls]))
            async with http.post(proxy.url + CHAT, json={"messages": messages, "tools": tools}) as reply:
                assert reply.status == 200


async def cpu(http, proxy, count):
    """Milliseconds for each read."""
    before = cpu_seconds(proxy.process)
    for _ in range(READS):
        async with http.get(proxy.ops + "/status") as reply:
            assert len((await reply.json())["tools"]) == count
    return (cpu_seconds(proxy.process) - before) / READS * 1000


async def main():
    async with (
        Provider() as provider,
        aiohttp.ClientSession() as http,
        Proxy(f"{provider.url}/v1") as small,
        Proxy(f"{provider.url}/v1") as large,
    ):
        sides = (small, FEW), (large, MANY)
        for side in sides:
            await use_tools(http, provider, *side)
        rounds = [[await cpu(http, *side) for side in sides] for _ in range(9)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(each[1] / each[0] for each in rounds)
    print(f"/status from {FEW} tools to {MANY}: {few:.1f} to {many:.1f} ms, {ratio:.1f}x")
    return ["the cost of /status grows too fast with the tools"] * (ratio > MAX_RATIO)


if __name__ == "__main__":
    finish(main())
