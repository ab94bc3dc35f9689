"""What happens to an inspected request.

1. prepare.py reads it, brings its history into shape, and counts its fresh results. held_request.py
   bounds how many large ones are in parsed form.
2. `next_step`, a pure function, is asked what to do, and that is done, until the client has its reply:
     Send           send.py asks the model: at first, again after a bad reply, or with a healed history.
                    receive.py reads the reply into one more attempt, and lets its text through as it comes.
                    A reply with nothing to judge, as to a request with no tools, is relayed.
     AnswerLocally  The agent gets calls that the model was not asked for.
     Deliver        deliver.py gives the agent the last reply, mended as the verdicts say, and
                    remember.py keeps what later requests need.
     Fail           The agent gets an error: ours, or the provider's.
3. If any of that raises, the fault boundary logs it, and the request or the reply in hand is relayed.

In shadow mode shadow.py takes over after step 1, and offline.py runs step 2 on a copy of the reply.
"""

import asyncio

from aiohttp import web

from proxy.core.errors import ProxyError
from proxy.core.loop.rules import next_step
from proxy.core.loop.steps import AnswerLocally, Attempt, Deliver, Fail, NextStep, Send
from proxy.core.policy.settings import Policy
from proxy.core.request.blind_spots import has_plain_text_history
from proxy.core.values import ProviderError
from proxy.dialects.dialect import Dialect
from proxy.exchange.boundary import FaultBoundary
from proxy.exchange.deliver import ClientReply
from proxy.exchange.held_request import HeldRequest, each_sent, hold, without_history
from proxy.exchange.inbound import Inbound
from proxy.exchange.learning import learn_from, lessons
from proxy.exchange.prepare import PreparedRequest
from proxy.exchange.receive import UpstreamReply
from proxy.exchange.send import send
from proxy.exchange.settle_keys import settle_keys
from proxy.exchange.shadow import shadow
from proxy.http.relay import relay
from proxy.ops.request_trace import RequestTrace
from proxy.state.runtime import Runtime


async def inspect(
    runtime: Runtime, policy: Policy, request: web.BaseRequest, body: bytes, dialect: Dialect
) -> web.StreamResponse:
    with RequestTrace(runtime.telemetry, request.headers) as trace:
        inbound, held, answer = Inbound(runtime, policy, dialect, request, body, trace), None, None
        try:
            with FaultBoundary(trace):
                held = await hold(inbound)
                _note_blind_spots(runtime, held.prepared)
                if policy.mode == "shadow":
                    return await shadow(held)
                answer = ClientReply(held)
                return await _run(held, answer)
            # Only a fault leads here.
            if held:
                held.end_turn()
            if answer and answer.begun:
                return await answer.pass_rest()
            return await relay(request, body, runtime.upstream, policy)
        except ProxyError as error:
            if answer is None:
                raise
            return await answer.refuse(error)
        finally:
            if held:
                held.close()
            if answer:
                answer.close()


def _note_blind_spots(runtime: Runtime, prepared: PreparedRequest) -> None:
    if has_plain_text_history(prepared.wire.request):
        runtime.telemetry.blind_spot("plain_text_history")
    if prepared.review.ids_rewritten and not prepared.recipe.breakers.sick:
        runtime.telemetry.blind_spot("rewritten_ids")


async def _run(held: HeldRequest, answer: ClientReply) -> web.StreamResponse:
    inbound, trace = held.inbound, held.inbound.trace
    attempts: tuple[Attempt, ...] = ()
    size = held.size  # of the work; the request counts too, since its schemas are compiled on first use
    step = next_step(held.prepared.context, attempts)
    while True:
        if step.actions:
            trace.report(step.actions)
        match step:
            case Send():
                body = await trace.in_thread_if_large(size, held.prepared.wire.write, step)
                if put_away := held.put_away():
                    step, attempts = without_history(step), each_sent(attempts, without_history)
                if attempts:
                    await answer.drop(attempts[-1])
                    await asyncio.sleep(step.wait)
                try:
                    writer = None if step.muted else answer.writer
                    reply = UpstreamReply(held, writer, await send(inbound, attempts, body, held.acts))
                    await answer.take_up(reply)
                    if reply.reader is None and any(attempt.replies for attempt in attempts):
                        why = f"the upstream answered a re-prompt with status {reply.status} and no reply"
                        raise ProxyError(502, "upstream_failed", why)
                    if reply.reader is None:
                        return await answer.pass_unjudged()
                    await reply.receive(answer.stream)
                    if put_away:
                        await held.take_out()
                        step = held.restored(step)
                    attempts += (await reply.attempt(step, answer.stream),)
                    size = max(size, held.size + reply.work_size)
                except ProxyError as error:  # the provider can't be reached, or went silent
                    await held.take_out()
                    attempts += (Attempt(step, (), ProviderError(error.status, unanswered=error)),)
                if put_away:
                    attempts = each_sent(attempts, held.restored)
                step = await _decide(held, attempts, size)
            case AnswerLocally():
                held.end_turn()
                await asyncio.sleep(step.wait)
                return await answer.answer_locally(step)
            case Deliver():
                return await answer.deliver(step, attempts, size)
            case Fail():
                return await answer.fail(step, attempts)


async def _decide(held: HeldRequest, attempts: tuple[Attempt, ...], size: int) -> NextStep:
    inbound, prepared = held.inbound, held.prepared
    if attempts[-1].sent.constraint:
        await learn_from(inbound, prepared, attempts[-1], size)
    known = lessons(inbound, prepared)
    step = await inbound.trace.in_thread_if_large(size, next_step, prepared.context, attempts, known)
    if inbound.policy.has_keys and isinstance(step, Deliver):
        return await settle_keys(inbound, prepared.context.judging.keys, step)
    return step
