"""A call's way to an MCP server over HTTP.

What the server streams before its response goes to the client at once. Two things end retrying: a request from the
server, and an event id that has been passed on, with which the client will resume the stream itself. So a first,
empty event that only gives such an id is held for a moment, and a retry's ids are never passed on.
"""

import asyncio
import contextlib
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from proxy.core import exact_json
from proxy.dialects.base import Json, object_of
from proxy.dialects.document import read_json
from proxy.gateway.call import AttemptWatch, CallResult, Declined, GatewayCall
from proxy.gateway.mcp.answer import McpAnswer
from proxy.gateway.mcp.attempts import McpAttempts, McpRequest
from proxy.gateway.mcp.messages import LIST_CHANGED, cancellation, is_response
from proxy.gateway.mcp.redirects import RedirectRefused, request_following
from proxy.gateway.mcp.reply import CallReply
from proxy.http import sse, upstream
from proxy.http.bodies import read_answer
from proxy.http.client import Incoming
from proxy.http.tool_clients import ToolClients
from proxy.runtime import Runtime

HOLD_FOR = 1.0  # seconds, for an event that only gives an id
RESUME_AFTER = 0.25
CANCEL_WITHIN = 5.0
_END_WITHIN = 0.05  # for a stream to end after its response, so that its connection can be used again
_ID_LINE = re.compile(rb"(?m)^id:[ ]?(.*?)\r?\n")


