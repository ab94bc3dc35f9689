"""Hearing out one answer of the provider."""

import asyncio
import time
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict

from proxy import upstream
from proxy.connection import Incoming
from proxy.core.model import Draft
from proxy.core.settings import Policy
from proxy.dialects.base import Json, Reply
from proxy.dialects.document import read_json
from proxy.dialects.provider_errors import error_in
from proxy.downstream import Outlet
from proxy.errors import Refusal
from proxy.ops.trail import HEAVY, Trail

_REPLY_WEIGHT = 4  # repairing a byte can cost this many times more than reading one
_BURST = HEAVY // _REPLY_WEIGHT


class Heard(NamedTuple):
    status: int
    headers: CIMultiDict[str]
    weight: int  # of the work on it, in bytes of a request
    drafts: list[Draft]
    error: Json | None = None
    body: bytes = b""  # of an answer whose status is an error
    broken: Refusal | None = None  # why a stream stopped short
    fault: Exception | None = None  # why it could not be read


def plain_headers(answer: Incoming) -> CIMultiDict[str]:
    """The headers for a body that we have decompressed."""
    headers = upstream.passed_on(answer.headers)
    headers.popall("Content-Encoding", None)
    return headers


async def hear_error(answer: Incoming, policy: Policy) -> Heard:
    body = await _whole(answer, policy)
    return Heard(answer.status, plain_headers(answer), len(body) * _REPLY_WEIGHT, [], error_in(read_json(body)), body)


async def hear_whole(answer: Incoming, reply: Reply, policy: Policy, trail: Trail) -> Heard:
    body = await _whole(answer, policy)
    reply.feed(body)
    return (await _ended(reply, plain_headers(answer), len(body), None, trail))[1]


async def hear_stream(answer: Incoming, reply: Reply, outlet: Outlet, policy: Policy, trail: Trail) -> Heard:
    # In a task of its own, each chunk resumes one coroutine instead of the request's whole stack.
    size, broken = await asyncio.create_task(_pump(answer.content, reply, outlet, policy, trail))
    out, heard = await _ended(reply, CIMultiDict(), size, broken, trail)
    if out:
        await outlet.send(out)
    return heard


async def _pump(
    content: aiohttp.StreamReader, reply: Reply, outlet: Outlet, policy: Policy, trail: Trail
) -> tuple[int, Refusal | None]:
    size, most, feed, clock = 0, policy.limits.max_body, reply.feed, time.perf_counter
    line = 0  # bytes since a chunk held a newline
    while True:
        try:
            chunk = await content.readany()
        except upstream.FAILURES as failure:
            return size, upstream.refusal(failure, policy.upstream)
        if not chunk:
            return size, None
        size += len(chunk)
        if size > most:
            raise _too_large(policy)
        line += len(chunk)
        if line < _BURST:
            began = clock()
            out = feed(chunk)
            trail.busy += clock() - began
        else:
            out = await trail.work(HEAVY, feed, chunk)
        line = 0 if 10 in chunk else line
        if out:
            await outlet.send(out)


async def _ended(
    reply: Reply, headers: CIMultiDict[str], size: int, broken: Refusal | None, trail: Trail
) -> tuple[bytes, Heard]:
    weight = size * _REPLY_WEIGHT
    try:
        out, drafts = await trail.work(weight, reply.end)
    except Exception as fault:
        return b"", Heard(200, headers, weight, [], fault=fault)
    return out, Heard(200, headers, weight, drafts, reply.error and error_in(reply.error), broken=broken)


async def _whole(answer: Incoming, policy: Policy) -> bytes:
    chunks, size, content = [], 0, answer.content
    try:
        while not content.at_eof():
            chunks.append(await content.readany())
            size += len(chunks[-1])
            if size > policy.limits.max_body:
                raise _too_large(policy)
    except upstream.FAILURES as failure:
        raise upstream.refusal(failure, policy.upstream) from None
    return b"".join(chunks)


def _too_large(policy: Policy) -> Refusal:
    why = f"the upstream's reply is over limits.max_body ({policy.limits.max_body} bytes)"
    return Refusal(413, "reply_too_large", why)
