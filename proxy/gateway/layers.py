"""The gateway's wrappers, bar the idempotency lock. Each takes the next one in, and has one concern."""

import asyncio
import contextlib
import math
import random
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from cachetools import LRUCache
from multidict import CIMultiDict

from proxy.core import exact_json
from proxy.core.errors import ProxyError
from proxy.core.resilience import breaker
from proxy.core.resilience.backoff import backoff
from proxy.core.resilience.breaker import Breaker, BreakerEvent
from proxy.core.resilience.idempotency import NO_EFFECT
from proxy.core.resilience.rate import Bucket, take
from proxy.gateway.call import Answer, Call, Declined, Ending, NeverSent, Next, Unknown, failed
from proxy.state.shared import GATEWAY, SharedState

MAX_TOOLS = 4096  # that one glob may stand for


def with_fallback(inner: Next) -> Next:
    async def layer(call: Call) -> Ending:
        ending, fallback = await inner(call), call.rules.fallback
        about_key = isinstance(ending, Declined) and ending.error.status in (409, 422)
        may_have_run = isinstance(ending, Unknown) or (isinstance(ending, Answer) and ending.status not in NO_EFFECT)
        # With the store down, an earlier call with this key may have run.
        may_have_run |= isinstance(ending, Declined) and ending.error.code == "store_unavailable"
        if not fallback or not failed(ending) or about_key or (call.writes and may_have_run):
            return ending
        call.report("fallback")
        headers = CIMultiDict({"Content-Type": fallback.content_type, "x-toolmend-fallback": "true"})
        return Answer(fallback.status, headers, exact_json.encode(fallback.body))

    return layer


def with_breaker(inner: Next, state: SharedState) -> Next:
    asking = asyncio.Lock()  # so that calls that arrive together can't all be the same probe

    async def admitted(call: Call) -> bool:
        async with asking:
            scope_breakers = await state.breakers_of(GATEWAY)
            if not breaker.admits(scope_breakers.breakers.get(call.tool, Breaker()), call.rules.breaker, time.time()):
                return False
            await state.record(GATEWAY, {call.tool: BreakerEvent.PROBE}, scope_breakers, call.policy)
            return True

    async def layer(call: Call) -> Ending:
        if call.tool in (await state.breakers_of(GATEWAY)).sick and not await admitted(call):
            why = f"{call.tool} keeps failing, so its breaker is open; nothing was sent"
            return Declined(ProxyError(503, "breaker_open", why, _retry_in(call.rules.breaker.open_for)))
        ending = await inner(call)
        await state.record(GATEWAY, {call.tool: _sample(ending)}, await state.breakers_of(GATEWAY), call.policy)
        return ending

    return layer


def with_retries(inner: Next) -> Next:
    async def layer(call: Call) -> Ending:
        ending, retry = await inner(call), call.rules.retry
        for failures in range(1, retry.attempts):
            repeatable = isinstance(ending, NeverSent) if call.writes else failed(ending)
            asked = _retry_after(ending)
            if not repeatable or isinstance(ending, Declined) or asked > retry.max_wait:
                break
            await asyncio.sleep(backoff(retry, failures, random.random(), asked))
            call.report("retry")
            again = await inner(call)
            if isinstance(again, Declined):
                break
            ending = again
        return ending

    return layer


def with_rate_limit(inner: Next) -> Next:
    buckets: LRUCache[str, Bucket] = LRUCache(MAX_TOOLS)

    async def layer(call: Call) -> Ending:
        if call.rules.rate:
            bucket, wait = take(buckets.get(call.tool) or Bucket(), call.rules.rate, time.monotonic())
            if wait:
                why = f"{call.tool} is over its rate; nothing was sent"
                return Declined(ProxyError(429, "rate_limited", why, _retry_in(wait)))
            buckets[call.tool] = bucket
        return await inner(call)

    return layer


@dataclass
class _Bulkhead:
    places: asyncio.Semaphore
    present: int = 0


def with_bulkhead(inner: Next) -> Next:
    bulkheads: dict[tuple[str, int], _Bulkhead] = {}

    async def layer(call: Call) -> Ending:
        most = call.rules.max_concurrent
        if most is None:
            return await inner(call)
        bulkhead = bulkheads.setdefault((call.tool, most), _Bulkhead(asyncio.Semaphore(most)))
        bulkhead.present += 1
        try:
            if bulkhead.present > most + call.rules.max_queue or not await _entered(bulkhead, call.rules.timeout):
                return Declined(ProxyError(503, "queue_full", f"too many calls await {call.tool}; nothing was sent"))
            try:
                return await inner(call)
            finally:
                bulkhead.places.release()
        finally:
            bulkhead.present -= 1
            if not bulkhead.present:
                del bulkheads[call.tool, most]

    return layer


async def _entered(bulkhead: _Bulkhead, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await bulkhead.places.acquire()
    return False


def _sample(ending: Ending) -> BreakerEvent:
    if isinstance(ending, Declined):
        return BreakerEvent.NEUTRAL
    if failed(ending):
        return BreakerEvent.FAILED_SAMPLE
    return BreakerEvent.SUCCESS if isinstance(ending, Answer) and ending.status < 400 else BreakerEvent.NEUTRAL


def _retry_after(ending: Ending) -> float:
    written = ending.headers.get("Retry-After", "") if isinstance(ending, Answer) else ""
    with contextlib.suppress(ValueError, OverflowError):
        return float(written) if written[:1].isdigit() else parsedate_to_datetime(written).timestamp() - time.time()
    return 0


def _retry_in(seconds: float) -> dict[str, str]:
    return {"Retry-After": str(math.ceil(seconds))}
