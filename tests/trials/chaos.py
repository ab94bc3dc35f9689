"""Keyed writes, each sent several times, while replicas die, Redis freezes and the backend drops connections."""

import argparse
import asyncio
import contextlib
import random
import signal
from collections import Counter

import aiohttp
from aiohttp import web

from tests.rig.servers import Provider, Proxy, Redis
from tests.trials import finish, in_parallel


class AnsweredCall:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.ledger, self.receipts = Counter(), set()  # the backend's
        self.statuses, self.seen, self.events = Counter(), [], Counter()

    async def backend(self, request):
        """It has no protection of its own: every request that arrives is a charge."""
        key = (await request.content.read()).decode()
        self.ledger[key] += 1
        self.receipts.add(receipt := f"{key} run {self.ledger[key]}")
        await asyncio.sleep(self.dice.random() * 0.02)
        if self.dice.random() < 0.02:
            self.events["dropped connections"] += 1
            request.transport.abort()
        return web.Response(text=receipt)

    async def send(self, http, replicas, key):
        await asyncio.sleep(self.dice.choice([0, 0, 0.01, 0.2]))
        url = f"{self.dice.choice(replicas).url}/tools/charge"
        try:
            async with http.post(url, data=key, headers={"Idempotency-Key": key}) as reply:
                status, text = reply.status, await reply.text()
        except aiohttp.ClientError:
            status = "no answer"
        self.statuses[status] += 1
        if status == 200:
            self.seen.append((key, text))
        elif status == 503:
            await asyncio.sleep(0.3)  # as a caller would, so that an outage doesn't use up the keys

    async def havoc(self, replicas, redis):
        while True:
            await asyncio.sleep(1.5)
            victim = self.dice.choice(replicas)
            victim.kill()
            self.events["killed replicas"] += 1
            await victim.__aenter__()
            await asyncio.sleep(1)
            redis.process.send_signal(signal.SIGSTOP)
            self.events["Redis freezes"] += 1
            await asyncio.sleep(self.dice.uniform(0.1, 0.8))
            redis.process.send_signal(signal.SIGCONT)


async def main(options):
    run = AnsweredCall(options.seed)
    async with contextlib.AsyncExitStack() as stack:
        provider, redis, http = [
            await stack.enter_async_context(one) for one in (Provider(), Redis(), aiohttp.ClientSession())
        ]
        provider.backend = run.backend
        policy = {"store": redis.url, "tools": {"charge": {"url": f"{provider.url}/backend", "timeout": "1s"}}}
        replicas = [await stack.enter_async_context(Proxy(f"{provider.url}/v1", policy)) for _ in range(3)]
        havoc = asyncio.create_task(run.havoc(replicas, redis))
        stack.callback(havoc.cancel)

        async def write(number):
            await asyncio.gather(*(run.send(http, replicas, f"key-{number}") for _ in range(run.dice.randint(2, 5))))

        await in_parallel(32, range(options.writes), write)
        stopped = havoc.done()
    twice = sum(count > 1 for count in run.ledger.values())
    unbacked = sum(text not in run.receipts or not text.startswith(f"{key} ") for key, text in run.seen)
    print(f"{options.writes} keys sent {run.statuses.total()} times, with {dict(run.events)}")
    print(f"callers saw {dict(run.statuses.most_common())}")
    print(f"{len(run.ledger)} keys ran, {twice} ran twice, and {unbacked} successes are not in the ledger")
    faults = {"a key ran twice": twice, "a success is not in the ledger": unbacked, "the havoc stopped": stopped}
    faults["too little happened to prove anything"] = len(run.events) < 3 or len(run.ledger) < options.writes / 3
    return [fault for fault, found in faults.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    finish(asyncio.wait_for(main(parser.parse_args()), 900))
