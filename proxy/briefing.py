"""The two moments at which a request meets the ledger: before the model is asked, and when calls leave."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aiohttp import web

from proxy.core import ids
from proxy.core.breaker import Event
from proxy.core.calls.judge import Case
from proxy.core.history.review import Past, Review, review
from proxy.core.model import Action, Entry, ToolCall, Turn
from proxy.core.plan import Plan, Study, events, fingerprint, mask_of, plan, study
from proxy.core.settings import Policy
from proxy.dialects.base import Reply, Request
from proxy.downstream import inflated
from proxy.ledger import Board
from proxy.ops.trail import Trail
from proxy.runtime import Caller, Runtime

NO_PAST = Past()
Dialect = Callable[[bytes], Request]


class Brief(NamedTuple):
    wire: Request
    size: int
    caller: Caller
    board: Board
    before: Past  # what is known of turns that the request doesn't hold
    study: Study
    plan: Plan

    def case(self, policy: Policy) -> Case:
        return Case(self.wire.ask.offer, policy, mask_of(self.plan).hidden, self.study.review.past.keys)


async def brief(
    runtime: Runtime, policy: Policy, request: web.BaseRequest, body: bytes, dialect: Dialect, trail: Trail
) -> Brief:
    if "Content-Encoding" in request.headers:
        plain = await asyncio.to_thread(inflated, body, policy.limits)
        body = plain or b""
    wire, caller = await trail.work(len(body), dialect, body), runtime.identify(request.headers)
    known = await runtime.ledger.recall(
        caller.scope, wire.follows and ids.digest(caller.credential, wire.follows), policy
    )
    before, size = NO_PAST, len(body)
    if known.link:
        before, size = known.link.past, size + sum(map(len, known.link.items))
        await trail.work(size, wire.resume, known.link)
    studied = await trail.work(size, study, wire.ask, policy, before)
    trail.report(studied.actions)
    trail.saved = studied.saved
    if studied.review.fresh:
        own = await _observe(runtime, policy, caller, wire, studied.review, known.own)
        known = known if own is known.own else known._replace(own=own)
    chosen = plan(wire.ask, studied.review, known.sick(policy), policy, time.time(), random.random())
    return Brief(wire, size, caller, known.own, before, studied, chosen)


async def _observe(
    runtime: Runtime, policy: Policy, caller: Caller, wire: Request, seen: Review, board: Board
) -> Board:
    """Count the fresh results, once. Only news of a failure or of a sick tool is worth a wait for Redis."""
    ledger, found = runtime.ledger, events(seen, policy)
    runtime.telemetry.answered(caller.credential, seen.fresh)

    async def count() -> Board:
        if not await ledger.is_new(fingerprint(wire.ask.history, caller.scope + (wire.follows or ""))):
            return board
        runtime.telemetry.results(seen.fresh)
        return await ledger.record(caller.scope, found, board, policy)

    if ledger.remote and all(event is Event.SUCCESS and tool not in board.sick for tool, event in found.items()):
        runtime.spawn(count())
        return board
    return await count()


async def note_calls(runtime: Runtime, policy: Policy, briefed: Brief, calls: Sequence[ToolCall]) -> None:
    """Calls are leaving: each awaits a result, one to a half-open tool is a probe, and gaps are told."""
    runtime.telemetry.delivered(briefed.caller.credential, calls)
    board = briefed.board
    for call in calls:
        schema = briefed.wire.ask.offer.tools.get(call.name)
        if schema and not schema.usable:
            runtime.telemetry.report(Action("relay", "unusable_schema", call.name))
        name = policy.has_keys and policy.rules(call.name).idempotency_arg
        if name and not (schema and name in schema.shape.declared):
            runtime.telemetry.report(Action("key", "undeclared", call.name))
        if call.name in board.sick:
            board = await runtime.ledger.record(briefed.caller.scope, {call.name: Event.PROBE}, board, policy)


async def note_link(
    runtime: Runtime, policy: Policy, briefed: Brief, reply: Reply, history: list[Entry], calls: tuple[ToolCall, ...]
) -> None:
    """Keep what a request that names this reply as its parent will need."""
    after = review([Turn(calls)], policy, briefed.study.review.past).past
    if named := briefed.wire.link(reply, history, briefed.before, after):
        name, link = named
        keeping = runtime.ledger.keep(ids.digest(briefed.caller.credential, name), link, policy)
        if link.items or not runtime.ledger.remote:
            await keeping
        else:
            runtime.spawn(keeping)
