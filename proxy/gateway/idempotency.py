"""The idempotency lock: the rules of `core.resilience.idempotency`, carried out on a store."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from proxy.core import ids
from proxy.core.results.outcomes import EDGE
from proxy.core.writes import once
from proxy.core.writes.idempotency import IdempotencyRecord, KeyStage, OnRepeat, StoredAnswer, after_call, on_repeat
from proxy.gateway.call import CallResult, Declined, GatewayCall, KeyConflict, KeyUnchecked, Layer, ToolAnswer
from proxy.runtime import Runtime
from proxy.state.stores.base import StoreUnavailable, key
from proxy.state.writes.idempotency_records import read_record, write_record

KEEP = 24 * 3600
MAX_WAIT = 5.0  # for a call with the same key that is still in flight
PERSIST = 300  # how long the end of a call is offered to a store that is down
_CONFLICTS = {
    OnRepeat.WAIT: ("in_flight", "a call with this idempotency key is still in flight"),
    OnRepeat.OTHER_PAYLOAD: ("other_payload", "this idempotency key was used with another request"),
    OnRepeat.OTHER_CALLER: ("other_caller", "this idempotency key was used with another credential"),
    OnRepeat.UNKNOWN: ("outcome_unknown", "the write with this idempotency key may have happened; it is not run again"),
    OnRepeat.NOT_STORED: ("response_not_stored", "the call with this key ran, but its response was too large to keep"),
}


def record_id(call: GatewayCall) -> str:
    """What `toolmend release` takes."""
    return ids.digest(call.tool, call.key or "")


def with_idempotency(inner: Layer, runtime: Runtime) -> Layer:
    async def layer(call: GatewayCall) -> CallResult:
        if call.key is None or call.refusal:
            return call.refusal or await inner(call)
        name = key("write", record_id(call))
        try:
            claim = await claimed(call, name)
        except StoreUnavailable as why:
            if not call.writes:
                return await inner(call)
            return KeyUnchecked("store_unavailable", f"{why}, so the write was not sent", retry_after=1)
        if not isinstance(claim, IdempotencyRecord):
            return claim
        try:
            result = await inner(call)
        except asyncio.CancelledError:  # the proxy is stopping
            may_have_run = call.writes and call.sent.is_set()
            await settled(call, claim, claim.replace(stage=KeyStage.UNKNOWN) if may_have_run else None)
            raise
        if not await settled(call, claim, after := _after(call, claim, result)):
            runtime.spawn(persist(call, claim, after))
        if after and call.writes and (after.stage is KeyStage.UNKNOWN or result.failed):
            call.report("unknown", record_id(call))
        return result

    async def claimed(call: GatewayCall, name: str) -> IdempotencyRecord | CallResult:
        patience, pause, found = time.monotonic() + min(MAX_WAIT, call.rules.timeout), 0.01, None
        while True:
            record = read_record(found) if found else None
            claim = _claim(call)
            repeat = on_repeat(record, claim, call.writes, time.time())
            if repeat is OnRepeat.CLAIM:
                try:
                    if await runtime.store.lock(name, found, write_record(claim), max(_keep(call), _longest(call))):
                        return claim
                except StoreUnavailable as why:
                    if why.unsure:
                        runtime.spawn(persist(call, claim, None))  # the claim may yet land, with nothing sent
                    raise
            elif record and repeat is OnRepeat.STORED:
                call.report("repeat", record_id(call))
                return call.transport.repeated(record.answer)
            elif repeat is not OnRepeat.WAIT or time.monotonic() >= patience:
                return KeyConflict(*_CONFLICTS[repeat])
            else:
                await asyncio.sleep(pause := min(pause * 2, 0.25))
            (found,) = await runtime.store.get([name])

    async def settled(call: GatewayCall, claim: IdempotencyRecord, after: IdempotencyRecord | None) -> bool:
        # A store with no room for the answer may still have room for the fact that the call ran.
        for record in (after, _without_body(after)) if after else (after,):
            with contextlib.suppress(StoreUnavailable):
                written = write_record(record) if record else None
                await runtime.store.swap(key("write", record_id(call)), write_record(claim), written, _keep(call))
                return True
        return False

    async def persist(call: GatewayCall, claim: IdempotencyRecord, after: IdempotencyRecord | None) -> None:
        for _ in range(PERSIST * 2):
            await asyncio.sleep(0.5)
            if await settled(call, claim, after):
                return

    return layer


def _claim(call: GatewayCall) -> IdempotencyRecord:
    holder, until = secrets.token_hex(8), time.time() + _longest(call)
    claim = IdempotencyRecord(KeyStage.RUNNING, call.payload, call.credential, holder, until)
    return claim.replace(correctable=call.correctable) if call.correctable else claim


def _keep(call: GatewayCall) -> float:
    return call.rules.once.within if call.rules.once and call.correctable else KEEP


def _after(call: GatewayCall, claim: IdempotencyRecord, result: CallResult) -> IdempotencyRecord | None:
    stage = after_call(call.writes, result.may_have_run, isinstance(result, ToolAnswer), result.failed)
    if stage is None:
        return None
    if not isinstance(result, ToolAnswer):
        return claim.replace(stage=stage)
    if (stored := result.stored()) is None:
        return claim.replace(stage=KeyStage.UNKNOWN) if call.writes else None
    done = claim.replace(stage=stage, answer=stored)
    if call.correctable and not (result.succeeded or result.failed):
        said, status = (stored.body or b"")[:EDGE].decode(errors="replace"), stored.code if stored.code >= 400 else None
        blamed = once.blamed_in(said, status, call.rules, call.correctable)
        done = done.replace(correctable=call.correctable.replace(blamed=blamed))
    if done.answer.size <= call.policy.limits.max_stored_response:
        return done
    return _without_body(done) if call.writes else None


def _without_body(record: IdempotencyRecord) -> IdempotencyRecord:
    return record.replace(answer=StoredAnswer(record.answer.code))


def _longest(call: GatewayCall) -> float:
    """How long a call can take: each attempt may queue, run and back off."""
    rules = call.rules
    attempt = rules.timeout * (2 if rules.max_concurrent else 1)
    pause = min(rules.retry.wait * rules.retry.multiplier**rules.retry.attempts, rules.retry.max_wait)
    return rules.retry.attempts * (attempt + (pause if call.writes else rules.retry.max_wait))


def under_once(call: GatewayCall, arguments: Mapping[str, Any], scope: str, payload: str) -> GatewayCall:
    """`scope` is the caller's. `payload` is a digest of the whole call, and its key if the rule names no argument."""
    rule = call.rules.once
    assert rule
    if missing := once.lacking(rule, arguments):
        why = f"{call.tool} runs once for each {missing[0]}, and this call has none; nothing was sent"
        return replace(call, refusal=Declined("no_once_key", why))
    key = once.key_of(rule, arguments if rule.by else {"": payload}, once.tenant_of(scope, call.policy))
    return replace(call, key=key, payload=payload, correctable=once.correctable(arguments))
