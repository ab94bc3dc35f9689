"""`/mcp/<name>`: bytes are relayed, and only calls, cancellations and news of the tools are looked at."""

import asyncio
import os
import re
from string import Template
from typing import Any

from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict
from yarl import URL

from proxy.core import exact_json
from proxy.core.errors import ProxyError
from proxy.core.frozen import Value
from proxy.core.policy.mcp_names import gateway_name
from proxy.core.policy.settings import McpServer, Policy
from proxy.dialects.base import Json, object_of
from proxy.dialects.document import read_json
from proxy.gateway.call import GatewayCall, caller_of
from proxy.gateway.mcp.answer import McpAnswer, status_of
from proxy.gateway.mcp.attempts import McpRequest, is_call, with_key
from proxy.gateway.mcp.listing import ListReader
from proxy.gateway.mcp.messages import STATELESS_FROM, is_id
from proxy.gateway.mcp.redirects import RedirectRefused, request_following
from proxy.gateway.mcp.reply import CallReply
from proxy.gateway.mcp.transport import McpTransport
from proxy.gateway.stack import GatewayStack
from proxy.http import sse, upstream
from proxy.http.bodies import read_body
from proxy.http.client import Incoming
from proxy.http.connections import listening
from proxy.http.hosts import has_foreign_host
from proxy.http.memory import SHARE
from proxy.http.relay import pass_on
from proxy.http.tool_clients import ToolClients
from proxy.ops.request_trace import LARGE
from proxy.runtime import Runtime

_PARSED_WEIGHT = 5  # bytes of memory for each of a message
_PATH = re.compile(r"/mcp/([^/?]+)/?(?:\?.*)?", re.DOTALL)


class _Routed(Value, frozen=True):
    http: web.BaseRequest
    policy: Policy
    server: str
    url: URL
    headers: CIMultiDict[str]  # for the server