class McpTransport(McpAttempts):
    def __init__(
        self,
        request: McpRequest,
        url: URL,
        headers: CIMultiDict[str],
        clients: ToolClients,
        reply: CallReply,
        runtime: Runtime,
    ) -> None:
        super().__init__(request, runtime.mcp_catalog, runtime.policy)
        self._url, self._headers, self._reply, self._spawn = url, headers, reply, runtime.spawn
        # Most MCP tools count as writes, and a new connection for each call would nearly double its cost.
        self._client = clients.just_used if self.rules.effect == "write" else clients.kept_alive
        self._unanswered: set[str] = set()  # the ids of the server's requests to the client
        self._restart_timeout: Callable[[], None] | None = None  # while an attempt runs
        self._last_event_id = b""

    @property
    def resume_id(self) -> str:
        """The event id with which the client may ask for the rest of the call."""
        return "" if self.is_retry else self._last_event_id.decode(errors="replace")

    def answered(self, request_id: Any) -> None:
        if self._restart_timeout and repr(request_id) in self._unanswered:
            self._unanswered.remove(repr(request_id))
            self._restart_timeout()

    async def _attempt(self, call: GatewayCall, watch: AttemptWatch, body: bytes) -> CallResult:
        self._last_event_id = b""
        self._restart_timeout = partial(self._allow_more, call, watch)
        try:
            try:
                incoming = await request_following(self._client, "POST", self._url, self._headers, body, watch.sending)
            except RedirectRefused as refused:
                if refused.may_have_run:
                    return call.outcome_unknown("tool_redirected", str(refused))
                return Declined("tool_redirected", f"{call.tool} {refused}")
            with incoming:
                answer = await self._read(call, watch, incoming)
            while answer is None:  # the server ended the stream of a retry early, and only we can resume it
                await asyncio.sleep(RESUME_AFTER)
                headers = self._headers.copy()
                headers["Last-Event-ID"] = self._last_event_id.decode(errors="replace")
                with await request_following(self._client, "GET", self._url, headers, b"") as incoming:
                    answer = await self._read(call, watch, incoming)
            return answer
        except upstream.FAILURES as failure:
            raise ConnectionError from failure
        finally:
            self._restart_timeout = None
            if watch.timed_out and watch.sent and not self.request.stateless:  # hanging up doesn't stop the tool
                self._spawn(self._cancel(self.current_id))

    async def _read(self, call: GatewayCall, watch: AttemptWatch, incoming: Incoming) -> CallResult | None:
        headers = upstream.passed_on(incoming.headers)
        if incoming.status == 200 and incoming.content_type == sse.MEDIA_TYPE:
            return await self._read_stream(call, watch, incoming, headers)
        raw = await read_answer(incoming.content, call.policy.limits.max_body, call.make_room)
        if raw is None:
            return call.answer_too_large()
        message = object_of(read_json(raw))
        message = message if is_response(message, self.current_id) else {}
        as_it_came = None if message and self.is_retry else raw
        return McpAnswer(message, self.request.tool, call.rules, incoming.status, headers, as_it_came)

    async def _read_stream(
        self, call: GatewayCall, watch: AttemptWatch, incoming: Incoming, headers: CIMultiDict[str]
    ) -> CallResult | None:
        splitter, held = sse.Splitter(), b""
        while chunk := await self._next_chunk(incoming, bool(held)):
            if len(splitter.pending) > call.policy.limits.max_body:
                return call.answer_too_large()
            await call.make_room(len(splitter.pending) + len(chunk))
            for raw, data in splitter.feed(chunk) if chunk is not _QUIET else ():
                if event_id := _ID_LINE.search(raw):
                    self._last_event_id, raw = event_id[1], _ID_LINE.sub(b"", raw) if self.is_retry else raw
                message = object_of(read_json(data)) if data else {}
                if is_response(message, self.current_id):
                    await _to_its_end(incoming)
                    as_it_came = None if self.is_retry else held + raw
                    return McpAnswer(message, self.request.tool, call.rules, 200, headers, as_it_came, streamed=True)
                if event_id and not data:
                    held += b"" if self.is_retry else raw
                elif self._is_news(message, call, watch):
                    await self._pass_on(headers, held + raw)
                    held = b""
            if chunk is _QUIET or len(held) > call.policy.limits.max_stored_response:
                await self._pass_on(headers, held)
                held = b""
        if self.cancelled or (self._last_event_id and not self.is_retry):
            return McpAnswer({}, headers=headers, raw=held, streamed=True)  # the rest is the client's business
        if self._last_event_id:
            return None
        raise ConnectionError

    async def _next_chunk(self, incoming: Incoming, holding: bool) -> bytes:
        try:
            if not holding:
                return await incoming.content.readany()
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(incoming.content.readany(), HOLD_FOR)
            return _QUIET
        except upstream.FAILURES:
            if self._last_event_id and self._committed:
                return b""  # the client has an id to resume from
            raise

    def _is_news(self, message: Json, call: GatewayCall, watch: AttemptWatch) -> bool:
        """Note what the message means for the attempt."""
        if "method" in message and "id" in message:  # a person may be typing the answer
            self._committed = True
            self._unanswered.add(repr(message["id"]))
            self._allow_more(call, watch)
        elif message.get("method") == LIST_CHANGED:
            self._catalog.list_changed(self.request.server)
        elif message.get("method") == "notifications/progress":
            self._allow_more(call, watch)
            return self.is_new_progress(message)
        return True

    def _allow_more(self, call: GatewayCall, watch: AttemptWatch) -> None:
        if not watch.timed_out:
            watch.allow(math.inf if self._unanswered else call.rules.timeout)

    async def _pass_on(self, headers: CIMultiDict[str], events: bytes) -> None:
        self._committed |= bool(_ID_LINE.search(events))
        await self._reply.pass_on(headers, events)

    async def _cancel(self, request_id: Any) -> None:
        with contextlib.suppress(*upstream.FAILURES):
            async with asyncio.timeout(CANCEL_WITHIN):
                with await request_following(
                    self._client, "POST", self._url, self._headers, exact_json.as_bytes(cancellation(request_id))
                ):
                    pass


_QUIET = b"nothing came while an event was held"


async def _to_its_end(incoming: Incoming) -> None:
    if not incoming.content.is_eof():
        with contextlib.suppress(*upstream.FAILURES):
            await asyncio.wait_for(incoming.content.wait_eof(), _END_WITHIN)
