"""What a reply leaves behind for later requests."""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.history.review import review
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.values import Action, Entry, ModelReply, ToolCall, Turn
from proxy.dialects.base import Json
from proxy.exchange.prepare import PreparedRequest


async def remember_calls(prepared: PreparedRequest, calls: Sequence[ToolCall]) -> None:
    """Calls are leaving: each awaits a result, one to a half-open tool is a probe, and any left unchecked is logged."""
    runtime, policy, breakers = prepared.inbound.runtime, prepared.inbound.policy, prepared.breakers
    runtime.telemetry.delivered(prepared.caller.credential, calls)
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
    history: list[Entry],
    reply: ModelReply | None,
    delivered: tuple[ToolCall, ...],
) -> None:
    """Keep what a request that names this reply as its parent will need. `written` is what the client got."""
    runtime, policy = prepared.inbound.runtime, prepared.inbound.policy
    after = review([Turn(delivered)], policy, prepared.review.summary, prepared.wire.request.toolset).summary
    if named := prepared.wire.record_of(written, rewritten, reply, history, prepared.before, after):
        name, record = named
        keeping = runtime.state.keep(ids.digest(prepared.caller.credential, name), record, policy)
        if record.items or not runtime.state.remote:
            await keeping
        else:
            runtime.spawn(keeping)
