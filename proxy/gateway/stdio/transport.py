"""A call's way to a stdio server."""

import math
from collections.abc import Callable

from proxy.gateway.call import AttemptWatch, CallResult, Declined, GatewayCall
from proxy.gateway.mcp.answer import McpAnswer
from proxy.gateway.mcp.attempts import McpAttempts, McpRequest
from proxy.gateway.mcp.messages import cancellation
from proxy.gateway.stdio.server import Server
from proxy.runtime import Runtime


class StdioTransport(McpAttempts):
    def __init__(self, request: McpRequest, server: Server, runtime: Runtime, is_asking: Callable[[], bool]) -> None:
        """`is_asking` says whether the server is waiting for the client, and so perhaps for a person."""
        super().__init__(request, runtime.mcp_catalog, runtime.policy)
        self._server, self._is_asking = server, is_asking
        self._watch: AttemptWatch | None = None
        self.life = -1  # of the server that got the latest attempt, as `Server.lives_with_calls` counts

    @property
    def is_with_server(self) -> bool:
        return self._watch is not None

    def restart_timeout(self) -> None:
        """Unlike over HTTP, there is none unless it is stated, since long calls work without toolmend."""
        if self._watch and not self._watch.timed_out:
            is_timed = "timeout" in (rules := self.rules).model_fields_set and not self._is_asking()
            self._watch.allow(rules.timeout if is_timed else math.inf)

    def commit(self) -> None:
        """The server has asked the client something. Nothing says for which call, so none that it holds is repeated."""
        self._committed |= self.is_with_server

    async def _attempt(self, call: GatewayCall, watch: AttemptWatch, body: bytes) -> CallResult:
        server = self._server
        if not server.is_ready:
            watch.allow(math.inf)  # a start has its own limit
            await server.ready()
            if self.cancelled:
                return Declined("cancelled", f"the call to {call.tool} was cancelled")
        self._watch, self.life, server.was_called = watch, server.lives_with_calls, True
        self.restart_timeout()
        watch.sending()
        try:
            line = await server.ask(self.current_id, body)
        finally:
            self._watch = None
            if watch.timed_out:
                server.send(cancellation(self.current_id))
                server.check_for_life()
        if line is None:
            return call.outcome_unknown("tool_connection_lost", "lost its server, which died and starts afresh")
        if not line.raw or (self.is_retry and not line.is_read):
            return call.answer_too_large()
        message = line.message if line.is_read else {}
        return McpAnswer(message, self.request.tool, call.rules, raw=None if self.is_retry else line.raw)
