"""The idempotency lock: the rules of `core.writes.idempotency`, carried out on a store."""

import asyncio
import contextlib
import secrets
import time

from proxy.core import ids
from proxy.core.writes import refusals
from proxy.core.writes.idempotency import IdempotencyRecord, KeyStage, OnRepeat, StoredAnswer, after_call, on_repeat
from proxy.core.writes.ledger import LedgerEntry, WriteOutcome, in_words, lock_id
from proxy.gateway.call import CallResult, GatewayCall, KeyConflict, KeyUnchecked, Layer, ToolAnswer
from proxy.runtime import Runtime
from proxy.state.stores.base import StoreUnavailable, key
from proxy.state.writes import ledger
from proxy.state.writes.idempotency_records import read_record, write_record

KEEP = 24 * 3600
MAX_WAIT = 5.0  # for a call with the same key that is still in flight
PERSIST = 300  # how long the end of a call is offered to a store that is down
_CONFLICTS = {
    OnRepeat.WAIT: ("in_flight", "a call {} is still in flight"),
    OnRepeat.OTHER_PAYLOAD: (
        "other_payload",
        "an earlier call {} made another request, with other arguments; this one was not made",
    ),
    OnRepeat.OTHER_CALLER: ("other_caller", "an earlier call {} had another credential, so this call was not made"),
    OnRepeat.UNKNOWN: ("outcome_unknown", "the write {} may have happened; it is not run again"),
    OnRepeat.NOT_STORED: ("response_not_stored", "the call {} ran, but its response was too large to keep"),
}


def with_idempotency(inner: Layer, runtime: Runtime) -> Layer:
    async def layer(call: GatewayCall) -> CallResult:
        if call.key is None or call.refusal:
            return call.refusal or await inner(call)
        lock = _Lock(call, runtime)
        try:
            if in_its_place := await lock.take():
                return in_its_place
        except StoreUnavailable as why:
            if not call.writes:
                return await inner(call)
            return KeyUnchecked("store_unavailable", f"{why}, so the write was not sent", retry_after=1)
        try:
            result = await inner(call)
        except asyncio.CancelledError:  # the proxy is stopping, or its client has cancelled the call
            await lock.end(
                call.outcome_unknown("cancelled", "was cancelled") if call.writes and call.sent.is_set() else None
            )
            raise
        await lock.end(result)
        return result

    return layer


