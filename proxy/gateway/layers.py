"""The gateway's layers, bar idempotency. Each wraps the next one in, and has one concern."""

import asyncio
import contextlib
import random
import time
from dataclasses import dataclass

from cachetools import LRUCache

from proxy.core.resilience import breaker
from proxy.core.resilience.breaker import Breaker, BreakerEvent
from proxy.core.resilience.pacing import Bucket, backoff, take
from proxy.gateway.call import (
    AttemptWatch,
    CallResult,
    Declined,
    GatewayCall,
    KeyConflict,
    Layer,
    NeverSent,
    ToolAnswer,
)
from proxy.state.shared import GATEWAY, SharedState

MAX_TOOLS = 4096  # that one glob may stand for


def with_fallback(inner: Layer) -> Layer:
    async def layer(call: GatewayCall) -> CallResult:
        result, fallback = await inner(call), call.rules.fallback
        if (
            not fallback
            or not result.failed
            or call.refusal
            or isinstance(result, KeyConflict)
            or (call.writes and result.may_have_run)
        ):
            return result
        call.report("fallback")
        return call.transport.fallback(fallback)

    return layer


def with_breakers(inner: Layer, state: SharedState) -> Layer:
    """The tool's own breaker, and its service's, which knows only whether that can be reached."""
    asking = asyncio.Lock()  # so that calls that arrive together can't all be the same probe

    async def refusing(call: GatewayCall, names: tuple[str, ...]) -> Declined | None:
        async with asking:
            known, now = await state.breakers_of(GATEWAY), time.time()
            for name in names:
                one, rules = known.breakers.get(name, Breaker()), call.policy.rules(name).breaker
                if not breaker.admits(one, rules, now):
                    cause = "keeps failing" if name == call.tool else "is on a server that can't be reached"
                    why = f"{call.tool} {cause}, so its breaker is open; nothing was sent"
                    return Declined("breaker_open", why, retry_after=breaker.retry_after(one, rules, now))
            await state.record(GATEWAY, dict.fromkeys(names, BreakerEvent.PROBE), known, call.policy)
            return None

    async def layer(call: GatewayCall) -> CallResult:
        if not call.has_breaker:
            return await inner(call)
        names = (call.service, call.tool) if call.service else (call.tool,)
        if not (await state.breakers_of(GATEWAY)).sick.keys().isdisjoint(names) and (
            refusal := await refusing(call, names)
        ):
            return refusal
        try:
            result = await inner(call)
        except asyncio.CancelledError:
            if call.failures:  # evidence, whoever is still waiting
                await record(call, call.failures[-1])
            raise
        await record(call, result)
        return result

    async def record(call: GatewayCall, result: CallResult) -> None:
        samples = {call.tool: _sample(result)} | ({call.service: _reached(result)} if call.service else {})
        await state.record(GATEWAY, samples, await state.breakers_of(GATEWAY), call.policy)

    return layer


def with_retries(inner: Layer) -> Layer:
    async def layer(call: GatewayCall) -> CallResult:
        result, retry = await inner(call), call.rules.retry
        for failures in range(1, retry.attempts):
            repeatable = isinstance(result, NeverSent) if call.writes else result.failed and call.transport.may_retry
            if not repeatable or isinstance(result, Declined) or (asked := result.retry_after) > retry.max_wait:
                break
            call.failures[:] = [result]
            await asyncio.sleep(backoff(retry, failures, random.random(), asked))
            if call.abandoned.is_set():
                break
            call.report("retry")
            again = await inner(call)
            if isinstance(again, Declined):
                break
            result = again
        return result

    return layer


def with_rate_limit(inner: Layer) -> Layer:
    buckets: LRUCache[str, Bucket] = LRUCache(MAX_TOOLS)

    async def layer(call: GatewayCall) -> CallResult:
        if call.rules.rate:
            bucket, wait = take(buckets.get(call.tool) or Bucket(), call.rules.rate, time.monotonic())
            if wait:
                why = f"{call.tool} is over its rate; nothing was sent"
                return Declined("rate_limited", why, retry_after=wait)
            buckets[call.tool] = bucket
        return await inner(call)

    return layer


@dataclass
class _Bulkhead:
    places: asyncio.Semaphore
    present: int = 0


def with_bulkhead(inner: Layer) -> Layer:
    bulkheads: dict[tuple[str, int], _Bulkhead] = {}

    async def layer(call: GatewayCall) -> CallResult:
        most = call.rules.max_concurrent
        if most is None:
            return await inner(call)
        bulkhead = bulkheads.setdefault((call.tool, most), _Bulkhead(asyncio.Semaphore(most)))
        bulkhead.present += 1
        try:
            if bulkhead.present > most + call.rules.max_queue or not await _entered(bulkhead, call.rules.timeout):
                return Declined("queue_full", f"too many calls await {call.tool}; nothing was sent")
            try:
                return await inner(call)
            finally:
                bulkhead.places.release()
        finally:
            bulkhead.present -= 1
            if not bulkhead.present:
                del bulkheads[call.tool, most]

    return layer


async def send_within_timeout(call: GatewayCall) -> CallResult:
    """The innermost layer, and the one place that tells "never sent" from "may have been sent"."""
    if call.abandoned.is_set():
        return Declined("cancelled", f"the caller of {call.tool} has left; nothing was sent")
    timeout = asyncio.timeout(call.rules.timeout)
    watch = AttemptWatch(call, timeout)
    try:
        async with timeout:
            return await call.transport.send(call, watch)
    except (ConnectionError, TimeoutError) as failure:
        timed_out = isinstance(failure, TimeoutError)
    if not watch.sent:
        return NeverSent("tool_unreachable", f"cannot connect to {call.tool}; nothing was sent", timed_out)
    if timed_out:
        return call.outcome_unknown("tool_timeout", f"did not answer within {call.rules.timeout:g}s", timed_out)
    return call.outcome_unknown("tool_connection_lost", "dropped the connection")


async def _entered(bulkhead: _Bulkhead, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await bulkhead.places.acquire()
    return False


def _sample(result: CallResult) -> BreakerEvent:
    if isinstance(result, Declined):
        return BreakerEvent.NEUTRAL
    if result.failed:
        return BreakerEvent.FAILED_SAMPLE
    return BreakerEvent.SUCCESS if result.succeeded else BreakerEvent.NEUTRAL


def _reached(result: CallResult) -> BreakerEvent:
    if isinstance(result, NeverSent):
        return BreakerEvent.FAILED_SAMPLE
    return BreakerEvent.SUCCESS if isinstance(result, ToolAnswer) else BreakerEvent.NEUTRAL
