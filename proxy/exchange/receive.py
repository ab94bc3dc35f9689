"""Hearing out one answer of the provider."""

import asyncio
import time
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Policy
from proxy.core.values import ModelReply
from proxy.dialects.base import Json, Reply
from proxy.dialects.document import read_json
from proxy.dialects.provider_errors import error_in
from proxy.http import upstream
from proxy.http.client import Incoming
from proxy.http.client_stream import ClientStream
from proxy.ops.request_trace import HEAVY, RequestTrace

_REPLY_WEIGHT = 4  # repairing a byte can cost this many times more than reading one
_BURST = HEAVY // _REPLY_WEIGHT


class UpstreamReply(NamedTuple):
    status: int
    headers: CIMultiDict[str]
    weight: int  # of the work on it, in bytes of a request
    drafts: list[ModelReply]
    error: Json | None = None
    body: bytes = b""  # of an answer whose status is an error
    broken: ProxyError | None = None  # why a stream stopped short
    fault: Exception | None = None  # why it could not be read


def plain_headers(answer: Incoming) -> CIMultiDict[str]:
    """The headers for a body that we have decompressed."""
    headers = upstream.passed_on(answer.headers)
    headers.popall("Content-Encoding", None)
    return headers


async def hear_error(answer: Incoming, policy: Policy) -> UpstreamReply:
    body = await _whole(answer, policy)
    return UpstreamReply(
        answer.status, plain_headers(answer), len(body) * _REPLY_WEIGHT, [], error_in(read_json(body)), body
    )


async def hear_whole(answer: Incoming, reply: Reply, policy: Policy, trace: RequestTrace) -> UpstreamReply:
    body = await _whole(answer, policy)
    reply.feed(body)
    return (await _ended(reply, plain_headers(answer), len(body), None, trace))[1]


async def hear_stream(
    answer: Incoming, reply: Reply, stream: ClientStream, policy: Policy, trace: RequestTrace
) -> UpstreamReply:
    # In a task of its own, each chunk resumes one coroutine instead of the request's whole stack.
    size, broken = await asyncio.create_task(_pump(answer.content, reply, stream, policy, trace))
    out, heard = await _ended(reply, CIMultiDict(), size, broken, trace)
    if out:
        await stream.send(out)
    return heard


async def _pump(
    content: aiohttp.StreamReader, reply: Reply, stream: ClientStream, policy: Policy, trace: RequestTrace
) -> tuple[int, ProxyError | None]:
    size, most, feed, clock = 0, policy.limits.max_body, reply.feed, time.perf_counter
    line = 0  # bytes since a chunk held a newline
    while True:
        try:
            chunk = await content.readany()
        except upstream.FAILURES as failure:
            return size, upstream.error_for(failure, policy.upstream)
        if not chunk:
            return size, None
        size += len(chunk)
        if size > most:
            raise _too_large(policy)
        line += len(chunk)
        if line < _BURST:
            began = clock()
            out = feed(chunk)
            trace.busy += clock() - began
        else:
            out = await trace.work(HEAVY, feed, chunk)
        line = 0 if 10 in chunk else line
        if out:
            await stream.send(out)


async def _ended(
    reply: Reply, headers: CIMultiDict[str], size: int, broken: ProxyError | None, trace: RequestTrace
) -> tuple[bytes, UpstreamReply]:
    weight = size * _REPLY_WEIGHT
    try:
        out, drafts = await trace.work(weight, reply.end)
    except Exception as fault:
        return b"", UpstreamReply(200, headers, weight, [], fault=fault)
    return out, UpstreamReply(200, headers, weight, drafts, reply.error and error_in(reply.error), broken=broken)


async def _whole(answer: Incoming, policy: Policy) -> bytes:
    chunks, size, content = [], 0, answer.content
    try:
        while not content.at_eof():
            chunks.append(await content.readany())
            size += len(chunks[-1])
            if size > policy.limits.max_body:
                raise _too_large(policy)
    except upstream.FAILURES as failure:
        raise upstream.error_for(failure, policy.upstream) from None
    return b"".join(chunks)


def _too_large(policy: Policy) -> ProxyError:
    why = f"the upstream's reply is over limits.max_body ({policy.limits.max_body} bytes)"
    return ProxyError(413, "reply_too_large", why)
