"""The latency that a key adds to a write through the gateway, on each store."""

import asyncio
import statistics
import time

import aiohttp

from tests.rig.failover import Switched
from tests.rig.servers import Provider, Proxy, Redis, answering
from tests.trials import finish

WRITES = 300


async def latencies(http, provider, store):
    """Median milliseconds without a key and with one, for one caller."""
    policy = {"store": store, "tools": {"charge": {"url": f"{provider.url}/backend"}}}
    times = {False: [], True: []}
    async with Proxy(f"{provider.url}/v1", policy) as proxy:
        for number in range(2 * WRITES):
            keyed, began = bool(number % 2), time.perf_counter()
            headers = {"Idempotency-Key": f"key-{number}"} if keyed else {}
            async with http.post(f"{proxy.url}/tools/charge", data=b"{}", headers=headers) as reply:
                assert reply.status == 200 and await reply.read()
            times[keyed].append(time.perf_counter() - began)
    return [statistics.median(one) * 1000 for one in times.values()]


async def main():
    async with Provider() as provider, aiohttp.ClientSession() as http, Redis() as redis, Switched() as replicated:
        provider.backend = answering(200, {"receipt": "re_1"})
        stores = {"memory": "memory", "SQLite": "sqlite", "Redis": redis.url, "Redis with a replica": replicated.url}
        for name, store in stores.items():
            plain, keyed = await latencies(http, provider, store)
            print(f"a keyed write on {name}: {keyed:.2f} ms, which is {keyed - plain:.2f} ms more than with no key")
    return []


if __name__ == "__main__":
    finish(asyncio.wait_for(main(), 600))
