"""Before the model is asked: read the request, bring its history into shape, count its results, and plan."""

import asyncio
import os
import random
import time

from aiohttp import hdrs

from proxy.core import ids
from proxy.core.frozen import Value
from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistoryReview, HistorySummary
from proxy.core.loop.commands import Lesson
from proxy.core.loop.context import KnownSupport, LoopContext, judge_context
from proxy.core.policy.settings import MAX_NAME
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.resilience.evidence import breaker_events, fingerprint
from proxy.core.resilience.plan import plan
from proxy.core.shortening.window import as_served
from proxy.core.values import ModelRequest, ToolResult, ToolSet, Turn
from proxy.core.writes.once_keys import tenant_of
from proxy.core.writes.once_outcomes import answered_writes
from proxy.core.writes.open_keys import opening_of
from proxy.dialects.base import text_of
from proxy.dialects.clients import limits_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.rewrites.table import TOOLS_BY_PROMPT, stated_by, still_fitting
from proxy.dialects.sizes import RequestSizing
from proxy.exchange.inbound import Inbound
from proxy.exchange.server_facts import template_drops_calls
from proxy.http.bodies import inflated
from proxy.http.memory import SHARE, UNCOUNTED
from proxy.ops.request_trace import HUGE, LARGE
from proxy.runtime import Caller, Runtime
from proxy.state.providers import ProviderName, provider_name
from proxy.state.shared import ScopeBreakers
from proxy.state.writes.once_locks import HeldLocks

_NOTHING_BEFORE = HistorySummary()
_MAX_PATH = 1000
_MOST_INFLATION = 1032  # of deflate
_SAMPLED_FROM, _STRIDE, _WORK_PER_OBJECT = 32_000, 61, 200


class PreparedRequest(Value, frozen=True):
    inbound: Inbound
    wire: WireRequest
    size: int  # of the work on it, in bytes
    caller: Caller
    provider: ProviderName
    breakers: ScopeBreakers
    context: LoopContext
    locks: HeldLocks | None

    @property
    def is_judged(self) -> bool:
        """Whether its reply is read at all."""
        toolset = self.context.judging.toolset
        return bool(toolset.tools or toolset.output or self.wire.remembered or self._may_hide_once)

    @property
    def _may_hide_once(self) -> bool:
        """A model can also call a tool that is no longer on offer, if its history shows one."""
        if not self.locks or self.wire.deferred:
            return False
        request, rules = self.wire.request, self.inbound.policy.rules
        calls = (call for entry in request.history if isinstance(entry, Turn) for call in entry.calls)
        return request.toolset.partial or any(rules(call.name).once for call in calls)


def work_in(body: bytes) -> int:
    """Its size, or more if a sample shows many small objects, which take longer than their bytes."""
    if len(body) < _SAMPLED_FROM:
        return len(body)
    return max(len(body), body[::_STRIDE].count(b"{") * _STRIDE * _WORK_PER_OBJECT)


def _memory_for(body: bytes, size: int) -> int:
    """Each message is kept as its JSON and as its text, and an edited body is written once more.

    One emoji makes every character of a text take four bytes. While a body is parsed, it needs twice as much.
    """
    if size < LARGE:
        return size * 5
    has_emoji = b"\xf0" in body or b"\\ud8" in body
    width = 4 if has_emoji else 1 if body.isascii() and b"\\u" not in body else 2
    return max(len(body) * (1 + width * (4 if size >= HUGE else 2)), size * 5)


