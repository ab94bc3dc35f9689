"""Reading one reply of the provider into an attempt."""

import asyncio
import time

from multidict import CIMultiDict

from proxy.core.errors import ProxyError
from proxy.core.loop.steps import Attempt, Send
from proxy.dialects.attempts import attempt_of
from proxy.dialects.base import NotInspected
from proxy.dialects.dialect import ReplyReader, ReplyWriter
from proxy.dialects.readers import ErrorReader
from proxy.exchange.held_request import HeldRequest
from proxy.http import sse, upstream
from proxy.http.client import Incoming
from proxy.http.client_stream import ClientStream
from proxy.http.retry_after import retry_after
from proxy.ops.request_trace import LARGE

_WORK_PER_BYTE = 4  # repairing a byte can cost this many times more than reading one
_TIMED_EVERY = 16  # chunks of a stream, since timing one costs as much as passing it on
_LONG_LINE = LARGE // _WORK_PER_BYTE


class UpstreamReply:
    def __init__(self, held: HeldRequest, writer: ReplyWriter | None, response: Incoming) -> None:
        """With no writer, nothing of the reply goes out as it comes."""
        self.live = writer is not None
        self._inbound, self._held, self.response = held.inbound, held, response
        self.status, self.streamed = response.status, response.status == 200 and response.content_type == sse.MEDIA_TYPE
        self.work_size = 0  # of the work on it, in bytes of a request
        self.broken = False  # its stream stopped short
        self.reader: ReplyReader | None = None  # None if it is not one that can be judged
        if self.status >= 400:
            self.reader = ErrorReader()
        elif self.status == 200 and self.streamed == held.stream and held.judged:
            lift = held.inbound.policy.repair.lift
            self.reader = held.format.reader(writer or held.format.writer(held.fields), held.toolset, lift)

    def headers(self) -> CIMultiDict[str]:
        """For its body as we have it, which is decompressed."""
        headers = upstream.passed_on(self.response.headers)
        headers.popall("Content-Encoding", None)
        return headers

    async def receive(self, stream: ClientStream) -> None:
        assert self.reader
        if self.streamed:
            # In a task of its own, each chunk resumes one coroutine instead of the request's whole stack.
            size = await asyncio.create_task(self._read_stream(self.reader, stream))
        else:
            size = await self._read_whole(self.reader)
        self.work_size = size * _WORK_PER_BYTE

    async def attempt(self, sent: Send, stream: ClientStream) -> Attempt:
        """What was received."""
        assert self.reader
        out, attempt = await self._inbound.trace.in_thread_if_large(self.work_size, self._end, self.reader, sent)
        if out and self.live:
            await stream.send(out)
        return attempt

    async def rest(self) -> bytes:
        """The next bytes that have not been read, or none at the end."""
        try:
            return await self.response.content.readany()
        except upstream.FAILURES:
            return b""

    def _end(self, reader: ReplyReader, sent: Send) -> tuple[bytes, Attempt]:
        try:
            out, received = reader.end()
        except NotInspected:
            if not sent.sample:
                raise
            raise ProxyError(502, "upstream_failed", "the upstream answered a re-prompt with no reply") from None
        attempt = attempt_of(self._held.prepared.wire, sent, self.status, received, self._inbound.policy.repair.lift)
        if attempt.error:
            attempt = attempt.replace(error=attempt.error.replace(retry_after=retry_after(self.response.headers)))
        return out, attempt

    async def _read_whole(self, reader: ReplyReader) -> int:
        size, content, policy = 0, self.response.content, self._inbound.policy
        try:
            while not content.at_eof():
                chunk = await content.readany()
                size += len(chunk)
                if size > policy.limits.max_body:
                    raise self._too_large()
                reader.feed(chunk)
        except upstream.FAILURES as failure:
            self._note_break()
            raise upstream.error_for(failure, policy.upstream) from None
        return size

    async def _read_stream(self, reader: ReplyReader, stream: ClientStream) -> int:
        content, trace, most = self.response.content, self._inbound.trace, self._inbound.policy.limits.max_body
        size, feed, clock = 0, reader.feed, time.perf_counter
        untimed = 0
        line = 0  # bytes since a chunk held a newline
        while True:
            try:
                chunk = await content.readany()
            except upstream.FAILURES:
                self.broken = True
                self._note_break()
                return size
            if not chunk:
                return size
            size += len(chunk)
            if size > most and size - reader.wrapping > most:
                raise self._too_large()
            line += len(chunk)
            if line >= _LONG_LINE:
                out = await trace.in_thread_if_large(LARGE, feed, chunk)
            elif untimed:
                out, untimed = feed(chunk), untimed - 1
            else:
                began = clock()
                out, untimed = feed(chunk), _TIMED_EVERY - 1
                trace.busy += (clock() - began) * (_TIMED_EVERY if size > len(chunk) else 1)
            line = 0 if 10 in chunk else line
            if out and self.live:
                await stream.send(out)

    def _note_break(self) -> None:
        self._inbound.runtime.telemetry.upstream_broke_off(self._inbound.policy.upstream.base_url)

    def _too_large(self) -> ProxyError:
        why = f"the upstream's reply is over limits.max_body ({self._inbound.policy.limits.max_body} bytes)"
        return ProxyError(413, "reply_too_large", why)
