"""How long the open locks take to list when there are 100,000 of them, on each store."""

import asyncio
import statistics
import subprocess
import tempfile
import time

import aiohttp

from proxy.core import ids
from proxy.core.policy.settings import Policy
from proxy.core.writes.ledger import LedgerEntry, WriteOutcome, lock_id
from proxy.state.stores.choice import store_named_in
from proxy.state.writes import ledger
from tests.rig.servers import TOOLMEND, Proxy, Redis
from tests.trials import finish, in_parallel

LOCKS, RUNS = 100_000, 5
COMMANDS = (), ("--json",), ("refund", "order=ORD-77777")


async def fill(policy):
    store, now = store_named_in(Policy.model_validate(policy), lambda *_: None), time.time()

    async def enter(number):
        name, outcome = ids.digest(str(number)), WriteOutcome.SUCCEEDED if number % 100 else WriteOutcome.UNKNOWN
        at, by = now - number / 2, {"order": f"ORD-{number}"}
        await ledger.enter(store, LedgerEntry(lock_id(name, name), "refund", by, at, at + 86_400, name[:10], outcome))

    await in_parallel(16, range(LOCKS), enter)
    await store.close()


async def main():
    faults = []
    async with Redis() as redis, aiohttp.ClientSession() as http:
        with tempfile.TemporaryDirectory() as folder:
            for name, store in {"SQLite": f"sqlite:{folder}/state.db", "Redis": redis.url}.items():
                await fill(policy := {"store": store, "tools": {"refund": {"once": {"by": ["order"]}}}})
                for words in COMMANDS:
                    times = []
                    for _ in range(RUNS):
                        began = time.perf_counter()
                        listed = subprocess.check_output([*TOOLMEND, "locks", *words, "--store", store])
                        times.append(time.perf_counter() - began)
                    assert listed.count(b"ORD-") == (1 if "refund" in words else LOCKS)
                    print(f"{' '.join(['toolmend locks', *words])} on {name}: {statistics.median(times):.2f} s")
                    faults += [f"listing on {name} took over a second"] * (statistics.median(times) > 1)
                async with Proxy("http://127.0.0.1:9/v1", policy) as proxy:
                    began = time.perf_counter()
                    for _ in range(RUNS):
                        shown = await (await http.get(f"{proxy.ops}/status")).json()
                    assert sum(shown["ledger"]["counts"].values()) == LOCKS
                    print(f"/status on {name}: {(time.perf_counter() - began) / RUNS * 1000:.0f} ms")
    return faults


if __name__ == "__main__":
    finish(asyncio.wait_for(main(), 600))
