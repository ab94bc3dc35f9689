"""Asking the model once, and reading its reply into an attempt."""

import asyncio
import time
import zlib

from aiohttp import hdrs
from multidict import CIMultiDict

from proxy.core.errors import ProxyError
from proxy.core.hidden_tools.table import with_hidden
from proxy.core.loop.commands import Ask, Attempt, Prompt
from proxy.core.shortening.window import SMALLEST_SUSPECT
from proxy.dialects.attempts import attempt_of, read_received
from proxy.dialects.base import NotInspected
from proxy.dialects.quirks import LLAMA_CPP_SIGN, SILENT_DROP_PORT, SILENT_DROP_SIGN
from proxy.dialects.rewrites.table import ALIASES
from proxy.dialects.rewrites.tools import under_aliases_too
from proxy.dialects.stream.buffer import StreamBuffer
from proxy.dialects.stream.writer import StreamWriter
from proxy.dialects.usage import prompt_tokens_in
from proxy.exchange.prepare import PreparedRequest
from proxy.http import sse, upstream
from proxy.http.bodies import read_answer
from proxy.http.client import Incoming
from proxy.http.client_stream import ClientStream
from proxy.http.memory import SHARE, SMALL
from proxy.http.retry_after import retry_after
from proxy.ops.request_trace import LARGE

_WORK_PER_BYTE = 4  # repairing a byte can cost this many times more than reading one
WORK_OF_REWRITING = 16  # and rewriting a byte of a request, this many times
_LONG_LINE = LARGE // _WORK_PER_BYTE
_UNTYPED = ("", "application/octet-stream")  # some providers give their streams no Content-Type


async def send(prepared: PreparedRequest, body: bytes, earlier_attempts: int) -> Incoming:
    inbound = prepared.inbound
    headers = upstream.passed_on(inbound.http.headers)
    headers.popall(hdrs.CONTENT_ENCODING, None)
    headers[hdrs.ACCEPT_ENCODING] = "gzip"  # the client may take codings that we can't read
    if earlier_attempts and "Idempotency-Key" in headers:
        # A provider that honours it would answer with the reply that we have just rejected.
        headers["Idempotency-Key"] += f"-{earlier_attempts}-{zlib.crc32(body):08x}"
    inbound.trace.propagate(headers)
    settings, path, acts = inbound.policy.upstream, inbound.http.raw_path, prepared.wire.request.acts
    if capture := inbound.capture:
        capture.sending(headers, body)
    answer = await inbound.runtime.upstream.send(
        settings, "POST", path, headers, body, inflate=True, acts=acts, counts_errors=False
    )
    if capture:
        capture.receiving(answer)
    return answer


def as_read(status: int) -> int:
    """Clients take every 2xx for a reply."""
    return 200 if 200 <= status < 300 else status


def with_counts(attempt: Attempt, prepared: PreparedRequest, reply: bytes) -> Attempt:
    """With what its reply says of the prompt's length, unless the prompt is too short for that to matter."""
    is_whole = attempt.prompt.history is prepared.wire.request.history
    context = prepared.context
    if is_whole and not (context.lesson.window.learns_from_counts or context.policy.upstream.context_window):
        return attempt
    may_drop = SILENT_DROP_SIGN in reply or SILENT_DROP_PORT in prepared.provider.base_url
    if prepared.size < SMALLEST_SUSPECT and not may_drop:
        return attempt
    return attempt.replace(prompt_tokens=prompt_tokens_in(attempt.usage), may_drop=may_drop)


