"""What requests leave for later ones: breakers, marks of results and conversations."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Final
from weakref import WeakValueDictionary

from cachetools import FIFOCache

from proxy.core.frozen import Value
from proxy.core.policy.settings import MAX_NAME, Policy
from proxy.core.resilience import breaker
from proxy.core.resilience.breaker import Breaker, BreakerEvent, breaker_name, tool_of
from proxy.core.values import Action, ToolSet
from proxy.dialects.base import ConversationRecord
from proxy.state.formats import read_breakers, read_conversation, write_breakers, write_conversation
from proxy.state.stores.base import Store, key

GATEWAY = "gateway"  # the scope of tools that are called through the gateway
CONVERSATION: Final = "link"  # the kind of a stored conversation's key, as released
BREAKERS_TTL = 3600
MARK_TTL = 900
MAX_TOOLS = 256  # in one scope; beyond it the closed breaker that changed longest ago goes
MAX_CONVERSATION_BYTES = 4_000_000


class ScopeBreakers(Value, frozen=True):
    """The breakers of one scope. They share a record, so that reading them is one operation."""

    record: bytes | None
    breakers: Mapping[str, Breaker]
    sick: Mapping[str, Breaker]  # those that are not closed

    def name_for(self, tool: str, toolset: ToolSet) -> str:
        """A breaker that was stored with only a name stands for every tool of that name, while it holds a failure."""
        plain = self.breakers.get(tool)
        in_use = plain and (plain.opened_at is not None or plain.run or "x" in plain.samples)
        return tool if in_use else breaker_name(tool, toolset)


EMPTY = ScopeBreakers(None, {}, {})


class Recalled(Value, frozen=True):
    in_scope: ScopeBreakers
    gateway: ScopeBreakers
    conversation: ConversationRecord | None

    def sick(self, policy: Policy, toolset: ToolSet) -> dict[str, Breaker]:
        """By the tools' plain names."""
        if not self.in_scope.sick and not self.gateway.sick:
            return {}
        scope = self.in_scope
        names = {tool: scope.name_for(tool, toolset) for tool in map(tool_of, scope.sick) if not policy.rules(tool).url}
        own = {tool: scope.sick[name] for tool, name in names.items() if name in scope.sick}
        return own | {tool: one for tool, one in self.gateway.sick.items() if policy.rules(tool).url}


class SharedState:
    def __init__(self, store: Store, report: Callable[[Action], None]) -> None:
        self._store, self._report = store, report
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Kept so that a record is decoded once, and for the ops port to show.
        self.last_seen: FIFOCache[str, ScopeBreakers] = FIFOCache(8000, lambda known: 1 + len(known.breakers))
        self.remote = store.remote

    async def recall(self, scope: str, conversation_name: str | None, policy: Policy) -> Recalled:
        keys = [key("breakers", scope)]
        if policy.has_gateway:
            keys.append(key("breakers", GATEWAY))
        if conversation_name:
            keys.append(key(CONVERSATION, conversation_name))
        records = await self._store.get(keys)
        gateway = self._seen(GATEWAY, records[1]) if policy.has_gateway else EMPTY
        conversation = read_conversation(records[-1]) if conversation_name and records[-1] else None
        return Recalled(self._seen(scope, records[0]), gateway, conversation)

    async def breakers_of(self, scope: str) -> ScopeBreakers:
        return self._seen(scope, (await self._store.get([key("breakers", scope)]))[0])

    async def is_new(self, fingerprint: str) -> bool:
        """True for just one of the requests that bring the same results, on whichever replica."""
        return await self._store.swap(key("seen", fingerprint), None, b"1", MARK_TTL)

    async def record(
        self, scope: str, events: Mapping[str, BreakerEvent], known: ScopeBreakers, policy: Policy
    ) -> ScopeBreakers:
        """Step the breakers. If that changes nothing in `known`, as for a healthy tool, the store isn't asked."""
        if not _stepped(known, events, policy):
            return known
        async with self._locks.setdefault(scope, asyncio.Lock()):
            while changed := _stepped(known, events, policy):
                record = _record(known.breakers, changed)
                longest = max(
                    breaker.open_period(one, policy.rules(tool_of(name)).breaker)
                    for name, one in {**known.sick, **changed}.items()
                )
                if await self._store.swap(key("breakers", scope), known.record, record, BREAKERS_TTL + longest):
                    for name, after in changed.items():
                        if after.opened_at != known.breakers.get(name, Breaker()).opened_at:
                            self._report(Action("breaker", "opened" if after.opened_at else "closed", tool_of(name)))
                    return self._seen(scope, record)
                known = await self.breakers_of(scope)
        return known

    async def keep(self, name: str, conversation: ConversationRecord, policy: Policy) -> None:
        written = write_conversation(conversation, policy)
        if len(written) > MAX_CONVERSATION_BYTES:
            self._report(Action("relay", "link_too_large"))
        else:
            await self._store.put(key(CONVERSATION, name), written, policy.limits.conversation_ttl)

    def _seen(self, scope: str, record: bytes | None) -> ScopeBreakers:
        try:
            known = self.last_seen[scope]
        except KeyError:
            known = EMPTY
        if known.record != record:
            known = _read_breakers(record)
            self.last_seen[scope] = known
        return known


def _stepped(known: ScopeBreakers, events: Mapping[str, BreakerEvent], policy: Policy) -> dict[str, Breaker]:
    now, changed = time.time(), {}
    for name, event in events.items():
        tool, before = tool_of(name), known.breakers.get(name) or Breaker()
        after = breaker.step(before, event, policy.rules(tool).breaker, now)
        if after != before and len(tool) <= MAX_NAME:
            changed[name] = after
    return changed


def _record(breakers: Mapping[str, Breaker], changed: dict[str, Breaker]) -> bytes:
    merged = {tool: one for tool, one in breakers.items() if tool not in changed} | changed
    if len(merged) > MAX_TOOLS:
        merged = dict(sorted(merged.items(), key=lambda item: item[1].opened_at is not None)[-MAX_TOOLS:])
    return write_breakers(merged)


def _read_breakers(record: bytes | None) -> ScopeBreakers:
    breakers = read_breakers(record or b"{}")
    return ScopeBreakers(record, breakers, {tool: one for tool, one in breakers.items() if one.opened_at is not None})
