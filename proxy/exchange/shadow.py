"""Shadow mode: the request and the reply pass as they are, and a copy of the reply is judged."""

import zlib

from aiohttp import web

from proxy.core.calls.ruling import rule
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import ModelRequest
from proxy.core.values import ModelReply
from proxy.dialects.base import NotInspected, Reply
from proxy.dialects.document import read_json
from proxy.dialects.provider_errors import drafts_behind, error_in
from proxy.exchange.prepare import PreparedRequest, note_calls, note_link
from proxy.http import upstream
from proxy.http.relay import pass_on
from proxy.ops.request_trace import RequestTrace
from proxy.state.runtime import Runtime


async def shadow(
    runtime: Runtime,
    policy: Policy,
    request: web.BaseRequest,
    body: bytes,
    briefed: PreparedRequest,
    trace: RequestTrace,
) -> web.StreamResponse:
    headers, copy = upstream.passed_on(request.headers), bytearray()
    if "Accept-Encoding" in headers:
        headers["Accept-Encoding"] = "gzip" if "gzip" in headers["Accept-Encoding"] else "identity"

    def watch(chunk: bytes) -> None:
        if len(copy) <= policy.limits.max_body:
            copy.extend(chunk)

    with await runtime.upstream.send(policy.upstream, "POST", request.raw_path, headers, body) as answer:
        try:
            return await pass_on(request, answer, upstream.passed_on(answer.headers), policy, watch)
        finally:
            # Clients hang up as soon as they have the last event, which would cancel this request's task.
            if (briefed.wire.ask.toolset.tools or briefed.wire.linked) and (
                answer.content.is_eof() or b"[DONE]" in copy[-20:]
            ):
                zipped = answer.headers.get("Content-Encoding") == "gzip"
                runtime.spawn(_judge(runtime, policy, briefed, trace, answer.status, bytes(copy), zipped))


async def _judge(
    runtime: Runtime,
    policy: Policy,
    briefed: PreparedRequest,
    trace: RequestTrace,
    status: int,
    body: bytes,
    zipped: bool,
) -> None:
    ask, reply = briefed.wire.ask, briefed.wire.reply(policy.repair)
    try:
        if zipped:
            body = await trace.work(
                len(body) * 1000, zlib.decompressobj(31).decompress, body, policy.limits.max_body + 1
            )
        if len(body) > policy.limits.max_body:
            raise NotInspected("reply_too_large")
        if drafts := await trace.work(len(body), _drafts, reply, status, body, ask, policy):
            trace.report((await trace.work(len(body), rule, drafts, ask, briefed.case(policy), 0)).actions)
        if drafts and status == 200 and not reply.error:
            await note_calls(
                runtime, policy, briefed, [call for call in drafts[0].calls if call.name in ask.toolset.tools]
            )
            if briefed.wire.linked:
                await trace.work(len(body), reply.deliver, [None])
                await note_link(runtime, policy, briefed, reply, ask.history, drafts[0].calls)
    except Exception as fault:
        trace.gave_up(fault)


def _drafts(reply: Reply, status: int, body: bytes, ask: ModelRequest, policy: Policy) -> list[ModelReply]:
    if status != 200:
        return drafts_behind(error_in(read_json(body)), (), ask, policy.repair)
    reply.feed(body)
    drafts = reply.end()[1]
    return drafts_behind(error_in(reply.error), drafts, ask, policy.repair) if reply.error else drafts
