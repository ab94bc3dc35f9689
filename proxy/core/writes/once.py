"""`once`: a write runs at most once for the values of its key arguments.

The first call takes a lock, and any later one with the same values is a repeat. The one exception is a correction:
the first call was refused for an argument, and that argument has changed. Other refusals can follow a payment.
"""

from collections.abc import Mapping
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import call_digest
from proxy.core.frozen import Value
from proxy.core.policy.settings import MAX_NAME, Policy
from proxy.core.values import ToolCall, ToolSet
from proxy.core.writes import once_keys
from proxy.core.writes.ledger import LedgerEntry, WriteOutcome, kept_values, lock_id
from proxy.core.writes.refusals import Correctable, correctable

VERSION = 2
MAX_PAST = 64


class OnceLock(Value, frozen=True):
    """The record of a call that was delivered to an agent. One of version 1 has only the first five fields."""

    call: str  # a digest of all its arguments
    correctable: Correctable
    at: float = 0
    until: float = 0
    outcome: WriteOutcome = WriteOutcome.UNSEEN
    version: int = 1
    id: str = ""
    tool: str = ""
    by: Mapping[str, str] = {}
    request_id: str = ""
    released_at: float | None = None
    taker: str = ""  # a digest of the id of the call that took it
    past: tuple[str, ...] = ()  # digests of the results that were seen, and of earlier takers that had none

    def blocks(self, later: "OnceLock", now: float) -> bool:
        return now < self.until and not self.correctable.is_corrected_by(later.correctable)

    @property
    def entry(self) -> LedgerEntry:
        times = self.at, self.until
        return LedgerEntry(self.id, self.tool, self.by, *times, self.request_id, self.outcome, self.released_at)


class WantedLock(Value, frozen=True):
    lock: OnceLock
    within: float
    former_name: str  # under which version 1 would have stored it

    def taken(self, before: OnceLock | None, now: float, request_id: str) -> OnceLock:
        past = () if before is None else (*before.past, *[before.taker] * (before.outcome is WriteOutcome.UNSEEN))
        return self.lock.replace(at=now, until=now + self.within, request_id=request_id, past=past[-MAX_PAST:])


def is_locked_on_delivery(tool: str, policy: Policy) -> bool:
    """A gateway locks its tools itself, except in shadow mode, where it only passes them on."""
    rules = policy.rules(tool)
    return bool(rules.once) and (not rules.url or policy.mode == "shadow")


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    arguments = exact_json.as_object(call.arguments or "{}")
    return {"input": call.arguments} if arguments is None and call.opaque else arguments


def taker_of(call: ToolCall) -> str:
    return ids.digest(call.id)[:12]


def wanted_by(call: ToolCall, tool: str, toolset: ToolSet, tenant: str, policy: Policy, seed: str) -> WantedLock | None:
    """None if the call takes no lock on delivery. Shadow mode has locks of its own, which stop nothing."""
    rule = policy.rules(tool).once
    if not rule or not is_locked_on_delivery(tool, policy):
        return None
    if (arguments := arguments_of(call)) is None or once_keys.lacking(rule, arguments):
        return None
    name = ids.digest(policy.mode, once_keys.own_name(tool, policy), once_keys.key_of(rule, arguments, tenant))
    schema = toolset.tools.get(tool)
    lock = OnceLock(
        call_digest(call, policy),
        correctable(arguments, schema.shape.declared if schema else ()),
        version=VERSION,
        id=lock_id(name, ids.digest(seed, name)),
        tool=exact_json.without_half_surrogates(tool[:MAX_NAME]),
        by=kept_values(rule.by, arguments),
        taker=taker_of(call),
    )
    return WantedLock(
        lock, rule.within, ids.digest(policy.mode, tool, once_keys.former_key_of(rule, arguments, tenant))
    )
