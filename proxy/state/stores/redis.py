"""The store that replicas share. Every operation is on single keys, and none waits long.

After a failure the store is down: operations fail at once, while a probe in the background asks twice a
second whether Redis is back.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from proxy.state.stores.base import StoreUnavailable, key

TIMEOUT = 0.25
PROBE_EVERY = 0.5
CONNECTIONS = 32

_SWAP = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""
_FAILURES = (redis.RedisError, OSError, TimeoutError)


class RedisStore:
    remote = True

    def __init__(self, url: str, on_change: Callable[[bool, str], None]) -> None:
        """`on_change` hears whether Redis is up, and why not."""
        self._client = redis.Redis.from_url(
            url,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=4 * TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            max_connections=CONNECTIONS + 1,
        )
        self._turns = asyncio.Semaphore(CONNECTIONS)  # the pool would raise where this waits
        self._on_change = on_change
        self._probe: asyncio.Task[None] | None = None

    async def greet(self) -> None:
        """Find out at start, rather than with the first request, whether Redis is there."""
        with contextlib.suppress(StoreUnavailable):
            await self.get([key("seen", "probe")])

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        def read() -> Awaitable[Any]:
            if len(keys) == 1:
                return self._client.get(keys[0])
            pipeline = self._client.pipeline(transaction=False)
            for one in keys:
                pipeline.get(one)
            return pipeline.execute()

        found = await self._ask(read)
        return [found] if len(keys) == 1 else list(found)

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._ask(lambda: self._client.set(key, value, px=_milliseconds(ttl)))

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        return bool(
            await self._ask(lambda: self._client.eval(_SWAP, 1, key, old or b"", new or b"", _milliseconds(ttl)))
        )

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        await self._client.aclose()

    async def _ask(self, operation: Callable[[], Awaitable[Any]]) -> Any:
        async with self._turns:
            if self._probe:
                raise StoreUnavailable("Redis is not answering")
            try:
                return await operation()
            except _FAILURES as failure:
                if not self._probe:
                    self._probe = asyncio.create_task(self._wait_for_return())
                    self._on_change(False, _cause(failure))
                raise StoreUnavailable("Redis is not answering", unsure=True) from None

    async def _wait_for_return(self) -> None:
        while True:
            await asyncio.sleep(PROBE_EVERY)
            try:
                # A write, since a replica or a full server would answer a ping.
                await self._client.set(key("seen", "probe"), b"1", px=1000)
            except _FAILURES:
                continue
            self._probe = None
            self._on_change(True, "")
            return


def _cause(failure: Exception) -> str:
    """Only a failure to connect is told in Redis's words, since any other may quote what was stored."""
    return str(failure) if isinstance(failure, redis.ConnectionError) else type(failure).__name__


def _milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)
