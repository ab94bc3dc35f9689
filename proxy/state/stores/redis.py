"""The store that replicas share. Every operation is on single keys, and none waits long.

After a failure the store is down: operations fail at once, while a probe in the background asks twice a
second whether Redis is back. Each probe has a new client, since after a failover the old connections lead
to a replica, or nowhere.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from redis import exceptions

from proxy.state.stores.base import StoreUnavailable, key
from proxy.state.stores.patience import give_up, patience
from proxy.state.stores.redis_clients import RedisClients

TIMEOUT = 0.25
CONNECT_TIMEOUT = 1.25  # for an operation that must open a connection first
PROBE_EVERY = 0.5
CONNECTIONS = 32

_SWAP = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""
_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError, TimeoutError)


class RedisStore:
    remote = True

    def __init__(self, url: str, on_change: Callable[[bool, str], None]) -> None:
        """`on_change` hears whether Redis is up, and why not."""
        self._clients = RedisClients(url, CONNECTIONS + 1)
        self._waiting: set[asyncio.Timeout] = set()
        self._connected = 0  # the most operations that have run at once, each on a connection that stays open
        self._turns = asyncio.Semaphore(CONNECTIONS)  # the pool would raise where this waits
        self._on_change = on_change
        self._probe: asyncio.Task[None] | None = None

    async def greet(self) -> None:
        """Find out at start, rather than with the first request, whether Redis is there."""
        with contextlib.suppress(StoreUnavailable):
            await self.get([key("seen", "probe")])

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        def read(client: Any) -> Any:
            if len(keys) == 1:
                return client.get(keys[0])
            pipeline = client.pipeline(transaction=False)
            for one in keys:
                pipeline.get(one)
            return pipeline.execute()

        found = await self._ask(keys, read)
        return [found] if len(keys) == 1 else list(found)

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._ask([key], lambda client: client.set(key, value, px=_milliseconds(ttl)))

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        arguments = key, old or b"", new or b"", _milliseconds(ttl)
        return bool(await self._ask([key], lambda client: client.eval(_SWAP, 1, *arguments)))

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        with contextlib.suppress(*_FAILURES):
            async with patience(TIMEOUT):
                await self._clients.close()

    async def _ask(self, keys: Sequence[str], operation: Callable[[Any], Awaitable[Any]]) -> Any:
        async with self._turns:
            if self._probe:
                raise StoreUnavailable("Redis is not answering")
            try:
                return await self._in_time(operation)
            except _FAILURES as failure:
                if not self._probe:
                    self._probe = asyncio.create_task(self._wait_for_return(keys))
                    self._on_change(False, _cause(failure))
                    for timeout in self._waiting:
                        give_up(timeout)
                raise StoreUnavailable("Redis is not answering", unsure=True) from None

    async def _in_time(self, operation: Callable[[Any], Awaitable[Any]]) -> Any:
        at_once = len(self._waiting) + 1
        async with patience(TIMEOUT if at_once <= self._connected else CONNECT_TIMEOUT) as timeout:
            self._waiting.add(timeout)
            try:
                answer = await operation(self._clients.current)
            finally:
                self._waiting.remove(timeout)
        self._connected = max(self._connected, at_once)
        return answer

    async def _wait_for_return(self, failed: Sequence[str]) -> None:
        while True:
            await asyncio.sleep(PROBE_EVERY)
            with contextlib.suppress(*_FAILURES):
                async with patience(TIMEOUT):
                    await self._clients.renew()
            with contextlib.suppress(*_FAILURES):
                async with patience(2 * CONNECT_TIMEOUT):
                    # A write, since a replica or a full server would answer a ping. In a Cluster, the braces
                    # send it to the node of the key that failed.
                    for one in failed:
                        await self._clients.current.set(key("seen", f"probe{{{one}}}"), b"1", px=1000)
                break
        self._probe, self._connected = None, 1
        self._on_change(True, "")


def _cause(failure: Exception) -> str:
    """Only a failure to connect is told in Redis's words, since any other may quote what was stored."""
    if isinstance(failure, exceptions.RedisClusterException) and isinstance(failure.__cause__, Exception):
        return _cause(failure.__cause__)
    return str(failure) if isinstance(failure, exceptions.ConnectionError) else type(failure).__name__


def _milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)
