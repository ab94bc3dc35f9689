"""What a reply leaves behind for later requests."""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.gate.overwrites import ANY_TARGET, partial_reads
from proxy.core.history.review import review
from proxy.core.loop.commands import Prompt
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.values import Action, ModelReply, ToolCall, Turn
from proxy.dialects.base import Json
from proxy.exchange.prepare import PreparedRequest


async def remember_calls(prepared: PreparedRequest, calls: Sequence[ToolCall]) -> None:
    """Calls are leaving: each awaits a result, one to a half-open tool is a probe, and any left unchecked is logged."""
    runtime, policy, breakers = prepared.inbound.runtime, prepared.inbound.policy, prepared.breakers
    runtime.telemetry.delivered(prepared.caller.credential, calls, prepared.wire.request.toolset)
    for call in calls:
        schema = prepared.wire.request.toolset.tools.get(call.name)
        if schema and not schema.usable:
            runtime.telemetry.report(Action("relay", "unusable_schema", call.name))
        name = policy.has_keys and policy.rules(call.name).idempotency_arg
        if name and not (schema and name in schema.shape.declared):
            runtime.telemetry.report(Action("key", "undeclared", call.name))
        if breakers.sick and (probed := breakers.name_for(call.name, prepared.wire.request.toolset)) in breakers.sick:
            probe = {probed: BreakerEvent.PROBE}
            breakers = await runtime.state.record(prepared.caller.scope, probe, breakers, policy)


async def remember_conversation(
    prepared: PreparedRequest,
    written: Json,
    rewritten: bool,
    prompt: Prompt | None,
    reply: ModelReply | None,
    delivered: tuple[ToolCall, ...],
) -> None:
    """Keep what a request that names this reply as its parent will need.

    `written` is what the client got, and `prompt` is what the model got, unless that was the agent's own request.
    """
    runtime, policy, context = prepared.inbound.runtime, prepared.inbound.policy, prepared.context
    before = context.history.before
    after = review([Turn(delivered)], policy, context.history.review.summary, context.request.toolset).summary
    if not context.judging.earlier_calls.may_hide():
        made = (call.name for entry in context.request.history if isinstance(entry, Turn) for call in entry.calls)
        called = {*(before.called or ()), *made, *(call.name for call in delivered)}
        before, after = before.replace(called=tuple(sorted(called))), after.replace(called=tuple(sorted(called)))
    if prompt and context.may_copy_markers(prompt):
        reads = partial_reads(prompt.history, tuple(before.waiting.values()), before.seen_in_part or ())
        seen_in_part = tuple(dict.fromkeys((one.way, *one.targets) for one in reads if ANY_TARGET not in one.targets))
        before, after = before.replace(seen_in_part=seen_in_part), after.replace(seen_in_part=seen_in_part)
    if prompt and prompt.tools.matches:
        before, after = before.replace(shortlist=prompt.tools.matches), after.replace(shortlist=prompt.tools.matches)
    history = context.history.shown.history if prompt else context.request.history
    if named := prepared.wire.record_of(written, rewritten, reply, history, before, after):
        name, record = named
        keeping = runtime.state.keep(ids.digest(prepared.caller.credential, name), record, policy)
        if record.items or not runtime.state.remote:
            await keeping
        else:
            runtime.spawn(keeping)
