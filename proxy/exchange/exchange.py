"""What happens to an inspected request. This does what the loop says, and relays what can't be read.

1. prepare.py reads the request, brings its history into shape, and counts its fresh results.
2. The loop, in `core/loop/loop.py`, gives commands until it has an answer. For `Ask`, receive.py asks the model
   and reads its reply, letting its text through as it comes. A reply with nothing to judge is relayed.
3. deliver.py gives the agent that answer, and remember.py keeps what later requests need.
4. If any of that raises, the fault boundary logs it, and the request or the reply in hand is relayed.

In shadow mode shadow.py takes over after step 1, and runs the loop on a copy of the reply.
"""

import asyncio

from aiohttp import web

from proxy.core.errors import ProxyError
from proxy.core.loop.commands import AnswerLocally, Ask, Attempt, Deliver, Fail, advance
from proxy.core.loop.loop import loop
from proxy.core.policy.settings import Policy
from proxy.core.values import ProviderError
from proxy.dialects.dialect import Dialect
from proxy.dialects.rewrites.table import body_for
from proxy.exchange.boundary import FaultBoundary, refuse_if_guarded
from proxy.exchange.deliver import ClientReply
from proxy.exchange.inbound import Inbound
from proxy.exchange.prepare import PreparedRequest, prepare
from proxy.exchange.receive import WORK_OF_REWRITING, UpstreamReply, send
from proxy.exchange.recording.capture import Capture
from proxy.exchange.shadow import shadow
from proxy.exchange.state_commands import carry_out
from proxy.http.relay import relay
from proxy.ops.request_trace import RequestTrace
from proxy.runtime import Runtime


async def inspect(
    runtime: Runtime,
    policy: Policy,
    request: web.BaseRequest,
    body: bytes,
    dialect: Dialect,
    capture: Capture | None = None,
) -> web.StreamResponse:
    with RequestTrace(runtime.telemetry, request.headers) as trace:
        if capture:
            capture.trace = trace
        inbound, client, prepared = Inbound(runtime, policy, dialect, request, body, trace, capture), None, None
        try:
            with FaultBoundary(trace):
                prepared = await prepare(inbound)
                if policy.mode == "shadow":
                    return await shadow(prepared)
                if prepared.wire.deferred:
                    refuse_if_guarded(prepared.inbound, prepared.wire)
                client = ClientReply(prepared)
                return await _drive(prepared, client)
            # Only a fault leads here.
            if client:
                client.refuse_if_gated()
            else:
                refuse_if_guarded(prepared.inbound if prepared else inbound, prepared.wire if prepared else None)
            if client and client.begun:
                return await client.pass_rest()
            return await relay(request, body, runtime.upstream, policy)
        except ProxyError as error:
            if client is None:
                raise
            return await client.refuse(error)
        finally:
            if client:
                client.close()
                if prepared and prepared.locks and prepared.locks.unused:
                    runtime.spawn(prepared.locks.free_unused())


async def _drive(prepared: PreparedRequest, client: ClientReply) -> web.StreamResponse:
    trace, steps = prepared.inbound.trace, loop(prepared.context, client.transcript)
    step, size = advance(steps), prepared.size
    while True:
        told: object
        match step:
            case Ask():
                if step.actions:
                    trace.report(step.actions)
                if step.saved is not None:
                    trace.saved = step.saved
                told = await _ask(prepared, client, step, size)
                if told is None:
                    return await client.pass_unjudged()
                # The request counts too, since its schemas are compiled on first use.
                size += reply.work_size if (reply := client.attempts[-1][1]) else 0
            case Deliver():
                return await client.deliver(step)
            case Fail():
                return await client.fail(step)
            case AnswerLocally():
                return await client.answer_locally(step)
            case _:
                told = await carry_out(step, prepared)
        step = await trace.in_thread_if_large(size, advance, steps, told)


async def _ask(prepared: PreparedRequest, client: ClientReply, ask: Ask, size: int) -> Attempt | None:
    """None if what came is nothing to judge, and so is to be relayed."""
    size *= WORK_OF_REWRITING if ask.prompt.rewrites else 1
    body = await prepared.inbound.trace.in_thread_if_large(size, body_for, prepared.wire, ask.prompt)
    client.move_on(ask)
    if ask.wait:
        await asyncio.sleep(ask.wait)
    reply = None
    try:
        reply = UpstreamReply(prepared, await send(prepared, body, len(client.attempts)), ask)
        await client.take_up(reply)
        if not reply.is_readable and not any(attempt.replies for attempt, _ in client.attempts):
            return None
        attempt = await reply.receive(ask.prompt, client.stream, client.events)
    except ProxyError as error:  # the provider can't be reached, went silent, or gave no reply
        attempt = Attempt(ask.prompt, (), ProviderError(error.status, unanswered=error))
    client.attempts.append((attempt, reply))
    return attempt
