"""From the policy's `store` to the store for locks. Each driver is imported only if it is used."""

from collections.abc import Callable
from pathlib import Path

from proxy.core.policy.settings import Policy
from proxy.state.stores.base import LockStore
from proxy.state.stores.memory import MemoryStore


def lock_store(policy: Policy, on_change: Callable[[bool, str], None]) -> LockStore:
    if policy.store_kind == "redis":
        from proxy.state.stores.redis import RedisStore

        return RedisStore(policy.store, on_change)
    if policy.store_kind == "sqlite" and policy.can_lock_writes:
        from proxy.state.stores.sqlite import SqliteStore, default_path

        path = policy.store.partition(":")[2]
        return SqliteStore(Path(path).expanduser() if path else default_path(), on_change)
    return MemoryStore()