class _Lock:
    """One call's hold on its key. The ledger gets each lock of `once`, and any other whose outcome is unknown."""

    def __init__(self, call: GatewayCall, runtime: Runtime) -> None:
        self._call, self._store, self._spawn = call, runtime.store, runtime.spawn
        self._name = ids.digest(call.tool, call.key or "")
        self._keep = call.rules.once.within if call.rules.once and call.once else KEEP
        self._claim, self._entry = self._new_claim()

    async def take(self) -> CallResult | None:
        """None if the call may run, or else what it gets instead."""
        call, pause = self._call, 0.01
        names = [self._name, *([ids.digest(call.tool, call.once.former)] if call.once else [])]
        keys, patience = [key("write", name) for name in names], time.monotonic() + min(MAX_WAIT, call.rules.timeout)
        found = await self._store.get(keys) if call.once else [None]  # a caller's own key is mostly new
        while True:
            records = {name: read_record(one) for name, one in zip(names, found, strict=True) if one}
            repeats = ((self._on_repeat(name, one), name) for name, one in records.items())
            repeat, name = next((one for one in repeats if one[0] is not OnRepeat.CLAIM), (OnRepeat.CLAIM, ""))
            if repeat is OnRepeat.CLAIM:
                if await self._claimed(found[0], records.get(self._name)):
                    return None
            elif repeat is not OnRepeat.WAIT or time.monotonic() >= patience:
                return await self._instead(repeat, name, records[name])
            else:
                await asyncio.sleep(pause := min(pause * 2, 0.25))
            found = await self._store.get(keys)

    async def end(self, result: CallResult | None) -> None:
        """None stands for a call that was never sent."""
        call, now = self._call, time.time()
        after = _after(call, self._claim, result) if result else None
        entry = self._entry.replace(until=now + self._keep, outcome=_outcome(call, after, result))
        if after and isinstance(result, ToolAnswer) and refusals.matches_not_run(result.opening, call.rules):
            after, entry = None, entry.replace(until=now, outcome=WriteOutcome.REFUSED)
        elif not after:
            entry = self._entry
        record = after and after.replace(entry=entry)
        if not await self._settled(record, entry):
            self._spawn(self._persist(record, entry))
        if call.writes and entry.outcome is WriteOutcome.UNKNOWN:
            call.report("unknown", entry.id)

    def _on_repeat(self, name: str, record: IdempotencyRecord) -> OnRepeat:
        once = self._call.once
        claim = self._claim.replace(payload=once.former_payload) if once and name != self._name else self._claim
        return on_repeat(record, claim, self._call.writes, time.time())

    def _new_claim(self) -> tuple[IdempotencyRecord, LedgerEntry]:
        call, holder, now = self._call, secrets.token_hex(8), time.time()
        by, until = call.once.by if call.once else {}, now + max(self._keep, _longest(call))
        entry = LedgerEntry(lock_id(self._name, holder), call.tool, by, now, until, call.report.request_id)
        claim = IdempotencyRecord(KeyStage.RUNNING, call.payload, call.credential, holder, now + _longest(call))
        return claim.replace(entry=entry, correctable=call.once.correctable if call.once else claim.correctable), entry

    async def _claimed(self, found: bytes | None, before: IdempotencyRecord | None) -> bool:
        self._claim, self._entry = self._new_claim()
        entry = self._entry
        if self._call.once:
            await ledger.enter(self._store, entry)
        is_taken = False
        try:
            ttl = entry.until - entry.at
            is_taken = await self._store.lock(key("write", self._name), found, write_record(self._claim), ttl)
        except StoreUnavailable as why:
            if why.unsure:
                self._spawn(self._persist(None, entry))  # the claim may yet land, with nothing sent
            raise
        finally:
            if self._call.once and not is_taken:
                await ledger.erase(self._store, entry)
        if is_taken and self._call.once and before and before.entry:  # it was corrected
            await ledger.enter(self._store, before.entry.replace(until=entry.at))
        return is_taken

    async def _instead(self, repeat: OnRepeat, name: str, record: IdempotencyRecord) -> CallResult:
        call, entry = self._call, record.entry
        if repeat is OnRepeat.STORED:
            call.report("repeat", entry.id if entry else name)
            return call.transport.repeated(record.answer)
        if entry and repeat is OnRepeat.UNKNOWN and record.stage is KeyStage.RUNNING:  # its proxy has died
            await ledger.enter(self._store, entry.replace(outcome=WriteOutcome.UNKNOWN))
        code, why = _CONFLICTS[repeat]
        which = in_words((entry and entry.by) or call.once.by) if call.once else "with this idempotency key"
        if entry and call.once and repeat is OnRepeat.OTHER_PAYLOAD:
            why += f". The earlier one's outcome: {entry.outcome}"
        return KeyConflict(code, why.format(which), lock_id=entry.id if entry else name)

    async def _settled(self, after: IdempotencyRecord | None, entry: LedgerEntry) -> bool:
        # A store with no room for the answer may still have room for the fact that the call ran.
        for record in (after, _without_body(after)) if after else (after,):
            with contextlib.suppress(StoreUnavailable):
                written = write_record(record) if record else None
                is_ours = await self._store.swap(
                    key("write", self._name), write_record(self._claim), written, self._keep
                )
                if self._call.once and entry.outcome is WriteOutcome.UNSEEN:
                    await ledger.erase(self._store, entry)
                elif is_ours and (self._call.once or (self._call.writes and entry.outcome is WriteOutcome.UNKNOWN)):
                    await ledger.enter(self._store, entry)
                return True
        return False

    async def _persist(self, after: IdempotencyRecord | None, entry: LedgerEntry) -> None:
        for _ in range(PERSIST * 2):
            await asyncio.sleep(0.5)
            if await self._settled(after, entry):
                return


def _after(call: GatewayCall, claim: IdempotencyRecord, result: CallResult) -> IdempotencyRecord | None:
    stage = after_call(call.writes, result.may_have_run, isinstance(result, ToolAnswer), result.failed)
    if stage is None:
        return None
    if not isinstance(result, ToolAnswer):
        return claim.replace(stage=stage)
    if (stored := result.stored()) is None:
        return claim.replace(stage=KeyStage.UNKNOWN) if call.writes else None
    done = claim.replace(stage=stage, answer=stored)
    if call.once and not (result.succeeded or result.failed):
        status = stored.code if stored.code >= 400 else None
        blamed = refusals.blamed_in(result.opening, status, call.rules, claim.correctable)
        done = done.replace(correctable=claim.correctable.replace(blamed=blamed))
    if done.answer.size <= call.policy.limits.max_stored_response:
        return done
    return _without_body(done) if call.writes else None


def _outcome(call: GatewayCall, after: IdempotencyRecord | None, result: CallResult | None) -> WriteOutcome:
    """Under `once`, only a refusal that can be corrected shows that nothing happened."""
    if not (after and result) or after.stage is KeyStage.UNKNOWN or result.failed:
        return WriteOutcome.UNKNOWN
    if result.succeeded:
        return WriteOutcome.SUCCEEDED
    return WriteOutcome.UNKNOWN if call.once and not after.correctable.blamed else WriteOutcome.REFUSED


def _without_body(record: IdempotencyRecord) -> IdempotencyRecord:
    return record.replace(answer=StoredAnswer(record.answer.code))


def _longest(call: GatewayCall) -> float:
    """How long a call can take: each attempt may queue, run and back off."""
    rules = call.rules
    attempt = rules.timeout * (2 if rules.max_concurrent else 1)
    pause = min(rules.retry.wait * rules.retry.multiplier**rules.retry.attempts, rules.retry.max_wait)
    return rules.retry.attempts * (attempt + (pause if call.writes else rules.retry.max_wait))
