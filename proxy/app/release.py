"""`toolmend release`: freeing a locked write in the store, after a person has checked what became of it."""

import re
import time

from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy
from proxy.core.writes.idempotency import KeyStage
from proxy.state.stores.base import LockStore, StoreUnavailable, key
from proxy.state.stores.choice import sqlite_path, store_named_in
from proxy.state.writes.idempotency_records import read_record


async def release(lock_id: str, policy: Policy) -> None:
    if not re.fullmatch(r"[0-9a-f]{32}", lock_id := lock_id.strip().lower()):
        raise CommandError("an id is 32 hex digits, and is the `detail` of its event on the status page and in the log")
    if policy.store_kind == "memory":
        raise CommandError("with store: memory the locks are inside the proxy, and only a restart frees them")
    is_file = policy.store_kind == "sqlite"
    where = str(sqlite_path(policy)) if is_file else "Redis"
    if is_file and not sqlite_path(policy).exists():
        raise CommandError(f"there is no store at {where}; give the proxy's --config or --store")
    store = store_named_in(policy, lambda _up, _why: None)
    try:
        if not await _delete(store, lock_id):
            raise CommandError(f"{where} has no lock {lock_id}; it has expired, or the proxy uses another --store")
    except StoreUnavailable as why:
        raise CommandError(str(why)) from None
    finally:
        await store.close()


async def _delete(store: LockStore, lock_id: str) -> bool:
    """An id is that of a lock taken at delivery, or of a gateway's record."""
    names = key("once", lock_id), key("write", lock_id)
    delivered, sent = await store.get(names)
    if sent and (record := read_record(sent)).stage is KeyStage.RUNNING and time.time() < record.until:
        raise CommandError("that write is still in flight; wait for it to end")
    if (delivered or sent) and not await store.swap(names[not delivered], delivered or sent, None, 1):
        raise CommandError("that lock has just changed; check the write again")
    return bool(delivered or sent)
