"""The client's calls that are under way, each through the gateway's layers and to its one response."""

import asyncio
from collections.abc import Callable
from typing import Any

from proxy.core.history.rounds import ALREADY_RETRIED
from proxy.core.policy.mcp_names import gateway_name
from proxy.dialects.base import Json, object_of, text_of
from proxy.gateway.call import GatewayCall, NoAnswer
from proxy.gateway.mcp.answer import McpAnswer, status_of
from proxy.gateway.mcp.attempts import McpRequest, with_key
from proxy.gateway.mcp.messages import failure_result, is_unfinished
from proxy.gateway.stack import GatewayStack
from proxy.gateway.stdio.pipes import Writer
from proxy.gateway.stdio.server import Server
from proxy.gateway.stdio.transport import StdioTransport
from proxy.runtime import Runtime

STATE_MAY_BE_GONE = "The tool's server was restarted, so what earlier calls left in it, such as open pages, may be gone"


class Calls:
    def __init__(
        self, runtime: Runtime, server: Server, client: Writer, credential: str, is_asking: Callable[[], bool]
    ) -> None:
        self._runtime, self._server, self._client, self._is_asking = runtime, server, client, is_asking
        self._stack, self._credential, self._scope = GatewayStack(runtime), credential, runtime.identify({}).scope
        self.running: dict[StdioTransport, asyncio.Task[None]] = {}
        self._told_of_life = 0

    def start(self, request: McpRequest) -> None:
        runtime, name = self._runtime, request.name
        transport = StdioTransport(request, self._server, runtime, self._is_asking)
        report, service, policy = self._stack.reporter(name, {}), gateway_name(request.server), runtime.policy
        # A tool's errors may be about its targets, as those of a fetch are, and it works without toolmend.
        has_breaker = policy.rules(name) is not policy.defaults or "breaker" in policy.defaults.model_fields_set
        call = GatewayCall(
            name, transport.rules, policy, transport, "", None, "", report, _no_wait, service, has_breaker
        )
        call = with_key(call, request, None, self._credential, self._scope)
        self.running[transport] = runtime.spawn(self._run(call, transport))

    def cancel(self, request_id: Any) -> Any:
        """The id under which the server has that call, if it has."""
        for transport, task in self.running.items():
            if transport.request.message["id"] == request_id:
                transport.cancelled = True
                if transport.is_with_server:
                    task.cancel()
                    return transport.current_id
        return None

    async def ended(self, within: float) -> None:
        if self.running:
            await asyncio.wait(self.running.values(), timeout=within)

    def is_news(self, progress: Json) -> bool:
        token = object_of(progress.get("params")).get("progressToken")
        for transport in self.running:
            if object_of(transport.request.params.get("_meta")).get("progressToken") == token:
                transport.restart_timeout()
                return transport.is_new_progress(progress)
        return True

    async def _run(self, call: GatewayCall, transport: StdioTransport) -> None:
        try:
            result, request = await self._stack.run(call, {}, status_of), transport.request
        finally:
            del self.running[transport]
        if transport.cancelled:
            return
        if isinstance(result, NoAnswer):
            response, raw = failure_result(result, call.writes, request.stateless), None
        else:
            assert isinstance(result, McpAnswer)
            response, raw = result.message, result.raw
        # A proxy that sees this result in the model's traffic reads the first note, and doesn't replay the call.
        notes = [ALREADY_RETRIED] * (result.failed and transport.is_retry)
        if transport.life > self._told_of_life and _has_content(response):
            self._told_of_life, notes = transport.life, [*notes, STATE_MAY_BE_GONE]
        if notes and response:
            response, raw = _with_note(response, f"[{'. '.join(notes)}.]"), None
        self._client.send(raw or response | {"id": request.message["id"]})


def _has_content(response: Json) -> bool:
    result = object_of(response.get("result"))
    return isinstance(result.get("content"), list) and not is_unfinished(result)


def _with_note(response: Json, note: str) -> Json:
    if _has_content(response):
        result = response["result"]
        return response | {"result": result | {"content": [*result["content"], {"type": "text", "text": note}]}}
    error = object_of(response.get("error"))
    return response | {"error": error | {"message": f"{text_of(error.get('message'))} {note}"}} if error else response


async def _no_wait(_size: int) -> None:
    """One client's answers need no budget of memory."""