class UpstreamReply:
    def __init__(self, prepared: PreparedRequest, response: Incoming, ask: Ask) -> None:
        self._prepared, self._inbound, self.response, self.live = prepared, prepared.inbound, response, ask.live
        self._toolset = prepared.context.judging.toolset
        if hidden := ask.prompt.tools.hidden:
            self._toolset = with_hidden(self._toolset, hidden)
        if ALIASES in ask.prompt.rewrites:
            self._toolset = under_aliases_too(self._toolset, prepared.wire.request)
        if (output := prepared.wire.request.toolset.output) and prepared.context.may_copy_markers(ask.prompt):
            self._toolset = self._toolset.replace(output=output, holds_output=True)
        self.status = as_read(response.status)
        wants_stream, content_type = prepared.wire.request.stream, response.content_type
        streamed = content_type == sse.MEDIA_TYPE or (wants_stream and content_type in _UNTYPED)
        # A reply to a rewritten request is read too, since it shows that the rewrite works.
        is_wanted = prepared.is_judged or bool(ask.prompt.rewrites) or self._toolset.holds_output
        self.is_readable = self.status >= 400 or (self.status == 200 and is_wanted and streamed == wants_stream)
        self.body = self._first_chunk = b""  # the first is for a reply that came in one piece
        self.buffer: StreamBuffer | None = None
        self.work_size = 0  # of the work on it once it has been read, in bytes of a request
        self._bytes_seen = 0
        self.broken = False  # its connection ended before it did
        self._error_to_count = self.status >= 400
        self._holds_reply = False  # as the error for a malformed call does
        if self.is_readable and self.status == 200 and streamed:
            decoder = self._inbound.dialect.decoder(prepared.wire.fields, self._toolset)
            self.buffer = StreamBuffer(decoder, self._inbound.policy.repair.lift, ask.live)

    def headers(self) -> CIMultiDict[str]:
        """For its body as we have it, which is decompressed."""
        headers = upstream.passed_on(self.response.headers)
        headers.popall(hdrs.CONTENT_ENCODING, None)
        return headers

    async def receive(self, prompt: Prompt, client: ClientStream, events: StreamWriter | None) -> Attempt:
        if not self.is_readable:
            raise _no_reply(self.status)
        if self.buffer and events:
            # In a task of its own, each chunk resumes one coroutine instead of the request's whole stack.
            await asyncio.create_task(self._read_stream(self.buffer, client, events))
            await self._inbound.http[SHARE].for_reply(self.buffer.unsent_size)  # it is unpacked to be sent
        else:
            await self._read_whole()
        self.work_size = (self.buffer.size if self.buffer else len(self.body)) * _WORK_PER_BYTE
        may_be_refusal = self.status != 200 or (self.buffer and not self.buffer.parts)
        trying = self._prepared.size * WORK_OF_REWRITING if may_be_refusal else 0  # which rewrites would change it
        return await self._inbound.trace.in_thread_if_large(self.work_size + trying, self._attempt, prompt)

    def is_from_llama_cpp(self) -> bool:
        return bool(LLAMA_CPP_SIGN.search(self._first_chunk + self.buffer.unsent() if self.buffer else self.body))

    def has_sent_more(self) -> bool:
        """Whether the provider has sent anything since this was last asked."""
        before, self._bytes_seen = self._bytes_seen, self.response.content.total_bytes
        return self._bytes_seen > before

    def count_error(self, dealt_with: bool = False) -> None:
        """Count its error status, once. An error that toolmend deals with says nothing of the provider's health."""
        if self._error_to_count:
            self._error_to_count = False
            outcome, fault = (None, "") if dealt_with or self._holds_reply else upstream.outcome_of_status(self.status)
            self._inbound.runtime.telemetry.upstream_answered(self._inbound.policy.upstream.base_url, outcome, fault)

    async def rest(self) -> bytes:
        """The next bytes that have not been read, or none at the end."""
        try:
            return await self.response.content.readany()
        except upstream.FAILURES:
            return b""

    def _attempt(self, prompt: Prompt) -> Attempt:
        wire, lift, body = self._prepared.wire, self._inbound.policy.repair.lift, self.buffer or self.body
        try:
            received = read_received(self._inbound.dialect, wire, self._toolset, lift, self.status, body)
        except NotInspected:
            if not prompt.sample:
                raise
            raise _no_reply(self.status) from None
        attempt = attempt_of(self._inbound.dialect.path, wire, prompt, self.status, received, self._inbound.policy)
        if attempt.error:
            self._holds_reply = bool(attempt.replies)
            return attempt.replace(error=attempt.error.replace(retry_after=retry_after(self.response.headers)))
        return with_counts(attempt, self._prepared, self.body or self._first_chunk)

    async def _read_whole(self) -> None:
        self._began = time.monotonic()
        try:
            body = await read_answer(self.response.content, self._inbound.policy.limits.max_body, self._make_room)
        except upstream.FAILURES as failure:
            self._note_break()
            raise upstream.error_for(failure, self._inbound.policy.upstream) from None
        if body is None:
            raise self._too_large()
        self.body = body

    async def _make_room(self, size: int) -> None:
        """For a whole reply that is still arriving."""
        if time.monotonic() - self._began > (longest := self._inbound.policy.limits.max_stream):
            why = f"the upstream's reply took longer than limits.max_stream ({longest:g}s)"
            raise ProxyError(504, "upstream_timeout", why)
        await self._inbound.http[SHARE].for_reply(size)

    async def _read_stream(self, buffer: StreamBuffer, client: ClientStream, events: StreamWriter) -> None:
        content, trace, most = self.response.content, self._inbound.trace, self._inbound.policy.limits.max_body
        line = 0  # bytes since a chunk held a newline
        passes, passed_on = False, 0
        while buffer.size <= most:
            try:
                chunk = await content.readany()
            except upstream.FAILURES:
                self._note_break()
                return
            if passes and buffer.take_plain_text(chunk):
                await client.send(chunk)
                continue
            if not chunk:
                return
            self._first_chunk, line = self._first_chunk or chunk, line + len(chunk)
            if line >= _LONG_LINE:
                free = await trace.in_thread_if_large(LARGE, buffer.feed, chunk)
            else:
                began = time.perf_counter()
                free = buffer.feed(chunk)
                trace.busy += time.perf_counter() - began
            line = 0 if b"\n" in chunk else line
            if free and (out := events.relay(buffer, free)):
                await client.send(out)
            del free  # parsed events are several times their bytes, and the next chunk may be long in coming
            passes = events.passes_as_it_is(buffer)
            if buffer.size > SMALL and buffer.holding:
                await self._inbound.http[SHARE].for_reply(buffer.size - passed_on)
            elif not buffer.holding:
                passed_on = buffer.size
            if buffer.ran_away:
                self.broken = True
                self.response.release()
                return
        raise self._too_large()

    def _note_break(self) -> None:
        self.broken = True
        if not self._error_to_count:
            self._inbound.runtime.telemetry.upstream_broke_off(self._inbound.policy.upstream.base_url)

    def _too_large(self) -> ProxyError:
        why = f"the upstream's reply is over limits.max_body ({self._inbound.policy.limits.max_body} bytes)"
        return ProxyError(413, "reply_too_large", why)


def _no_reply(status: int) -> ProxyError:
    return ProxyError(502, "upstream_failed", f"the upstream answered a re-prompt with status {status} and no reply")
