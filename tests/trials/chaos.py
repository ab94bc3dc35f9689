"""Writes over HTTP, MCP and `once`, each sent several times, while replicas die and the store is in trouble."""

import argparse
import asyncio
import contextlib
import json
import random
import signal
import tempfile
from collections import Counter

import aiohttp
from aiohttp import web

from tests.rig import wire
from tests.rig.failover import Lagging, LaggingOfTwo, Switched
from tests.rig.servers import Provider, Proxy, until
from tests.trials import chaos_stdio, finish, in_parallel


class HttpWrites:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.ledger, self.receipts = Counter(), set()  # the backend's
        self.statuses, self.seen, self.events = Counter(), [], Counter()

    def policy(self, backend):
        return {"tools": {"charge": {"url": backend, "timeout": "1s"}}}

    async def backend(self, request):
        return web.Response(text=await self.charge(request, (await request.content.read()).decode()))

    async def post(self, http, url, key):
        async with http.post(f"{url}/tools/charge", data=key, headers={"Idempotency-Key": key}) as reply:
            return reply.status, await reply.text()

    async def charge(self, request, key):
        """It has no protection of its own: every request that arrives is a charge."""
        self.ledger[key] += 1
        self.receipts.add(receipt := f"{key} run {self.ledger[key]}")
        await asyncio.sleep(self.dice.random() * 0.02)
        if self.dice.random() < 0.02:
            self.events["dropped connections"] += 1
            request.transport.abort()
        return receipt

    async def send(self, http, replicas, key):
        await asyncio.sleep(self.dice.choice([0, 0, 0.01, 0.2]))
        try:
            status, text = await self.post(http, self.dice.choice(replicas).url, key)
        except aiohttp.ClientError:
            status = "no answer"
        self.statuses[status] += 1
        if status == 200:
            self.seen.append((key, text))
        elif status in (503, "turned away"):
            await asyncio.sleep(0.3)  # as a caller would, so that an outage doesn't use up the keys

    async def havoc(self, replicas, redis):
        while True:
            await asyncio.sleep(1.5)
            victim = self.dice.choice(replicas)
            victim.kill()
            self.events["killed replicas"] += 1
            await victim.__aenter__()
            if redis is None:
                continue
            await asyncio.sleep(1)
            redis.primary.process.send_signal(signal.SIGSTOP)
            self.events["Redis freezes"] += 1
            await asyncio.sleep(self.dice.uniform(0.1, 0.8))
            redis.primary.process.send_signal(signal.SIGCONT)
            if self.events["Redis freezes"] % 3 == 1:
                await self.fail_over(redis)

    async def fail_over(self, redis):
        await asyncio.sleep(1)  # so that the replicas are connected again
        await redis.fail_over()
        self.events["Redis failovers"] += 1
        before = len(self.ledger)
        await until(lambda: len(self.ledger) > before + 100)  # or else the havoc stops, which is a fault


class McpWrites(HttpWrites):
    """The key is an argument. Both generations of the protocol take part, and answers come as JSON or as events."""

    def policy(self, backend):
        return {"mcp": {"shop": {"url": backend}}, "tools": {"charge": {"idempotency_arg": "key", "timeout": "1s"}}}

    async def backend(self, request):
        call = json.loads(await request.content.read())
        if call["method"] != "tools/call":
            return web.Response(status=202)
        receipt = await self.charge(request, call["params"]["arguments"]["key"])
        answer = {"jsonrpc": "2.0", "id": call["id"], "result": {"content": [{"type": "text", "text": receipt}]}}
        if self.dice.random() < 0.5:
            return web.json_response(answer)
        return web.Response(body=wire.sse([answer])[0], content_type="text/event-stream")

    async def post(self, http, url, key):
        params = {"name": "charge", "arguments": {"key": key}}
        call = {"jsonrpc": "2.0", "id": self.dice.getrandbits(48), "method": "tools/call", "params": params}
        headers = {"MCP-Protocol-Version": self.dice.choice(["2025-11-25", "2026-07-28"])}
        async with http.post(f"{url}/mcp/shop", json=call, headers=headers) as reply:
            answer = json.loads((await reply.text()).rpartition("data: ")[2])
        assert reply.status == 200 and answer["id"] == call["id"]
        text = answer["result"]["content"][0]["text"]
        if not answer["result"].get("isError"):
            return 200, text
        return "turned away" if text.endswith(("nothing was sent.", "was not sent.")) else "isError", text


