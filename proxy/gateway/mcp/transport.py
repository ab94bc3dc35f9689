"""A call's way to an MCP server.

The first attempt sends the client's own bytes, and each retry a fresh id, since ids may not recur in a session.
What the server streams before its response goes to the client at once. Two things end retrying: a request from the
server, and an event id that has been passed on, with which the client will resume the stream itself. So a first,
empty event that only gives such an id is held for a moment, and a retry's ids are never passed on.
"""

import asyncio
import contextlib
import math
import re
from collections.abc import Callable, Coroutine
from decimal import Decimal
from functools import partial
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from proxy.core import exact_json, ids
from proxy.core.frozen import Value
from proxy.core.policy.mcp_names import gateway_name
from proxy.core.policy.settings import Fallback
from proxy.core.writes.idempotency import StoredAnswer
from proxy.dialects.base import Json, object_of
from proxy.dialects.document import read_json
from proxy.gateway.call import AttemptWatch, CallResult, Declined, GatewayCall
from proxy.gateway.mcp.answer import McpAnswer
from proxy.gateway.mcp.messages import LIST_CHANGED, cancellation, fallback_result, in_revision, is_response
from proxy.gateway.mcp.redirects import RedirectRefused, request_following
from proxy.gateway.mcp.reply import CallReply
from proxy.http import sse, upstream
from proxy.http.bodies import read_answer
from proxy.http.client import HttpClient, Incoming
from proxy.state.mcp_catalog import McpCatalog

HOLD_FOR = 1.0  # seconds, for an event that only gives an id
RESUME_AFTER = 0.25
CANCEL_WITHIN = 5.0
_END_WITHIN = 0.05  # for a stream to end after its response, so that its connection can be used again
_ID_LINE = re.compile(rb"(?m)^id:[ ]?(.*?)\r?\n")


class McpRequest(Value, frozen=True):
    url: URL
    headers: CIMultiDict[str]
    body: bytes
    message: Json
    server: str
    tool: str
    stateless: bool


