"""The gateway's layers in their order, and what every call through them is counted as."""

import asyncio
from collections.abc import Callable, Mapping, MutableMapping

from proxy.core.values import Outcome
from proxy.gateway import layers
from proxy.gateway.call import CallResult, Declined, GatewayCall, KeyConflict, NoAnswer, Reporter
from proxy.gateway.idempotency import with_idempotency
from proxy.ops.request_trace import request_id
from proxy.runtime import Runtime


class GatewayStack:
    def __init__(self, runtime: Runtime) -> None:
        self._telemetry, self._spawn = runtime.telemetry, runtime.spawn
        # From the inside out.
        stack = layers.with_bulkhead(layers.send_within_timeout)
        stack = layers.with_rate_limit(stack)
        stack = layers.with_retries(stack)
        stack = layers.with_breakers(stack, runtime.state)
        stack = with_idempotency(stack, runtime)
        self._layers = layers.with_fallback(stack)

    def reporter(self, tool: str, headers: Mapping[str, str]) -> Reporter:
        return Reporter(self._telemetry, tool, request_id(headers))

    async def run_past_hangup(
        self, call: GatewayCall, headers: MutableMapping[str, str], status_of: Callable[[CallResult], int]
    ) -> CallResult:
        """If its caller hangs up, a write or a call that holds a lock goes on to its end.

        Any other call finishes the attempt under way, since only that tells the breaker a hung tool from a slow one.
        """
        try:
            return await asyncio.shield(self._spawn(self.run(call, headers, status_of)))
        except asyncio.CancelledError:
            if not (call.writes or call.key):
                call.abandoned.set()
            raise

    async def run(
        self, call: GatewayCall, headers: MutableMapping[str, str], status_of: Callable[[CallResult], int]
    ) -> CallResult:
        """`headers` carry the trace, and `status_of` gives the HTTP status under which a result is counted."""
        telemetry = self._telemetry
        span = telemetry.tracer and telemetry.tracer.span(f"toolmend gateway {telemetry.label(call.tool)}", headers)
        if span:
            span.propagate(headers)
        result = await self._layers(call)
        if isinstance(result, Declined):
            call.report(result.code, result.lock_id)
        sick = not (call.refusal or isinstance(result, KeyConflict)) and (result.failed or result.is_fallback)
        outcome = Outcome.TOOL_FAILURE if sick else Outcome.OK if result.succeeded else Outcome.BAD_ARGUMENTS
        telemetry.gateway_call(call.tool, status_of(result), outcome)
        if span:
            span.end(result if isinstance(result, NoAnswer) else None)
        return result
