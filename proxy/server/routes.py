"""The data port: which requests are inspected, relayed or sent through the gateway."""

import re

from aiohttp import web
from yarl import URL

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import Policy
from proxy.dialects.registry import CHAT, MESSAGES, dialect_at
from proxy.exchange.exchange import inspect
from proxy.exchange.recording.recorder import Recorder
from proxy.gateway.http.route import HttpGateway
from proxy.gateway.mcp.route import McpGateway
from proxy.gateway.stack import GatewayStack
from proxy.http.bodies import read_body
from proxy.http.memory import SHARE, MemoryShare
from proxy.http.relay import relay, relay_websocket
from proxy.http.tool_clients import ToolClients
from proxy.runtime import Runtime
from proxy.server.door import Door

_TO_A_PROVIDER = ("/v1/", "/openai/")
_NAMED = re.compile(r"/to/([^/?]*)")
_OLLAMA_NATIVE = re.compile(r"/api/(?:chat|generate|tags|show)/?(?:\?|\Z)")
_USE_OPENAI_CLIENT = (
    "this is a route of Ollama's native API, which toolmend doesn't speak; use an OpenAI client, such as ChatOpenAI"
    " in place of ChatOllama, with the proxy's /v1 as its base URL"
)
_MESSAGES = re.compile(r"(?:/to/[^/?]*)?/v1/messages\b")


class Routes:
    def __init__(self, runtime: Runtime, clients: ToolClients, door: Door, recorder: Recorder | None = None) -> None:
        self._runtime, stack = runtime, GatewayStack(runtime)
        self._gateway, self._mcp = HttpGateway(runtime, stack, clients), McpGateway(runtime, stack, clients)
        self._door = door
        self._inspect = recorder.inspect if recorder else inspect

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        memory = request[SHARE] = MemoryShare(self._runtime.memory)
        try:
            self._door.check_data(request)
            return await self._route(request)
        except ProxyError as error:
            return self.refuse(request, error)
        except ConnectionError:
            return web.Response(status=499)  # the client has left, so this goes nowhere
        finally:
            memory.release()

    def refuse(self, request: web.BaseRequest, error: ProxyError) -> web.StreamResponse:
        self._runtime.telemetry.refused(error)
        body = (MESSAGES if _MESSAGES.match(request.raw_path) else CHAT).error_body(error)
        return web.json_response(body, status=error.status, headers=error.headers)

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        runtime, policy, path, headers = self._runtime, self._runtime.policy, request.raw_path, request.headers
        if not path.startswith(_TO_A_PROVIDER):
            if path.startswith("/tools/"):
                return await self._gateway.handle(request, await read_body(request, policy.limits))
            if path.startswith("/mcp/"):
                return await self._mcp.handle(request)
            policy, path = _to_named_upstream(path, policy)
            request = request.clone(rel_url=URL(path, encoded=True))
        body = await read_body(request, policy.limits)
        dialect = dialect_at(path)
        if dialect and request.method == "POST" and headers.get("X-Toolmend", "").lower() != "off":
            return await self._inspect(runtime, policy, request, body, dialect)
        if headers.get("Upgrade", "").lower() == "websocket":
            runtime.telemetry.blind_spot("websocket")
            if policy.has_once and policy.mode == "enforce" and dialect:
                raise ProxyError(426, "not_inspected", "`once` can't guard calls in a WebSocket, so use HTTP")
            return await relay_websocket(request, runtime.upstream, policy)
        return await relay(request, body, runtime.upstream, policy)


def _to_named_upstream(path: str, policy: Policy) -> tuple[Policy, str]:
    """The policy and the rest of a path under /to/<name>/. Any other path is refused."""
    if named := _NAMED.match(path):
        if named[1] not in policy.upstreams:
            raise ProxyError(404, "unknown_upstream", f"the policy has no upstream named {named[1][:64]!r}")
        policy, path = policy.by_upstream[named[1]], path[named.end() :]
    if not path.startswith(_TO_A_PROVIDER):
        why = _USE_OPENAI_CLIENT if _OLLAMA_NATIVE.match(path) else "no such route; OPENAI_BASE_URL must end in /v1"
        raise ProxyError(404, "not_found", why)
    return policy, path
