"""What is kept of the models' own idempotency keys: the UUID that each got, and whether its conversation finished."""

import asyncio
import time
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import msgspec

from proxy.core.writes.key_choice import KeyUse
from proxy.state.stores.base import Store, key

KEYS_TTL = 24 * 3600
FINISHED_TTL = 35 * 24 * 3600  # a monthly job must still be told, since the service may know the UUID for that long
MAX_USES = 256  # of one key of the model's; beyond it the oldest goes
_read_uses = msgspec.json.Decoder(list[KeyUse]).decode


class UsedKeys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def use(self, name: str, choose: Callable[[Sequence[KeyUse]], KeyUse]) -> tuple[KeyUse, bool]:
        """The use of a model's key, chosen in the light of its earlier ones, and whether it is one of those."""
        where = key("keys", name)
        async with self._turns.setdefault(where, asyncio.Lock()):
            while True:
                (record,) = await self._store.get([where])
                uses = _read_uses(record or b"[]")
                if (use := choose(uses)) in uses:
                    return use, True
                written = msgspec.json.encode([use, *uses][:MAX_USES])
                # The record may be this replica's copy of one that the shared store lacks.
                for old in dict.fromkeys((record, None)):
                    if await self._store.swap(where, old, written, KEYS_TTL):
                        return use, False

    async def note_finished(self, names: Sequence[str]) -> None:
        for name in names:
            await self._store.swap(key("finished", name), None, b"%d" % time.time(), FINISHED_TTL)

    async def finished_at(self, name: str) -> int | None:
        (record,) = await self._store.get([key("finished", name)])
        return int(record) if record else None
