"""The open locks, as the ops port shows them. Reading them also shows what other processes have released."""

import asyncio
import time
from collections.abc import Callable

from proxy.core.values import Action
from proxy.core.writes.ledger import RELEASED, LedgerEntry, WriteOutcome
from proxy.state.stores.base import LockStore, StoreUnavailable
from proxy.state.writes import ledger

MAX_LISTED = 50  # of each outcome
MAX_RELEASES = 1000
WAIT = 1.0  # seconds, after which a reader gets what was read before
_CLOCK_SLACK = 10  # seconds by which a release may be dated before it can be read


class OpenLocks:
    def __init__(self, report: Callable[[Action, str], None]) -> None:
        self.counts: dict[str, int] = {}  # by outcome
        self.latest: list[LedgerEntry] = []  # unknown outcomes first
        self.trouble = ""
        self._report, self._started = report, time.time()
        self._releases_after, self._told = self._started, set[str]()
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self, store: LockStore) -> None:
        """Readers who come together share one reading."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read(store))
        await asyncio.wait([self._reading], timeout=WAIT)

    async def _read(self, store: LockStore) -> None:
        now = time.time()
        try:
            groups = {one.value: await ledger.listed(store, one.value, now, MAX_LISTED) for one in WriteOutcome}
            _, released = await ledger.listed(store, RELEASED, self._releases_after, MAX_RELEASES)
        except StoreUnavailable as why:
            self.trouble = str(why)
            return
        self.counts, self.trouble = {outcome: count for outcome, (count, _) in groups.items()}, ""
        self.latest = [entry for _, entries in groups.values() for entry in entries]
        for entry in reversed(released):
            if entry.id not in self._told:
                self._report(Action("once", RELEASED, entry.tool, entry.id), entry.request_id)
        self._releases_after, self._told = max(now - _CLOCK_SLACK, self._started), {entry.id for entry in released}
