"""A timeout that counts only the time in which this process was free to hear an answer.

It waits in short ticks. A tick that comes late shows that the process was busy, throttled or paused, and the
lateness is taken off. Each tick still counts a little, so the wait ends even if the process is never idle.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

TICK = 0.01
LEAST = 0.004  # so 250 ms allow over 60 turns of the event loop, and opening a connection takes about 20


@asynccontextmanager
async def patience(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(left: float, due: float) -> None:
        nonlocal timer
        now = time.monotonic()
        left -= max(TICK - (now - due), LEAST)
        if left > 0:
            timer = loop.call_later(TICK, tick, left, now + TICK)
        else:
            give_up(timeout)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(TICK, tick, seconds, time.monotonic() + TICK)
        try:
            yield timeout
        finally:
            timer.cancel()


def give_up(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)
