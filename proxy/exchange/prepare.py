"""The two moments at which a request meets the ledger: before the model is asked, and when calls leave."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aiohttp import web

from proxy.core import ids
from proxy.core.calls.judge import JudgeContext
from proxy.core.history.review import HistoryReview, HistorySummary, review
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import Plan, PreparedHistory, events, fingerprint, mask_of, plan, prepare_history
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.values import Action, Entry, ToolCall, Turn
from proxy.dialects.base import Reply, Request
from proxy.http.bodies import inflated
from proxy.ops.request_trace import RequestTrace
from proxy.state.runtime import Caller, Runtime
from proxy.state.shared import ScopeBreakers

NO_SUMMARY = HistorySummary()
Dialect = Callable[[bytes], Request]


class PreparedRequest(NamedTuple):
    wire: Request
    size: int
    caller: Caller
    scope_breakers: ScopeBreakers
    before: HistorySummary  # what is known of turns that the request doesn't hold
    prepare_history: PreparedHistory
    plan: Plan

    def case(self, policy: Policy) -> JudgeContext:
        return JudgeContext(
            self.wire.ask.toolset, policy, mask_of(self.plan).hidden, self.prepare_history.review.summary.keys
        )


async def brief(
    runtime: Runtime, policy: Policy, request: web.BaseRequest, body: bytes, dialect: Dialect, trace: RequestTrace
) -> PreparedRequest:
    if "Content-Encoding" in request.headers:
        plain = await asyncio.to_thread(inflated, body, policy.limits)
        body = plain or b""
    wire, caller = await trace.work(len(body), dialect, body), runtime.identify(request.headers)
    known = await runtime.state.recall(
        caller.scope, wire.follows and ids.digest(caller.credential, wire.follows), policy
    )
    before, size = NO_SUMMARY, len(body)
    if known.link:
        before, size = known.link.summary, size + sum(map(len, known.link.items))
        await trace.work(size, wire.resume, known.link)
    studied = await trace.work(size, prepare_history, wire.ask, policy, before)
    trace.report(studied.actions)
    trace.saved = studied.saved
    if studied.review.fresh:
        own = await _observe(runtime, policy, caller, wire, studied.review, known.own)
        known = known if own is known.own else known._replace(own=own)
    chosen = plan(wire.ask, studied.review, known.sick(policy), policy, time.time(), random.random())
    return PreparedRequest(wire, size, caller, known.own, before, studied, chosen)


async def _observe(
    runtime: Runtime, policy: Policy, caller: Caller, wire: Request, seen: HistoryReview, scope_breakers: ScopeBreakers
) -> ScopeBreakers:
    """Count the fresh results, once. Only news of a failure or of a sick tool is worth a wait for Redis."""
    state, found = runtime.state, events(seen, policy)
    runtime.telemetry.answered(caller.credential, seen.fresh)

    async def count() -> ScopeBreakers:
        if not await state.is_new(fingerprint(wire.ask.history, caller.scope + (wire.follows or ""))):
            return scope_breakers
        runtime.telemetry.results(seen.fresh)
        return await state.record(caller.scope, found, scope_breakers, policy)

    if state.remote and all(
        event is BreakerEvent.SUCCESS and tool not in scope_breakers.sick for tool, event in found.items()
    ):
        runtime.spawn(count())
        return scope_breakers
    return await count()


async def note_calls(runtime: Runtime, policy: Policy, briefed: PreparedRequest, calls: Sequence[ToolCall]) -> None:
    """Calls are leaving: each awaits a result, one to a half-open tool is a probe, and gaps are told."""
    runtime.telemetry.delivered(briefed.caller.credential, calls)
    scope_breakers = briefed.scope_breakers
    for call in calls:
        schema = briefed.wire.ask.toolset.tools.get(call.name)
        if schema and not schema.usable:
            runtime.telemetry.report(Action("relay", "unusable_schema", call.name))
        name = policy.has_keys and policy.rules(call.name).idempotency_arg
        if name and not (schema and name in schema.shape.declared):
            runtime.telemetry.report(Action("key", "undeclared", call.name))
        if call.name in scope_breakers.sick:
            scope_breakers = await runtime.state.record(
                briefed.caller.scope, {call.name: BreakerEvent.PROBE}, scope_breakers, policy
            )


async def note_link(
    runtime: Runtime,
    policy: Policy,
    briefed: PreparedRequest,
    reply: Reply,
    history: list[Entry],
    calls: tuple[ToolCall, ...],
) -> None:
    """Keep what a request that names this reply as its parent will need."""
    after = review([Turn(calls)], policy, briefed.prepare_history.review.summary).summary
    if named := briefed.wire.link(reply, history, briefed.before, after):
        name, link = named
        keeping = runtime.state.keep(ids.digest(briefed.caller.credential, name), link, policy)
        if link.items or not runtime.state.remote:
            await keeping
        else:
            runtime.spawn(keeping)
