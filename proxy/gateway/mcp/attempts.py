"""What an MCP call is on any transport: its key, its attempts, and when it may be made again.

The first attempt sends the client's own bytes, and each retry a fresh id, since ids may not recur in a session.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from decimal import Decimal

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.policy.mcp_links import annotated
from proxy.core.policy.mcp_names import gateway_name
from proxy.core.policy.settings import MAX_NAME, Fallback, Policy, ToolRules
from proxy.core.writes.idempotency import StoredAnswer
from proxy.dialects.base import Json, object_of, text_of
from proxy.dialects.document import read_json
from proxy.gateway.call import AttemptWatch, CallResult, Declined, GatewayCall
from proxy.gateway.mcp.answer import McpAnswer
from proxy.gateway.mcp.messages import fallback_result, in_revision, is_id
from proxy.gateway.once import under_once
from proxy.state.mcp_catalog import McpCatalog


class McpRequest(Value, frozen=True):
    body: bytes
    message: Json
    server: str
    stateless: bool

    @property
    def params(self) -> Json:
        return object_of(self.message.get("params"))

    @property
    def tool(self) -> str:
        return text_of(self.params.get("name"))

    @property
    def name(self) -> str:
        return gateway_name(self.server, self.tool)


def is_call(message: Json) -> bool:
    tool = text_of(object_of(message.get("params")).get("name"))
    return message.get("method") == "tools/call" and is_id(message.get("id")) and 0 < len(tool) < MAX_NAME - 70


def with_key(call: GatewayCall, request: McpRequest, given: str | None, credential: str, scope: str) -> GatewayCall:
    """With the key that `once` gives it, or else the one that was `given` beside it or in `idempotency_arg`."""
    arguments, enforces = object_of(request.params.get("arguments")), call.policy.mode == "enforce"
    # In shadow mode the argument holds the model's own value, which two different payments may share.
    argument = call.rules.idempotency_arg if enforces else None
    key, is_once = given or arguments.get(argument or ""), bool(call.rules.once) and enforces
    if not is_once and key in (None, ""):
        if argument:
            call.report("no_key")
        return call
    call = replace(call, key=str(key), payload=ids.digest(canonical(arguments)), credential=credential)
    return under_once(call, arguments, scope, call.payload) if is_once else call


class McpAttempts(ABC):
    def __init__(self, request: McpRequest, catalog: McpCatalog, policy: Policy) -> None:
        self.request, self._catalog, self._policy = request, catalog, policy
        self.current_id = request.message["id"]
        self.cancelled = False  # by the client
        self._sent = False
        self._progress: float | Decimal = -math.inf
        # The state of a round that answers the server's question may be good for one use.
        self._committed = not request.params.keys().isdisjoint(("requestState", "inputResponses"))

    @property
    def rules(self) -> ToolRules:
        """They may change during a call, when the server's annotations do."""
        name = self.request.name
        return annotated(self._policy.rules(name), self._catalog.trusted_effect(name, self._policy))

    @property
    def may_retry(self) -> bool:
        return not ((self._committed and self._sent) or self.cancelled)

    @property
    def is_retry(self) -> bool:
        return self.current_id is not self.request.message["id"]

    async def send(self, call: GatewayCall, watch: AttemptWatch) -> CallResult:
        if self.cancelled:
            return Declined("cancelled", f"the call to {call.tool} was cancelled")
        if self._sent and not call.writes and self.rules.effect == "write":
            return Declined("cancelled", f"{call.tool} is no longer known to be safe to repeat")
        body = self.request.body
        if self._sent:
            self.current_id = own_id()
            body = exact_json.as_bytes(self.request.message | {"id": self.current_id})
        try:
            return await self._attempt(call, watch, body)
        finally:
            self._sent = self._sent or watch.sent

    def repeated(self, stored: StoredAnswer) -> McpAnswer:
        return McpAnswer(in_revision(object_of(read_json(stored.body or b"")), self.request.stateless))

    def fallback(self, fallback: Fallback) -> McpAnswer:
        listed = self._catalog.get(self.request.name)
        return McpAnswer(fallback_result(fallback, listed, self.request.stateless), is_fallback=True)

    def is_new_progress(self, notification: Json) -> bool:
        """Progress that a retry makes again is no news."""
        if not isinstance(progress := object_of(notification.get("params")).get("progress"), int | Decimal):
            return True
        repeated, self._progress = self.is_retry and progress <= self._progress, max(self._progress, progress)
        return not repeated

    @abstractmethod
    async def _attempt(self, call: GatewayCall, watch: AttemptWatch, body: bytes) -> CallResult: ...


def own_id() -> str:
    return f"toolmend-{ids.fresh()}{ids.fresh()}"
