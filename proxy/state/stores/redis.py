"""The store that replicas share. Every operation is on single keys, and none waits long.

After a failure the store is down: operations fail at once, while a probe in the background asks twice a
second whether Redis is back. Each probe has a new client, since after a failover the old connections lead
to a replica, or nowhere. A refusal, as by an ACL, fails only its own operation.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from redis import exceptions

from proxy.core.writes.ledger import KEPT
from proxy.state.stores import redis_ledger
from proxy.state.stores.base import LedgerRow, StoreUnavailable, key
from proxy.state.stores.patience import give_up, patience
from proxy.state.stores.redis_clients import RedisClients
from proxy.state.stores.redis_locks import REPLICA_WAIT, SWAP, RedisLocks, milliseconds

TIMEOUT = 0.25
CONNECT_TIMEOUT = 1.25  # for an operation that must open a connection first
PROBE_EVERY = 0.5
CONNECTIONS = 32
_LEDGER = "the ledger"

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError, TimeoutError)
# Redis is there, and says no. Its own words are not passed on, since they may quote what was stored.
_REFUSALS = (
    (
        re.compile(r"NoPermission|NOPERM|\bACL\b|no permissions|can't (?:run|access)"),
        "its ACL forbids a command or key that toolmend needs",
    ),
    (re.compile(r"OutOfMemory|\bOOM\b"), "it is full; raise its maxmemory"),
    (re.compile(r"unknown (?:Redis )?command", re.IGNORECASE), "it lacks a command that toolmend needs"),
    (re.compile(r"MISCONF"), "it can't save to its disk"),
    (re.compile(r"NOREPLICAS"), "it has fewer replicas than its min-replicas-to-write"),
)


class RedisStore:
    remote = True

    def __init__(self, url: str, on_change: Callable[[bool, str], None]) -> None:
        """`on_change` hears whether Redis is up, and why not."""
        self._clients = RedisClients(url, CONNECTIONS + 1)
        self._locks = RedisLocks(self._clients)
        self._refused: dict[str, str] = {}  # why, for each operation whose latest run was refused
        self._waiting: set[asyncio.Timeout] = set()
        self._connected = 0  # the most operations that have run at once, each on a connection that stays open
        self._turns = asyncio.Semaphore(CONNECTIONS)  # the pool would raise where this waits
        self._on_change = on_change
        self._probe: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Find out at start, rather than with the first request, whether Redis is there. It may come later."""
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

        found = await self._ask("GET", keys, read)
        return [found] if len(keys) == 1 else list(found)

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._ask("SET", [key], lambda client: client.set(key, value, px=milliseconds(ttl)))

    async def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        arguments = key, old or b"", new or b"", milliseconds(ttl)
        return bool(await self._ask("EVAL", [key], lambda client: client.eval(SWAP, 1, *arguments)))

    async def lock(self, key: str, old: bytes | None, new: bytes, ttl: float) -> bool:
        take = partial(self._locks.take, key, old, new, ttl)
        return bool(await self._ask("a lock", [key], lambda _: take(), CONNECT_TIMEOUT + REPLICA_WAIT))

    async def put_row(self, row: LedgerRow) -> None:
        await self._ask(_LEDGER, [redis_ledger.ROWS], partial(redis_ledger.put, row=row))

    async def get_row(self, row_id: str) -> bytes | None:
        found = await self._ask(_LEDGER, [redis_ledger.ROWS], lambda client: client.hget(redis_ledger.ROWS, row_id))
        return bytes(found) if found else None

    async def list_rows(self, group: str, after: float, most: int) -> tuple[int, list[bytes]]:
        async def page(start: int) -> tuple[int, bytes]:
            read = partial(redis_ledger.page, group=group, after=after, start=start, stop=min(start + size, most))
            async with two_at_once:  # so that Redis works on one page while the other is read
                count, lines = await self._ask(_LEDGER, [redis_ledger.ROWS], read, CONNECT_TIMEOUT)
            return count, lines

        size, two_at_once = redis_ledger.PAGE, asyncio.Semaphore(2)
        count, first = await page(0)
        rest = await asyncio.gather(*map(page, range(size, min(count, most), size)))
        return count, [first, *(lines for _, lines in rest)]

    async def sweep(self) -> None:
        async def delete(name: bytes) -> None:
            await self._ask("a sweep", [name.decode()], lambda _: self._locks.delete_if_expired(name, now))

        now = time.time()
        with contextlib.suppress(StoreUnavailable):
            while names := await self._ask("a sweep", [key("seen", "probe")], lambda _: self._locks.expired(now)):
                for name in names:
                    await delete(name)
            while await self._ask(_LEDGER, [redis_ledger.ROWS], partial(redis_ledger.sweep, before=now - KEPT)):
                pass

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        with contextlib.suppress(*_FAILURES):
            async with patience(TIMEOUT):
                await self._clients.close()

    async def _ask(
        self, what: str, keys: Sequence[str], operation: Callable[[Any], Awaitable[Any]], seconds: float = TIMEOUT
    ) -> Any:
        async with self._turns:
            if self._probe:
                raise StoreUnavailable("Redis is not answering")
            try:
                answer = await self._in_time(operation, seconds)
            except StoreUnavailable as refusal:
                self._note_refusal(what, str(refusal))
                raise
            except _FAILURES as failure:
                raise self._failed(what, keys, failure) from None
        if self._refused.pop(what, None) and not self._refused:
            self._on_change(True, "Redis is back")
        return answer

    def _failed(self, what: str, keys: Sequence[str], failure: Exception) -> StoreUnavailable:
        said = f"{type(failure).__name__} {failure}" if isinstance(failure, exceptions.ResponseError) else ""
        if cause := next((cause for sign, cause in _REFUSALS if sign.search(said)), None):
            self._note_refusal(what, why := f"Redis refused {what}: {cause}")
            return StoreUnavailable(why, unsure=what == "a lock")  # the refusal may have been of WAIT alone
        if not self._probe:
            self._probe = asyncio.create_task(self._wait_for_return(keys))
            self._on_change(False, f"Redis is not answering ({_cause(failure)})")
            for timeout in self._waiting:
                give_up(timeout)
        return StoreUnavailable("Redis is not answering", unsure=True)

    def _note_refusal(self, what: str, why: str) -> None:
        if what != _LEDGER and self._refused.get(what) != why:  # locks hold without their ledger
            self._refused[what] = why
            self._on_change(False, why)

    async def _in_time(self, operation: Callable[[Any], Awaitable[Any]], seconds: float) -> Any:
        at_once = len(self._waiting) + 1
        async with patience(seconds if at_once <= self._connected else max(seconds, CONNECT_TIMEOUT)) as timeout:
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
                    # A write, since a replica would answer a ping. In a Cluster, the braces send it to the node
                    # of the key that failed.
                    for one in failed:
                        with contextlib.suppress(exceptions.OutOfMemoryError, exceptions.NoPermissionError):
                            await self._clients.current.set(key("seen", f"probe{{{one}}}"), b"1", px=1000)
                break
        self._probe, self._connected, self._refused = None, 1, {}
        self._on_change(True, "Redis is back")


def _cause(failure: Exception) -> str:
    """Only a failure to connect is told in Redis's words, since any other may quote what was stored."""
    if isinstance(failure, exceptions.RedisClusterException) and isinstance(failure.__cause__, Exception):
        return _cause(failure.__cause__)
    return str(failure) if isinstance(failure, exceptions.ConnectionError) else type(failure).__name__
