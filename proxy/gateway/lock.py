"""The idempotency lock: `core.once`, carried out on a store. It owns the record's format."""

import asyncio
import contextlib
import json
import secrets
import time

from multidict import CIMultiDict

from proxy.core import ids
from proxy.core.errors import ProxyError
from proxy.core.resilience.idempotency import IdempotencyRecord, KeyStage, Repeat, after_call, on_repeat
from proxy.gateway.call import Answer, Call, Declined, Ending, Next, Unknown, failed
from proxy.state.runtime import Runtime
from proxy.state.stores.base import StoreUnavailable, key

KEEP = 24 * 3600
MAX_WAIT = 5.0  # for a call with the same key that is still in flight
PERSIST = 300  # how long the end of a call is offered to a store that is down
_REFUSALS = {
    Repeat.WAIT: (409, "in_flight", "a call with this idempotency key is still in flight"),
    Repeat.OTHER_PAYLOAD: (422, "other_payload", "this idempotency key was used with another request"),
    Repeat.OTHER_CALLER: (409, "other_caller", "this idempotency key was used with another credential"),
    Repeat.UNKNOWN: (
        409,
        "outcome_unknown",
        "the write with this idempotency key may have happened; it is not run again",
    ),
    Repeat.NOT_STORED: (
        409,
        "response_not_stored",
        "the call with this key ran, but its response was too large to keep",
    ),
}


def with_lock(inner: Next, runtime: Runtime) -> Next:
    store = runtime.store

    async def layer(call: Call) -> Ending:
        if call.key is None:
            return await inner(call)
        name = key("write", ids.digest(call.tool, call.key))
        try:
            claim = await claimed(call, name)
        except StoreUnavailable as why:
            if not call.writes:
                return await inner(call)
            return Declined(
                ProxyError(503, "store_unavailable", f"{why}, so the write was not sent", {"Retry-After": "1"})
            )
        if not isinstance(claim, IdempotencyRecord):
            return claim
        try:
            ending = await inner(call)
        except asyncio.CancelledError:  # the proxy is stopping
            may_have_run = call.writes and call.sent.is_set()
            await settled(name, claim, claim._replace(stage=KeyStage.UNKNOWN) if may_have_run else None)
            raise
        if not await settled(name, claim, after := _after(call, claim, ending)):
            runtime.spawn(persist(name, claim, after))
        return ending

    async def claimed(call: Call, name: str) -> IdempotencyRecord | Ending:
        patience, pause, found = time.monotonic() + min(MAX_WAIT, call.rules.timeout), 0.01, None
        while True:
            record = read_record(found) if found else None
            repeat = on_repeat(record, call.payload, call.credential, call.writes, time.time())
            if repeat is Repeat.CLAIM:
                claim = IdempotencyRecord(
                    KeyStage.RUNNING, call.payload, call.credential, secrets.token_hex(8), time.time() + _longest(call)
                )
                try:
                    if await store.swap(name, found, write_record(claim), KEEP):
                        return claim
                except StoreUnavailable as why:
                    if why.unsure:
                        runtime.spawn(persist(name, claim, None))  # the claim may yet land, with nothing sent
                    raise
            elif record and repeat is Repeat.STORED:
                call.report("repeat")
                return Answer(
                    record.status, CIMultiDict((*record.headers, ("x-toolmend-repeat", "true"))), record.body or b""
                )
            elif repeat is not Repeat.WAIT or time.monotonic() >= patience:
                return Declined(ProxyError(*_REFUSALS[repeat]))
            else:
                await asyncio.sleep(pause := min(pause * 2, 0.25))
            (found,) = await store.get([name])

    async def settled(name: str, claim: IdempotencyRecord, after: IdempotencyRecord | None) -> bool:
        # A store with no room for the response may still have room for the fact that the call ran.
        for record in (after, after._replace(headers=(), body=None)) if after and not store.remote else (after,):
            with contextlib.suppress(StoreUnavailable):
                await store.swap(name, write_record(claim), record and write_record(record), KEEP)
                return True
        return False

    async def persist(name: str, claim: IdempotencyRecord, after: IdempotencyRecord | None) -> None:
        for _ in range(PERSIST * 2):
            await asyncio.sleep(0.5)
            if await settled(name, claim, after):
                return

    return layer


def write_record(record: IdempotencyRecord) -> bytes:
    head = record._asdict() | {"body": record.body is not None}
    return json.dumps(head, separators=(",", ":")).encode() + b"\n" + (record.body or b"")


def read_record(written: bytes) -> IdempotencyRecord:
    line, _, body = written.partition(b"\n")
    head = json.loads(line)
    headers = tuple((name, value) for name, value in head["headers"])
    claim = IdempotencyRecord(
        KeyStage(head["stage"]), head["payload"], head["credential"], head["holder"], head["until"]
    )
    return claim._replace(status=head["status"], headers=headers, body=body if head["body"] else None)


def _after(call: Call, claim: IdempotencyRecord, ending: Ending) -> IdempotencyRecord | None:
    status = ending.status if isinstance(ending, Answer) else None
    stage = after_call(call.writes, isinstance(ending, Answer | Unknown), status, failed(ending))
    if stage is None:
        return None
    if not isinstance(ending, Answer):
        return claim._replace(stage=stage)
    done = claim._replace(stage=stage, status=ending.status)
    headers = tuple((name, value) for name, value in ending.headers.items() if name.lower() != "set-cookie")
    if len(ending.body) + sum(len(value) for _, value in headers) <= call.policy.limits.max_stored_response:
        return done._replace(headers=headers, body=ending.body)
    return done if call.writes else None


def _longest(call: Call) -> float:
    """How long a call can take: each attempt may queue, run and back off."""
    rules = call.rules
    attempt = rules.timeout * (2 if rules.max_concurrent else 1)
    pause = min(rules.retry.wait * rules.retry.multiplier**rules.retry.attempts, rules.retry.max_wait)
    return rules.retry.attempts * (attempt + (pause if call.writes else rules.retry.max_wait))
