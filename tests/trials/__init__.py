"""Long runs on loopback: `make bench`, `make soak`, `make chaos` and `make fuzz`. They need Linux.

This file must not import the proxy, or the fuzzer could no longer instrument it.
"""

import asyncio
import json
import os
import resource
from pathlib import Path

import uvloop

from tests.rig import wire

CHAT = "/v1/chat/completions"


def cpu_seconds(process):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def descriptors(process):
    return len(os.listdir(f"/proc/{process.pid}/fd"))


def request(turns=1, tools=3, tag="", loops=False, **options):
    """A conversation in which `tag` makes the last call and its result new. If it `loops`, all its calls are equal."""
    messages = [{"role": "user", "content": "What is the weather?"}]
    for turn in range(turns):
        call_id = f"call_{turn}{tag if turn == turns - 1 else ''}"
        days = 1 if loops else turn + 1
        call = ("get_weather", json.dumps({"city": "Rome", "days": days}), call_id)
        result = f"Day {days}: " + "Dry, with a breeze from the sea.\n" * 100
        messages.append(wire.chat_message(wire.Say(calls=[call]), 0))
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    declared = [
        wire.tool("get_weather", city="string", days="integer"),
        *(wire.tool(f"tool_{n}", **{f"field_{k}": "string" for k in range(8)}) for n in range(tools - 1)),
    ]
    return json.dumps(
        {"messages": messages, "tools": [{"type": "function", "function": one} for one in declared]} | options
    ).encode()


async def in_parallel(callers, jobs, work):
    jobs = iter(jobs)

    async def caller():
        for job in jobs:
            await work(job)

    await asyncio.gather(*(caller() for _ in range(callers)))


def finish(trial):
    """Run a trial, which returns what went wrong."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    faults = uvloop.run(trial)
    raise SystemExit("FAILED: " + "; ".join(faults) if faults else 0)
