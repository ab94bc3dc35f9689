"""How long `/status` takes with 1,000 tools, each with results and interventions."""

import statistics
import time

import aiohttp

from tests.rig import wire
from tests.rig.servers import Provider, Proxy
from tests.rig.talk import DOWN, FINE
from tests.trials import CHAT, finish

TOOLS, AT_ONCE, ROUNDS, MAX_MS = 1000, 100, 40, 20


async def main():
    async with Provider() as provider, aiohttp.ClientSession() as http, Proxy(f"{provider.url}/v1") as proxy:
        for turn in range(ROUNDS):
            for first in range(0, TOOLS, AT_ONCE):
                calls = [(f"tool_{n}", '{"q": "x"}', f"call_{turn}_{n}") for n in range(first, first + AT_ONCE)]
                messages = [{"role": "user", "content": "Go"}, wire.chat_message(wire.Say(calls=calls), 0)]
                said = FINE if turn % 4 else DOWN
                messages += [{"role": "tool", "tool_call_id": one[2], "content": said} for one in calls]
                tools = [{"type": "function", "function": wire.tool(one[0])} for one in calls]
                provider.play(wire.Say(calls=[(one[0], "{'q': 'x'}") for one in calls]))
                async with http.post(proxy.url + CHAT, json={"messages": messages, "tools": tools}) as reply:
                    assert reply.status == 200
        times = []
        for _ in range(30):
            began = time.perf_counter()
            async with http.get(proxy.ops + "/status") as reply:
                await reply.read()
                times.append((time.perf_counter() - began) * 1000)
                assert len((await reply.json())["tools"]) == TOOLS
    print(f"/status with {TOOLS} tools: {(median := statistics.median(times)):.1f} ms")
    return [f"/status takes over {MAX_MS} ms"] * (median > MAX_MS)


if __name__ == "__main__":
    finish(main())