async def _inflated_body(inbound: Inbound) -> bytes:
    """Empty if it is in a coding that we can't read."""
    memory, limits, size = inbound.http[SHARE], inbound.policy.limits, len(inbound.body)
    await memory.for_body(size + min(size * _MOST_INFLATION, limits.max_body, inbound.runtime.memory.usable // 4))
    body = await asyncio.to_thread(inflated, inbound.body, limits) or b""
    await memory.for_body(size + len(body))
    return body


async def prepare(inbound: Inbound) -> PreparedRequest:
    runtime, policy, http, trace = inbound.runtime, inbound.policy, inbound.http, inbound.trace
    body = await _inflated_body(inbound) if hdrs.CONTENT_ENCODING in http.headers else inbound.body
    if (size := work_in(body)) > UNCOUNTED:
        await http[SHARE].for_work(_memory_for(body, size))
    before, caller = _NOTHING_BEFORE, runtime.identify(http.headers, inbound.dialect.key_header)
    wire = await trace.in_thread_if_large(size, inbound.dialect.read_request, body)
    conversation = wire.follows and ids.digest(caller.credential, wire.follows)
    model = text_of(wire.fields.get("model"))[:MAX_NAME]
    provider = provider_name(policy.upstream.base_url, http.raw_path[:_MAX_PATH], model, caller.credential)
    if policy.upstream.models:
        inbound = inbound.replace(policy=(policy := policy.for_model(provider.model)))
    known = await runtime.state.recall(caller.scope, conversation, policy)
    if record := known.conversation:
        before, size = record.summary, size + sum(map(len, record.items))
        await trace.in_thread_if_large(size, wire.resume, record)
    links = None
    if policy.mcp:
        links = runtime.mcp_catalog.links(wire.request.toolset.tools, known.gateway.breakers, policy)
        policy, inbound = links.policy, inbound.replace(policy=links.policy)
    if policy.has_keys and wire.request.stored:
        before = _with_opening(before, wire)
    history = await trace.in_thread_if_large(
        size, prepare_history, wire.request, policy, before, limits_of(http.headers)
    )
    if history.shown.history is not wire.request.history:
        trace.report(history.actions)
        trace.saved = history.saved
    if history.review.fresh:
        own = await _count_results(inbound, caller, wire, history.review, known.in_scope)
        known = known if own is known.in_scope else known.replace(in_scope=own)
    tenant, locks = "", None
    if policy.has_once:
        tenant, locks = (
            tenant_of(caller.scope, policy),
            await _locks_of(inbound, wire.request.toolset, history.review, caller, size),
        )
    sick = known.sick(policy, wire.request.toolset)
    if links:
        sick |= links.sick(known.gateway.sick)
    chosen = plan(wire.request, history.review, sick, policy, time.time(), random.random())
    if policy.has_keys:  # those in the history are read, and new ones must not be guessable
        given = wire.request, history, chosen, policy, os.urandom(16).hex(), caller.credential
        judging = await trace.in_thread_if_large(size, judge_context, *given)
    else:
        judging = judge_context(wire.request, history, chosen, policy, hex(random.getrandbits(128)), caller.credential)
    lesson, support = await _what_is_known(inbound, wire, provider, size)
    sizing = RequestSizing(wire, http.headers)
    context = LoopContext(
        wire.request, policy, history, chosen, judging, sizing, tenant, lesson, support, provider.model
    )
    _note_blind_spots(runtime, wire.request, history.review, known.in_scope)
    return PreparedRequest(inbound, wire, size, caller, provider, known.in_scope, context, locks)


async def _what_is_known(
    inbound: Inbound, wire: WireRequest, provider: ProviderName, size: int
) -> tuple[Lesson, KnownSupport]:
    """What the policy states, what the provider has shown of itself, and what it has taught this conversation."""
    providers, stated = inbound.runtime.providers, stated_by(inbound.policy, wire.request)
    support, served, has_taught = providers.known_of(provider)
    if (
        providers.drops_calls(provider) is not False
        and _has_calls(wire)
        and await template_drops_calls(inbound, provider)
    ):
        stated |= still_fitting(frozenset({TOOLS_BY_PROMPT}), wire, inbound.policy)
    if has_taught and (
        kept := providers.lesson_for(provider, await inbound.trace.in_thread_if_large(size, wire.lineage))
    ):
        rewrites = stated | still_fitting(kept.lesson.rewrites, wire, inbound.policy)
        return kept.lesson.replace(window=as_served(kept.lesson.window, served), rewrites=rewrites), support
    return Lesson(served, stated), support


def _has_calls(wire: WireRequest) -> bool:
    return any(isinstance(entry, Turn) and entry.calls for entry in wire.request.history)


async def _locks_of(inbound: Inbound, toolset: ToolSet, review: HistoryReview, caller: Caller, size: int) -> HeldLocks:
    """The request's locks, once its fresh results have been given to theirs."""
    policy, trace, seed = inbound.policy, inbound.trace, os.urandom(8).hex()
    tenant, is_shadow = tenant_of(caller.scope, policy), policy.mode == "shadow"
    # A stream's headers leave before its calls are known, so the id goes with every reply that may meet a lock.
    may_lock = toolset.partial or any(policy.rules(name).once for name in toolset.tools)
    writes = (one for run in review.fresh for one in answered_writes(run, toolset, tenant, policy, seed))
    answered = await trace.in_thread_if_large(size, lambda: list(writes))
    locks = HeldLocks(inbound.runtime.store, trace.given_id() if may_lock or answered else "", is_shadow)
    trace.report(await locks.note(answered))
    return locks


def _note_blind_spots(runtime: Runtime, request: ModelRequest, review: HistoryReview, breakers: ScopeBreakers) -> None:
    if has_plain_text_history(request):
        runtime.telemetry.blind_spot("plain_text_history")
    if review.rounds.ids_rewritten and not breakers.sick:
        runtime.telemetry.blind_spot("rewritten_ids")


def _with_opening(before: HistorySummary, wire: WireRequest) -> HistorySummary:
    """Keep the digest of the conversation's first user message, which this request doesn't hold, or else of its id."""
    return before.replace(opening=before.opening or opening_of((wire.request.provider_appends and wire.follows) or ""))


async def _count_results(
    inbound: Inbound, caller: Caller, wire: WireRequest, review: HistoryReview, breakers: ScopeBreakers
) -> ScopeBreakers:
    """Count the fresh results, once. Only news of a failure or of a sick tool is worth a wait for Redis."""
    runtime, policy = inbound.runtime, inbound.policy
    state, events = runtime.state, breaker_events(review, policy, wire.request.toolset)
    is_known = wire.request.toolset.may_have  # a name that the model made up is no tool, and has no health
    events = {breakers.name_for(tool, wire.request.toolset): event for tool, event in events.items() if is_known(tool)}
    runtime.telemetry.answered(caller.credential, review.fresh)

    async def count() -> ScopeBreakers:
        if not await state.is_new(fingerprint(wire.request.history, caller.scope + (wire.follows or ""))):
            return breakers
        runtime.telemetry.results([run for run in review.fresh if is_known(run.call.name)])
        return await state.record(caller.scope, events, breakers, policy)

    if state.remote and all(one is BreakerEvent.SUCCESS and tool not in breakers.sick for tool, one in events.items()):
        runtime.spawn(count())
        return breakers
    return await count()


def has_plain_text_history(request: ModelRequest) -> bool:
    """Each reply had to be a call, yet the history holds replies and no call or result."""
    if not request.toolset.required or request.toolset.forced or request.stored:
        return False
    turns = [entry for entry in request.history if isinstance(entry, Turn)]
    results = any(isinstance(entry, ToolResult) for entry in request.history)
    return bool(turns) and not results and not any(turn.calls for turn in turns)
