"""What `toolmend mcp` adds to a server's start, up to its first result, and to each call."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.rig.stdio import RawClient, till, wrapped
from tests.trials import finish

MAX_START, MAX_CALL = 500, 1  # milliseconds


async def milliseconds(command):
    began, calls = time.perf_counter(), []
    async with RawClient(command) as client:
        await client.call("plain")
        start = time.perf_counter() - began
        for _ in range(300):
            began = time.perf_counter()
            await client.call("plain", size=500)
            calls.append(time.perf_counter() - began)
    return start * 1000, statistics.median(calls) * 1000


async def main():
    with tempfile.TemporaryDirectory() as name:
        server = till(folder := Path(name))
        rounds = [(await milliseconds(server), await milliseconds(wrapped(folder, server))) for _ in range(9)]
    start, call = (statistics.median(own[at] - bare[at] for bare, own in rounds) for at in (0, 1))
    print(f"toolmend mcp adds {start:.0f} ms to the start, and {call:.2f} ms to a call")
    return ["the start is too slow"] * (start > MAX_START) + ["a call is too slow"] * (call > MAX_CALL)


if __name__ == "__main__":
    finish(main())
