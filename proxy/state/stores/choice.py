"""From the policy's `store` to the store for locks. Each driver is imported only if it is used."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from proxy.core.policy.settings import Policy
from proxy.state.stores.base import LockStore
from proxy.state.stores.memory import MemoryStore

_FROM_VARIABLE = '--store "${TOOLMEND_STORE:?set it to the Redis URL of the proxy}"'


def lock_store(policy: Policy, on_change: Callable[[bool, str], None]) -> LockStore:
    """The file is made only for a policy that needs it."""
    is_needed = policy.store_kind != "sqlite" or policy.can_lock_writes
    return store_named_in(policy, on_change) if is_needed else MemoryStore()


def store_named_in(policy: Policy, on_change: Callable[[bool, str], None]) -> LockStore:
    if policy.store_kind == "redis":
        from proxy.state.stores.redis import RedisStore

        return RedisStore(policy.store, on_change)
    if policy.store_kind == "sqlite":
        from proxy.state.stores.sqlite import SqliteStore

        return SqliteStore(sqlite_path(policy), on_change)
    return MemoryStore()


def sqlite_path(policy: Policy) -> Path:
    if path := policy.store.partition(":")[2]:
        return Path(path).expanduser()
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "toolmend", "state.db")


def store_flags(policy: Policy, config: Path | None, is_overridden: bool) -> str:
    """The flags that lead `toolmend locks` to this store from any folder. They never hold a password."""
    if policy.store_kind == "sqlite":
        return f"--store {shlex.quote(f'sqlite:{sqlite_path(policy).absolute()}')}"
    if not re.search("@|password=", policy.store):
        return f"--store {shlex.quote(policy.store)}"
    return f"--config {shlex.quote(str(config.absolute()))}" if config and not is_overridden else _FROM_VARIABLE
