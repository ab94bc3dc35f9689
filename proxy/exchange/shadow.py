"""Shadow mode: the request and the reply pass as they are, and a copy of the reply is judged."""

import asyncio
import zlib

from aiohttp import web

from proxy.core.loop.commands import AnswerLocally, Ask, Deliver, Fail, StateCommand, advance
from proxy.core.loop.fates import fates_of, never_written
from proxy.core.loop.verdicts import Chosen
from proxy.core.values import Accept
from proxy.dialects.base import NotInspected
from proxy.dialects.usage import tokens_in
from proxy.exchange.boundary import FaultBoundary
from proxy.exchange.offline import first_step, read_offline
from proxy.exchange.prepare import PreparedRequest
from proxy.exchange.receive import as_read, with_counts
from proxy.exchange.remember import remember_calls, remember_conversation
from proxy.exchange.state_commands import carry_out_in_shadow
from proxy.http import upstream
from proxy.http.relay import pass_on


async def shadow(prepared: PreparedRequest) -> web.StreamResponse:
    inbound, acts = prepared.inbound, prepared.wire.request.acts
    runtime, policy, http, body, trace = inbound.runtime, inbound.policy, inbound.http, inbound.body, inbound.trace
    step = first_step(prepared.context)
    trace.report(step.actions)
    if isinstance(step, AnswerLocally):
        runtime.telemetry.replayed(len(body) - trace.saved)
    elif isinstance(step, Ask) and step.saved is not None:
        trace.saved = step.saved
    headers, copy = upstream.passed_on(http.headers), bytearray()
    if "Accept-Encoding" in headers:
        headers["Accept-Encoding"] = "gzip" if "gzip" in headers["Accept-Encoding"] else "identity"

    def watch(chunk: bytes) -> None:
        if len(copy) <= policy.limits.max_body:
            copy.extend(chunk)

    with await runtime.upstream.send(policy.upstream, "POST", http.raw_path, headers, body, acts=acts) as response:
        try:
            return await pass_on(http, response, upstream.passed_on(response.headers), policy, watch)
        finally:
            # Clients hang up as soon as they have the last event, which would cancel this request's task.
            ended = response.content.is_eof() or inbound.dialect.last_event.search(copy) is not None
            if ended and prepared.is_judged:
                zipped = response.headers.get("Content-Encoding") == "gzip"
                trace.end_after(runtime.spawn(_judge_copy(prepared, as_read(response.status), bytes(copy), zipped)))


async def _judge_copy(prepared: PreparedRequest, status: int, body: bytes, zipped: bool) -> None:
    inbound, wire = prepared.inbound, prepared.wire
    trace, most = inbound.trace, inbound.policy.limits.max_body
    with FaultBoundary(trace):
        if zipped:
            body = await asyncio.to_thread(zlib.decompressobj(31).decompress, body, most + 1)
        if len(body) > most:
            raise NotInspected("reply_too_large")
        size = prepared.size + len(body)
        judged = await trace.in_thread_if_large(
            size, read_offline, inbound.dialect, wire, prepared.context, status, [body]
        )
        told: object = with_counts(judged.attempt, prepared, body)
        while isinstance(step := await trace.in_thread_if_large(size, advance, judged.steps, told), StateCommand):
            told = await carry_out_in_shadow(step, prepared)
        unmade = never_written(step.actions, prepared.context)
        trace.report(() if unmade else step.actions)
        if judged.attempt.error:
            return
        calls, settled = judged.attempt.replies[0].calls, inbound.runtime.telemetry.settled
        if unmade:
            settled(unmade)
        else:  # what a re-prompt would have given is not known, only what it would have cost
            is_decided = isinstance(step, Deliver | Fail) or any(isinstance(one, Chosen) for one in judged.transcript)
            sent = step if isinstance(step, Deliver | Fail) else Fail(judged.attempt)
            fates = fates_of(judged.transcript, sent, prepared.context) if is_decided else ()
            settled(fates, 0 if isinstance(step, Deliver) else tokens_in(judged.attempt.usage))
        await remember_calls(prepared, [call for call in calls if call.name in wire.request.toolset.tools])
        if wire.remembered:
            writer, attempt, as_it_came = judged.writer, judged.attempt, Accept(calls, keeps_stop=True)
            await trace.in_thread_if_large(size, writer.deliver, attempt.source, (), [as_it_came], None)
            await remember_conversation(prepared, writer.delivered, False, None, attempt.replies[0], calls)