class McpGateway:
    def __init__(self, runtime: Runtime, stack: GatewayStack, clients: ToolClients) -> None:
        self._runtime, self._stack, self._clients = runtime, stack, clients
        # By session and id, so that a client's cancellation or answer finds its call.
        self._running: dict[tuple[object, ...], dict[str, McpTransport]] = {}
        # By session and event id, to tell a stream that resumes a call from one that only listens.
        self._resumable: LRUCache[tuple[object, ...], bool] = LRUCache(1024)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        policy, found = self._runtime.policy, _PATH.fullmatch(request.raw_path)
        if has_foreign_host(request):
            raise ProxyError(421, "foreign_host", "the Host header names no local address")
        if not found or found[1] not in policy.mcp or not (url := policy.mcp[found[1]].url):
            raise ProxyError(404, "unknown_server", "the policy has no such server with a url under mcp")
        server, body = policy.mcp[found[1]], await read_body(request, policy.limits)
        await request[SHARE].for_work(len(body) * _PARSED_WEIGHT)
        routed = _Routed(request, policy, found[1], URL(url, encoded=True), _headers_for(request, server))
        message = (
            object_of(await asyncio.to_thread(read_json, body) if len(body) > LARGE else read_json(body))
            if body
            else {}
        )
        method, params = message.get("method") if request.method == "POST" else None, object_of(message.get("params"))
        if method and is_call(message):
            return await self._call(routed, body, message)
        if method == "notifications/cancelled" and (
            running := self._running.get(_session(routed), {}).get(repr(params.get("requestId")))
        ):
            running.cancelled = True
            if running.current_id != params["requestId"]:
                body = exact_json.as_bytes(message | {"params": params | {"requestId": running.current_id}})
        if request.method == "POST" and "method" not in message and is_id(message.get("id")):
            self._note_answer(routed, message["id"])
        resumes_call = (*_session(routed), request.headers.get("Last-Event-ID")) in self._resumable
        if method == "subscriptions/listen" or (request.method == "GET" and not resumes_call):
            with listening(request):
                return await self._relay(routed, body, is_list=False)
        return await self._relay(routed, body, is_list=method == "tools/list")

    async def _relay(self, routed: _Routed, body: bytes, is_list: bool) -> web.StreamResponse:
        policy = routed.policy
        reader = ListReader(self._runtime.mcp_catalog, routed.server, is_list, policy.limits.max_body)
        with await self._send(routed, body) as incoming:
            watch = reader.feed_events if incoming.content_type == sse.MEDIA_TYPE else reader.feed_json
            return await pass_on(routed.http, incoming, upstream.passed_on(incoming.headers), policy, watch)

    def _note_answer(self, routed: _Routed, request_id: Any) -> None:
        """The client has answered a request that the server made in mid-call."""
        for transport in self._running.get(_session(routed), {}).values():
            transport.answered(request_id)

    async def _send(self, routed: _Routed, body: bytes) -> Incoming:
        """Only the wait for headers is bounded, since a stream may rightly be idle."""
        try:
            async with asyncio.timeout(routed.policy.upstream.timeout):
                client = self._clients.kept_alive
                return await request_following(client, routed.http.method, routed.url, routed.headers, body)
        except RedirectRefused as refused:
            raise ProxyError(502, "server_redirected", f"the MCP server {routed.server} {refused}") from None
        except upstream.FAILURES as failure:
            status = 504 if isinstance(failure, TimeoutError) else 502
            raise ProxyError(status, "server_unreachable", f"the MCP server {routed.server} gave no answer") from None

    async def _call(self, routed: _Routed, body: bytes, message: Json) -> web.StreamResponse:
        runtime, policy, headers = self._runtime, routed.policy, routed.headers
        stateless = headers.get("MCP-Protocol-Version", "") >= STATELESS_FROM
        request = McpRequest(body, message, routed.server, stateless)
        reply, name = CallReply(routed.http, policy.limits, message["id"], stateless), request.name
        transport = McpTransport(request, routed.url, headers, self._clients, reply, runtime)
        report, make_room = self._stack.reporter(name, routed.http.headers), routed.http[SHARE].for_reply
        service, caller = gateway_name(routed.server), runtime.identify(routed.http.headers)
        call = GatewayCall(name, transport.rules, policy, transport, "", None, "", report, make_room, service)
        credential = caller_of(caller.credential, routed.http.headers.getall("Cookie", ()), name)
        call = with_key(call, request, headers.get("Idempotency-Key"), credential, caller.scope)
        reply.own_headers = call.reply_headers
        running = self._running.setdefault(session := _session(routed), {})
        running[place := repr(message["id"])] = transport
        try:
            work = self._stack.run(call, headers, status_of)
            # Where hanging up is no cancellation, a call that holds a lock goes on to its end.
            result = await (asyncio.shield(runtime.spawn(work)) if call.key and not stateless else work)
            if isinstance(result, McpAnswer) and not result.message and transport.resume_id:
                self._resumable[*session, transport.resume_id] = True
            return await reply.finish(result, request.tool, call.writes)
        finally:
            reply.close()
            if running.get(place) is transport:  # clients that have no session may share an id
                del running[place]
                if not running:
                    del self._running[session]


def _headers_for(request: web.BaseRequest, server: McpServer) -> CIMultiDict[str]:
    headers = upstream.passed_on(request.headers)
    headers["Accept-Encoding"] = "identity"
    for name, value in server.headers.items():
        try:
            headers[name] = Template(value).substitute(os.environ).strip()
        except KeyError as unset:
            raise ProxyError(502, "variable_not_set", f"the header {name} needs the variable {unset.args[0]}") from None
    return headers


def _session(routed: _Routed) -> tuple[object, ...]:
    """Ids are a client's own, so a call is known by its session and its credential too."""
    given = routed.http.headers
    return routed.server, given.get("Mcp-Session-Id"), given.get("Authorization")
