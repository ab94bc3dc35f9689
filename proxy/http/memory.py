"""One budget for the bytes in flight, which `limits.memory` sets. It is shared out into three pools.

bodies   A request takes its length before it is read.
work     An inspected request then takes what its parsed form needs.
replies  A large reply takes room as it arrives. Until there is some it is not read on, and it is never refused.

A request waits only for a later pool than those it holds, so admitted requests can't deadlock. Bodies and replies
of unknown length grow as they are read, so in those pools one holder at a time may overdraw, and finish.
"""

import asyncio
import ctypes
import gc
import platform
from collections import deque
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Limits

UNLIMITED_CONTAINER = 2_000_000_000
SMALL = 256_000  # bytes. So little doesn't queue behind large requests, and a reply takes no room for it.
UNCOUNTED = 8_000  # bytes. A request this small takes less than its connection, and connections have their own limit.
_IDLE_PROCESS = 110_000_000  # the interpreter, the libraries and the caches
_SHARES = {"bodies": 0.15, "work": 0.48, "replies": 0.12}  # the rest is for overdrafts and waiting requests' sockets
_SOCKET_BUFFER = 256_000  # that a request may hold while it waits to be read
_REPLY_WEIGHT = 5  # a reply is copied, parsed and written again
_TRIM_AFTER = 32_000_000
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
SHARE: "web.RequestKey[MemoryShare]" = web.RequestKey("memory")


class _Pool:
    def __init__(self, overdraws: bool) -> None:
        self.capacity = self.used = 0
        self.waiting: deque[tuple[object, int, asyncio.Future[None]]] = deque()
        self._overdraws = overdraws
        self._overdrawn_by: object = None

    def try_take(self, holder: object, size: int, is_next: bool = False) -> bool:
        in_turn = is_next or size <= SMALL or not self.waiting
        if holder is not self._overdrawn_by and not (in_turn and self.used + size <= self.capacity):
            if not (self._overdraws and in_turn and self._overdrawn_by is None):
                return False
            self._overdrawn_by = holder
        self.used += size
        return True

    async def wait_for(self, holder: object, size: int) -> None:
        place = holder, size, asyncio.get_running_loop().create_future()
        self.waiting.append(place)
        try:
            await place[2]
        except asyncio.CancelledError:
            with suppress(ValueError):
                self.waiting.remove(place)
            self.give_back(holder, 0 if place[2].cancelled() else size)
            raise

    def give_back(self, holder: object, size: int) -> None:
        self.used -= size
        if holder is self._overdrawn_by:
            self._overdrawn_by = None
        while self.waiting and (self.waiting[0][2].done() or self.try_take(*self.waiting[0][:2], is_next=True)):
            if not (granted := self.waiting.popleft()[2]).done():
                granted.set_result(None)


class MemoryBudget:
    def __init__(self, limits: Limits) -> None:
        self.pools = {name: _Pool(overdraws=name != "work") for name in _SHARES}
        self.freed = 0
        self.adopt(limits)

    def adopt(self, limits: Limits) -> None:
        self.limit, self.patience = limits.memory or _container_limit(), limits.client_timeout
        self.usable = max(self.limit - _IDLE_PROCESS, self.limit // 8)
        for name, pool in self.pools.items():
            pool.capacity = int(self.usable * _SHARES[name])
            pool.give_back(self, 0)

    def sweep(self) -> None:
        """After a burst, give memory back. glibc keeps what was freed in the middle of its heap until it is asked."""
        if self.freed >= _TRIM_AFTER:
            self.freed = 0
            gc.collect()
            if platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)


class MemoryShare:
    """What one request holds of the budget. Each method takes the whole size that it now needs."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._released = budget, False
        self._held: dict[str, int] = {}

    async def for_body(self, size: int) -> None:
        await self._admit("bodies", size, most=self._budget.usable // 3)

    async def for_work(self, size: int) -> None:
        await self._admit("work", size, most=self._budget.pools["work"].capacity)

    async def for_reply(self, size: int) -> None:
        # A write goes on after its caller has left, when its share is gone.
        if size > SMALL and not self._released and size * _REPLY_WEIGHT > self._held.get("replies", 0):
            await self._resize("replies", size * _REPLY_WEIGHT)

    def release(self) -> None:
        self._released = True
        for name, size in self._held.items():
            self._budget.pools[name].give_back(self, size)
            self._budget.freed += size if size > SMALL and name != "work" else 0
        self._held.clear()

    async def _admit(self, name: str, size: int, most: int) -> None:
        budget, pool = self._budget, self._budget.pools[name]
        if size > most:
            raise ProxyError(413, "over_memory", f"the request can't fit in limits.memory ({budget.limit} bytes)")
        if name not in self._held and pool.try_take(self, size):
            self._held[name] = size
            return None
        if len(pool.waiting) * _SOCKET_BUFFER < budget.usable // 3:
            with suppress(TimeoutError):
                async with asyncio.timeout(budget.patience):
                    return await self._resize(name, size)
        why = f"toolmend has no room for the request within limits.memory ({budget.limit} bytes); nothing was sent"
        raise ProxyError(503, "no_memory", why, {"Retry-After": "1"})

    async def _resize(self, name: str, size: int) -> None:
        pool, more = self._budget.pools[name], size - self._held.get(name, 0)
        if more <= 0:
            pool.give_back(pool, -more)
        elif not pool.try_take(self, more):
            await pool.wait_for(self, more)
        self._held[name] = size
        if self._released:
            self.release()


def _container_limit() -> int:
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            if (limit := int(Path(path).read_text())) < 1 << 60:
                return limit
    return UNLIMITED_CONTAINER
