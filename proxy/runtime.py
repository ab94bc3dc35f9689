"""What all requests share."""

import asyncio
from collections.abc import Coroutine, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from proxy.core import ids
from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.ops.telemetry import Telemetry
from proxy.state.mcp_catalog import McpCatalog
from proxy.state.providers import Providers
from proxy.state.shared import SharedState
from proxy.state.stores.choice import lock_store
from proxy.state.stores.fallback import FallbackStore
from proxy.state.stores.memory import MemoryStore
from proxy.state.writes.open_locks import OpenLocks
from proxy.state.writes.used_keys import UsedKeys

if TYPE_CHECKING:
    from proxy.http.memory import MemoryBudget
    from proxy.http.upstream import UpstreamClient

T = TypeVar("T")
SWEEP_EVERY = 30


class Caller(Value, frozen=True):
    """Digests, so that no key is stored or shown."""

    credential: str
    scope: str


class Runtime:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.telemetry = Telemetry(policy)
        self.providers = Providers()
        self.mcp_catalog = McpCatalog()
        self.tasks: set[asyncio.Task[Any]] = set()
        self.store = lock_store(policy, self.telemetry.store_changed)
        self.state = SharedState(
            FallbackStore(self.store) if self.store.remote else MemoryStore(), self.telemetry.report
        )
        self.keys = UsedKeys(FallbackStore(self.store))
        self.open_locks = OpenLocks(self.telemetry.report)

    # `toolmend mcp` needs neither of these two, and aiohttp would nearly double the time that it takes to start.
    @cached_property
    def upstream(self) -> "UpstreamClient":
        from proxy.http.upstream import UpstreamClient

        return UpstreamClient(self.telemetry.upstream_answered)

    @cached_property
    def memory(self) -> "MemoryBudget":
        from proxy.http.memory import MemoryBudget

        return MemoryBudget(self.policy.limits)

    def adopt(self, policy: Policy) -> None:
        if policy.store_kind == "sqlite" and policy.can_lock_writes and isinstance(self.store, MemoryStore):
            self.store = lock_store(policy, self.telemetry.store_changed)  # no earlier policy needed the file
            self.keys = UsedKeys(FallbackStore(self.store))
        self.policy = policy
        self.memory.adopt(policy.limits)
        self.telemetry.adopt(policy)

    def identify(self, headers: Mapping[str, str], key_header: str = "") -> Caller:
        """A key in `key_header` makes the same caller as that key in a bearer token."""
        scope = self.policy.scope
        if key_header and key_header in headers and "Authorization" not in headers:
            return _caller(
                scope, headers.get(scope.removeprefix("header:")), f"Bearer {headers[key_header]}", None, None
            )
        get = headers.get
        return _caller(
            scope, get(scope.removeprefix("header:")), get("Authorization"), get("Api-Key"), get("X-Api-Key")
        )

    async def read_open_locks(self) -> None:
        if self.policy.can_lock_writes:
            await self.open_locks.refresh(self.store)

    async def sweep_store(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_EVERY)
            await self.store.sweep()
            await self.read_open_locks()  # so that releases are logged even if nobody is watching

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run something to its end, whatever becomes of the request that began it."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def stop_tasks(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    async def close(self) -> None:
        await self.stop_tasks()
        await self.store.close()
        self.telemetry.close()


@lru_cache(maxsize=64)
def _caller(scope: str, scope_header: str | None, *secrets: str | None) -> Caller:
    credential = ids.digest(*(secret or "" for secret in secrets))
    if scope == "api_key":
        return Caller(credential, credential)
    return Caller(credential, "global" if scope == "global" else ids.digest(scope, scope_header or ""))
