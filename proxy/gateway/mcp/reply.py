"""The client's side of one call: events as they come, and then the one response."""

import contextlib
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from proxy.core import exact_json
from proxy.core.policy.settings import Limits
from proxy.dialects.base import Json
from proxy.gateway.call import CallResult, NoAnswer
from proxy.gateway.mcp.answer import McpAnswer
from proxy.gateway.mcp.messages import CHECK_FIRST, failure_result, text_result
from proxy.http import sse
from proxy.http.bodies import respond
from proxy.http.client_stream import ClientStream


class CallReply:
    def __init__(self, request: web.BaseRequest, limits: Limits, request_id: Any, stateless: bool) -> None:
        self._request, self._limits, self._id, self._stateless = request, limits, request_id, stateless
        self._stream = ClientStream(request, limits)
        self._closed = False
        self.own_headers: dict[str, str] = {}

    async def pass_on(self, headers: CIMultiDict[str], events: bytes) -> None:
        """A client that has left is no failure of the tool's, and a keyed call goes on without it."""
        if not self._closed:
            with contextlib.suppress(ConnectionError):
                if not self._stream.is_open:
                    await self._stream.open(200, self._with_own(headers))
                await self._stream.send(events)

    async def finish(self, result: CallResult, tool: str, writes: bool) -> web.StreamResponse:
        if isinstance(result, NoAnswer):
            return await self._respond(failure_result(result, writes, self._stateless))
        assert isinstance(result, McpAnswer)
        # Clients raise on an HTTP failure and lose its body, so the model would never learn of it.
        if result.status != 200 and not result.message and (result.failed or self._stream.is_open):
            warning = f"; the write may have happened.{CHECK_FIRST}" if writes and result.may_have_run else "."
            text = f"Error: the server of {tool} answered HTTP {result.status}{warning}"
            return await self._respond(text_result(text, True, self._stateless))
        if result.raw is not None and not self._stream.is_open:
            return await respond(self._request, result.status, self._with_own(result.headers), result.raw, self._limits)
        if result.raw is not None and result.streamed:
            return await self._stream.finish(result.raw)
        return await self._respond(result.message, result)

    def close(self) -> None:
        self._closed = True
        self._stream.close()

    def _with_own(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        (joined := headers.copy()).update(self.own_headers)
        return joined

    async def _respond(self, message: Json, answer: McpAnswer | None = None) -> web.StreamResponse:
        message = message | {"id": self._id}
        if self._stream.is_open:
            return await self._stream.finish(sse.write(message, "message") if len(message) > 1 else b"")
        if answer and answer.streamed:
            return await respond(
                self._request, 200, self._with_own(answer.headers), sse.write(message, "message"), self._limits
            )
        headers = self._with_own(answer.headers if answer else CIMultiDict())
        headers["Content-Type"] = "application/json"
        return await respond(
            self._request, answer.status if answer else 200, headers, exact_json.as_bytes(message), self._limits
        )
