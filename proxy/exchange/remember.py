"""What a reply leaves behind for later requests."""

from collections.abc import Sequence

from proxy.core import ids
from proxy.core.history.review import review
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.values import Action, Entry, ModelReply, ToolCall, Turn
from proxy.dialects.dialect import ReplyWriter
from proxy.exchange.inbound import Inbound
from proxy.exchange.prepare import PreparedRequest


async def remember_calls(inbound: Inbound, prepared: PreparedRequest, calls: Sequence[ToolCall]) -> None:
    """Calls are leaving: each awaits a result, one to a half-open tool is a probe, and any left unchecked is logged."""
    runtime, policy, breakers = inbound.runtime, inbound.policy, prepared.recipe.breakers
    runtime.telemetry.delivered(prepared.recipe.caller.credential, calls)
    for call in calls:
        schema = prepared.wire.request.toolset.tools.get(call.name)
        if schema and not schema.usable:
            runtime.telemetry.report(Action("relay", "unusable_schema", call.name))
        name = policy.has_keys and policy.rules(call.name).idempotency_arg
        if name and not (schema and name in schema.shape.declared):
            runtime.telemetry.report(Action("key", "undeclared", call.name))
        if call.name in breakers.sick:
            probe = {call.name: BreakerEvent.PROBE}
            breakers = await runtime.state.record(prepared.recipe.caller.scope, probe, breakers, policy)


async def remember_conversation(
    inbound: Inbound,
    prepared: PreparedRequest,
    writer: ReplyWriter,
    history: list[Entry],
    reply: ModelReply | None,
    delivered: tuple[ToolCall, ...],
) -> None:
    """Keep what a request that names this reply as its parent will need."""
    runtime, policy = inbound.runtime, inbound.policy
    after = review([Turn(delivered)], policy, prepared.review.summary, prepared.wire.request.toolset).summary
    if named := prepared.wire.record_of(writer, reply, history, prepared.recipe.before, after):
        name, record = named
        keeping = runtime.state.keep(ids.digest(prepared.recipe.caller.credential, name), record, policy)
        if record.items or not runtime.state.remote:
            await keeping
        else:
            runtime.spawn(keeping)
