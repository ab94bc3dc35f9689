"""The data port: which requests are inspected, relayed or sent through the gateway."""

import re

from aiohttp import web

from proxy.core.errors import ProxyError
from proxy.dialects.dialect import Dialect
from proxy.dialects.registry import CHAT, DIALECTS
from proxy.exchange.exchange import inspect
from proxy.gateway.http.route import Gateway
from proxy.http.bodies import read_body
from proxy.http.relay import relay, relay_websocket
from proxy.state.runtime import Runtime

_INSPECTED = re.compile(
    rf"/(?:v1|openai)(?:/openai)?(?:/v1|/deployments/[^/?]+)?/({'|'.join(DIALECTS)})/?(?:\?|\Z)",
)


class Routes:
    def __init__(self, runtime: Runtime, gateway: Gateway) -> None:
        self._runtime, self._gateway = runtime, gateway
        self.open = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.open += 1
        found = _INSPECTED.match(request.raw_path) if request.method == "POST" else None
        dialect = DIALECTS[found[1]] if found else None
        try:
            return await self._route(request, dialect)
        except ProxyError as error:
            self._runtime.telemetry.refused(error)
            return web.json_response((dialect or CHAT).error_body(error), status=error.status, headers=error.headers)
        except ConnectionError:
            return web.Response(status=499)  # the client has left, so this goes nowhere
        finally:
            self.open -= 1

    async def _route(self, request: web.BaseRequest, dialect: Dialect | None) -> web.StreamResponse:
        runtime, path, headers = self._runtime, request.raw_path, request.headers
        if not dialect and not path.startswith(("/v1/", "/openai/", "/tools/")):
            raise ProxyError(404, "not_found", "no such route; OPENAI_BASE_URL must end in /v1")
        body = await read_body(request, runtime.policy.limits)
        if dialect and headers.get("X-Toolmend", "").lower() != "off":
            return await inspect(runtime, request, body, dialect)
        if path.startswith("/tools/"):
            return await self._gateway.handle(request, body)
        if headers.get("Upgrade", "").lower() == "websocket":
            runtime.telemetry.blind_spot("websocket")
            return await relay_websocket(request, runtime.upstream, runtime.policy)
        return await relay(request, body, runtime.upstream, runtime.policy)