class OnceWrites(HttpWrites):
    """There is no gateway. Each caller is an agent that asks the model, and runs whatever call it gets."""

    def policy(self, _backend):
        return {"tools": {"charge": {"once": {"by": ["key"]}}}}

    async def model(self, request):
        """It makes the call, whatever it is told."""
        key = json.loads(self.provider.raw.pop())["messages"][0]["content"]
        self.provider.requests.clear()
        if self.dice.random() < 0.02:
            self.events["dropped connections"] += 1
            request.transport.abort()
        return web.json_response(wire.chat_whole(wire.chat_message(wire.call("charge", {"key": key}), 1), "tool_calls"))

    async def post(self, http, url, key):
        tools = [{"type": "function", "function": wire.tool("charge", key="string")}]
        asked = {"messages": [{"role": "user", "content": key}], "tools": tools}
        async with http.post(f"{url}/v1/chat/completions", json=asked) as reply:
            if reply.status != 200:
                return reply.status, ""
            message = (await reply.json())["choices"][0]["message"]
        if not message.get("tool_calls"):
            return "withheld" if "already called" in message["content"] else "turned away", ""
        self.ledger[key] += len(message["tool_calls"])
        self.receipts.add(receipt := f"{key} run {self.ledger[key]}")
        return 200, receipt


# Each kind of write, and its store: Redis with planned failovers, Redis whose primary crashes, or the default.
TRIALS = {
    "http-redis": (HttpWrites, Switched),
    "mcp-redis": (McpWrites, Switched),
    "http-crashing-redis": (HttpWrites, Lagging),
    "http-sqlite": (HttpWrites, None),
    "mcp-sqlite": (McpWrites, None),
    "once-crashing-redis": (OnceWrites, Lagging),
    "once-redis-with-two-replicas": (OnceWrites, LaggingOfTwo),
    "http-redis-with-two-replicas": (HttpWrites, LaggingOfTwo),
    "once-sqlite": (OnceWrites, None),
}
STDIO, STDIO_WRITES = "stdio", 2000


async def main(options):
    return [f"{name}: {fault}" for name in options.only or (*TRIALS, STDIO) for fault in await trial(name, options)]


async def trial(name, options):
    if name == STDIO:
        return await chaos_stdio.trial(min(options.writes, STDIO_WRITES), options.seed)
    kind, servers = TRIALS[name]
    run = kind(options.seed)
    async with contextlib.AsyncExitStack() as stack:
        provider, http = [await stack.enter_async_context(one) for one in (Provider(), aiohttp.ClientSession())]
        redis = await stack.enter_async_context(servers()) if servers else None
        state = stack.enter_context(tempfile.TemporaryDirectory())
        provider.backend, run.provider = run.backend, provider
        provider.play(run.model if kind is OnceWrites else None)
        policy = ({"store": redis.url} if redis else {}) | run.policy(f"{provider.url}/backend")
        replicas = [await stack.enter_async_context(Proxy(f"{provider.url}/v1", policy, state=state)) for _ in range(3)]
        havoc = asyncio.create_task(run.havoc(replicas, redis))
        stack.callback(havoc.cancel)

        async def write(number):
            await asyncio.gather(*(run.send(http, replicas, f"key-{number}") for _ in range(run.dice.randint(2, 5))))

        await in_parallel(32, range(options.writes), write)
        stopped = havoc.done()
    twice = sum(count > 1 for count in run.ledger.values())
    unbacked = sum(text not in run.receipts or not text.startswith(f"{key} ") for key, text in run.seen)
    print(f"{name}: {options.writes} keys sent {run.statuses.total()} times, with {dict(run.events)}")
    print(f"callers saw {dict(run.statuses.most_common())}")
    print(f"{len(run.ledger)} keys ran, {twice} ran twice, and {unbacked} successes are not in the ledger")
    faults = {"a key ran twice": twice, "a success is not in the ledger": unbacked, "the havoc stopped": stopped}
    faults["too little happened to prove anything"] = (
        len(run.events) < (4 if redis else 2) or len(run.ledger) < options.writes / 3
    )
    return [fault for fault, found in faults.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=(*TRIALS, STDIO))
    parser.add_argument("--seed", type=int, default=1)
    finish(asyncio.wait_for(main(parser.parse_args()), 1800))