class McpTransport:
    def __init__(
        self,
        request: McpRequest,
        client: HttpClient,
        reply: CallReply,
        catalog: McpCatalog,
        still_repeatable: Callable[[], bool],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._request, self._client, self._reply, self._spawn = request, client, reply, spawn
        self._catalog, self._still_repeatable = catalog, still_repeatable
        self.current_id = request.message["id"]
        self.cancelled = False  # by the client
        self._sent = False
        self._unanswered: set[str] = set()  # the ids of the server's requests to the client
        self._restart_timeout: Callable[[], None] | None = None  # while an attempt runs
        self._last_event_id = b""
        self._progress: float | Decimal = -math.inf
        # The state of a round that answers the server's question may be good for one use.
        self._committed = (
            not object_of(request.message.get("params")).keys().isdisjoint(("requestState", "inputResponses"))
        )

    @property
    def may_retry(self) -> bool:
        return not ((self._committed and self._sent) or self.cancelled)

    @property
    def resume_id(self) -> str:
        """The event id with which the client may ask for the rest of the call."""
        return "" if self._is_retry else self._last_event_id.decode(errors="replace")

    def answered(self, request_id: Any) -> None:
        if self._restart_timeout and repr(request_id) in self._unanswered:
            self._unanswered.remove(repr(request_id))
            self._restart_timeout()

    async def send(self, call: GatewayCall, watch: AttemptWatch) -> CallResult:
        request, body = self._request, self._request.body
        if self.cancelled:
            return Declined("cancelled", f"the call to {call.tool} was cancelled")
        if self._sent and not call.writes and not self._still_repeatable():
            return Declined("cancelled", f"{call.tool} is no longer known to be safe to repeat")
        if self._sent:
            self.current_id, self._last_event_id = f"toolmend-{ids.fresh()}{ids.fresh()}", b""
            body = exact_json.as_bytes(request.message | {"id": self.current_id})
        self._restart_timeout = partial(self._allow_more, call, watch)
        try:
            try:
                incoming = await request_following(
                    self._client, "POST", request.url, request.headers, body, watch.sending
                )
            except RedirectRefused as refused:
                if refused.may_have_run:
                    return call.outcome_unknown("tool_redirected", str(refused))
                return Declined("tool_redirected", f"{call.tool} {refused}")
            with incoming:
                answer = await self._read(call, watch, incoming)
            while answer is None:  # the server ended the stream of a retry early, and only we can resume it
                await asyncio.sleep(RESUME_AFTER)
                headers = request.headers.copy()
                headers["Last-Event-ID"] = self._last_event_id.decode(errors="replace")
                with await request_following(self._client, "GET", request.url, headers, b"") as incoming:
                    answer = await self._read(call, watch, incoming)
            return answer
        except upstream.FAILURES as failure:
            raise ConnectionError from failure
        finally:
            self._sent, self._restart_timeout = self._sent or watch.sent, None
            if watch.timed_out and watch.sent and not request.stateless:  # hanging up doesn't stop the tool
                self._spawn(self._cancel(self.current_id))

    def repeated(self, stored: StoredAnswer) -> McpAnswer:
        return McpAnswer(in_revision(object_of(read_json(stored.body or b"")), self._request.stateless))

    def fallback(self, fallback: Fallback) -> McpAnswer:
        listed = self._catalog.get(gateway_name(self._request.server, self._request.tool))
        return McpAnswer(fallback_result(fallback, listed, self._request.stateless), is_fallback=True)

    @property
    def _is_retry(self) -> bool:
        return self.current_id is not self._request.message["id"]

    async def _read(self, call: GatewayCall, watch: AttemptWatch, incoming: Incoming) -> CallResult | None:
        headers = upstream.passed_on(incoming.headers)
        if incoming.status == 200 and incoming.content_type == sse.MEDIA_TYPE:
            return await self._read_stream(call, watch, incoming, headers)
        raw = await read_answer(incoming.content, call.policy.limits.max_body, call.make_room)
        if raw is None:
            return call.answer_too_large()
        message = object_of(read_json(raw))
        message = message if is_response(message, self.current_id) else {}
        as_it_came = None if message and self._is_retry else raw
        return McpAnswer(message, self._request.tool, call.rules, incoming.status, headers, as_it_came)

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
                    self._last_event_id, raw = event_id[1], _ID_LINE.sub(b"", raw) if self._is_retry else raw
                message = object_of(read_json(data)) if data else {}
                if is_response(message, self.current_id):
                    await _to_its_end(incoming)
                    as_it_came = None if self._is_retry else held + raw
                    return McpAnswer(message, self._request.tool, call.rules, 200, headers, as_it_came, streamed=True)
                if event_id and not data:
                    held += b"" if self._is_retry else raw
                elif self._is_news(message, call, watch):
                    await self._pass_on(headers, held + raw)
                    held = b""
            if chunk is _QUIET or len(held) > call.policy.limits.max_stored_response:
                await self._pass_on(headers, held)
                held = b""
        if self.cancelled or (self._last_event_id and not self._is_retry):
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
        """Note what the message means for the attempt. Progress that a retry makes again is no news."""
        if "method" in message and "id" in message:  # a person may be typing the answer
            self._committed = True
            self._unanswered.add(repr(message["id"]))
            self._allow_more(call, watch)
        elif message.get("method") == LIST_CHANGED:
            self._catalog.list_changed(self._request.server)
        elif message.get("method") == "notifications/progress":
            self._allow_more(call, watch)
            if isinstance(progress := object_of(message.get("params")).get("progress"), int | Decimal):
                repeated, self._progress = self._is_retry and progress <= self._progress, max(self._progress, progress)
                return not repeated
        return True

    def _allow_more(self, call: GatewayCall, watch: AttemptWatch) -> None:
        if not watch.timed_out:
            watch.allow(math.inf if self._unanswered else call.rules.timeout)

    async def _pass_on(self, headers: CIMultiDict[str], events: bytes) -> None:
        self._committed |= bool(_ID_LINE.search(events))
        await self._reply.pass_on(headers, events)

    async def _cancel(self, request_id: Any) -> None:
        request = self._request
        with contextlib.suppress(*upstream.FAILURES):
            async with asyncio.timeout(CANCEL_WITHIN):
                with await request_following(
                    self._client, "POST", request.url, request.headers, exact_json.as_bytes(cancellation(request_id))
                ):
                    pass


_QUIET = b"nothing came while an event was held"


async def _to_its_end(incoming: Incoming) -> None:
    if not incoming.content.is_eof():
        with contextlib.suppress(*upstream.FAILURES):
            await asyncio.wait_for(incoming.content.wait_eof(), _END_WITHIN)
