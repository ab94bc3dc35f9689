"""Writes under `once` through three wrappers that share a store, while their servers and they themselves are killed."""

import asyncio
import contextlib
import os
import random
import signal
import tempfile
from collections import Counter
from pathlib import Path

from tests.rig.stdio import RawClient, till, wrapped

POLICY = {"tools": {"charge": {"once": {"by": ["key"]}, "timeout": "200ms", "retry": {"attempts": 1}}}}


async def trial(writes, seed):
    dice, events, seen = random.Random(seed), Counter(), set()

    def kill(what, pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
            events[what] += 1

    async def client(command, keys):
        """Each sends every key, and sends it again if its wrapper dies over it."""
        while keys:
            async with RawClient(command, asyncio.subprocess.DEVNULL) as raw:
                with contextlib.suppress(ValueError, RuntimeError):  # its pipes have closed
                    while keys:
                        doomed, timer = dice.random() < 0.015, None
                        if doomed:
                            is_server = dice.random() < 0.6
                            victim = ("servers", (await raw.pids())[0]) if is_server else ("wrappers", raw.process.pid)
                            timer = asyncio.create_task(later(victim))
                        try:
                            result = await raw.call("charge", key=keys[-1])
                        finally:
                            await (timer or asyncio.sleep(0))
                        events["errors" if result.get("isError") else "successes"] += 1
                        seen.update(() if result.get("isError") else [result["content"][0]["text"]])
                        keys.pop()

    async def later(victim):
        await asyncio.sleep(dice.random() * 0.005)
        kill(f"killed {victim[0]}", victim[1])

    with tempfile.TemporaryDirectory() as name:
        command, keys = wrapped(folder := Path(name), till(folder), POLICY), [f"key-{n}" for n in range(writes)]
        await asyncio.gather(*(client(command, dice.sample(keys, writes)) for _ in range(3)))
        ledger = Counter((folder / "ledger").read_text().split())
    twice, unbacked = sum(count > 1 for count in ledger.values()), len(seen - ledger.keys())
    print(f"stdio: {writes} keys, each sent through three wrappers, with {dict(events)}")
    print(f"{len(ledger)} keys ran, {twice} ran twice, and {unbacked} successes are not in the ledger")
    faults = {"a key ran twice": twice, "a success is not in the ledger": unbacked}
    faults["too little happened to prove anything"] = len(events) < 4 or len(ledger) < writes / 3
    return [fault for fault, found in faults.items() if found]
