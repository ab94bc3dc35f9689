"""Shadow mode: the request and the reply pass as they are, and a copy of the reply is judged."""

import zlib

from aiohttp import web

from proxy import upstream
from proxy.briefing import Brief, note_calls, note_link
from proxy.core.calls.ruling import rule
from proxy.core.model import Draft
from proxy.core.plan import Ask
from proxy.core.settings import Policy
from proxy.dialects.base import NotInspected, Reply
from proxy.dialects.document import read_json
from proxy.dialects.provider_errors import drafts_behind, error_in
from proxy.ops.trail import Trail
from proxy.relay import pass_on
from proxy.runtime import Runtime


async def shadow(
    runtime: Runtime, policy: Policy, request: web.BaseRequest, body: bytes, briefed: Brief, trail: Trail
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
            if (briefed.wire.ask.offer.tools or briefed.wire.linked) and (
                answer.content.is_eof() or b"[DONE]" in copy[-20:]
            ):
                zipped = answer.headers.get("Content-Encoding") == "gzip"
                runtime.spawn(_judge(runtime, policy, briefed, trail, answer.status, bytes(copy), zipped))


async def _judge(
    runtime: Runtime, policy: Policy, briefed: Brief, trail: Trail, status: int, body: bytes, zipped: bool
) -> None:
    ask, reply = briefed.wire.ask, briefed.wire.reply(policy.repair)
    try:
        if zipped:
            body = await trail.work(
                len(body) * 1000, zlib.decompressobj(31).decompress, body, policy.limits.max_body + 1
            )
        if len(body) > policy.limits.max_body:
            raise NotInspected("reply_too_large")
        if drafts := await trail.work(len(body), _drafts, reply, status, body, ask, policy):
            trail.report((await trail.work(len(body), rule, drafts, ask, briefed.case(policy), 0)).actions)
        if drafts and status == 200 and not reply.error:
            await note_calls(
                runtime, policy, briefed, [call for call in drafts[0].calls if call.name in ask.offer.tools]
            )
            if briefed.wire.linked:
                await trail.work(len(body), reply.deliver, [None])
                await note_link(runtime, policy, briefed, reply, ask.history, drafts[0].calls)
    except Exception as fault:
        trail.gave_up(fault)


def _drafts(reply: Reply, status: int, body: bytes, ask: Ask, policy: Policy) -> list[Draft]:
    if status != 200:
        return drafts_behind(error_in(read_json(body)), (), ask, policy.repair)
    reply.feed(body)
    drafts = reply.end()[1]
    return drafts_behind(error_in(reply.error), drafts, ask, policy.repair) if reply.error else drafts
