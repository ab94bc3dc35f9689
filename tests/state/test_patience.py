"""Our own delay is not Redis's."""

import asyncio
import contextlib
import signal
import time

import pytest

from proxy.state.stores.base import StoreUnavailable, key
from proxy.state.stores.redis import TIMEOUT, RedisStore


@contextlib.contextmanager
def busy_loop(stalls):
    """Each turn of the event loop blocks for the next of these times."""

    async def block():
        for seconds in stalls:
            time.sleep(seconds)
            await asyncio.sleep(0)

    task = asyncio.create_task(block())
    yield
    task.cancel()


@pytest.mark.parametrize("stalls", [[0, 2 * TIMEOUT, 2 * TIMEOUT, 2 * TIMEOUT], [TIMEOUT / 3] * 1000])
async def test_a_busy_process_does_not_take_a_healthy_redis_for_down(redis, stalls):
    heard = []
    store = RedisStore(redis.url, lambda *change: heard.append(change))
    await store.open()
    with busy_loop(stalls):
        claims = await asyncio.gather(*(store.swap(key("write", str(n)), None, b"1", 60) for n in range(50)))
    await store.close()
    assert all(claims) and not heard


async def test_a_frozen_redis_is_found_out_by_a_process_that_is_never_idle(redis):
    store = RedisStore(redis.url, lambda *_: None)
    await store.open()
    redis.process.send_signal(signal.SIGSTOP)
    with busy_loop([0.02] * 1000), pytest.raises(StoreUnavailable):
        await asyncio.wait_for(store.get([key("seen", "a")]), 15)
    await store.close()
