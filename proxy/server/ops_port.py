"""The ops port. It is read-only, and its probes ask neither the store nor the upstream."""

import re
from importlib import resources

import orjson
from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from proxy import __version__
from proxy.core.errors import ProxyError
from proxy.core.policy.draft import draft
from proxy.dialects.base import Json
from proxy.dialects.errors import openai_error
from proxy.ops import status
from proxy.ops.metrics import Metrics
from proxy.runtime import Runtime
from proxy.server.door import Door
from proxy.server.options import DRAFT_TYPE
from proxy.state.shared import GATEWAY

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("page", "dom", "health", "locks", "summary", "events")
    },
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class OpsPort:
    def __init__(self, runtime: Runtime, door: Door, store_flags: str) -> None:
        self._door, self._store_flags = door, store_flags
        self._runtime, self._telemetry = runtime, runtime.telemetry
        self.ready, self.base_url = False, ""
        self._metrics = Metrics(
            self._telemetry,
            lambda: [(one["tool"], one["state"]) for one in self._breakers()],
            lambda: runtime.open_locks.counts,
        )

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._door.check_ops(request)
        except ProxyError as refusal:
            return self.refuse(request, refusal)
        if request.path in ("/metrics", "/status", "/events"):
            await self._runtime.read_open_locks()
        self._telemetry.catch_up()
        match request.path if request.method in ("GET", "HEAD") else None:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                return web.Response(text="ready\n") if self.ready else web.Response(status=503, text="not ready\n")
            case "/metrics":
                body = generate_latest(self._metrics.registry)
                return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
            case "/status":
                seen = status.status(self._telemetry, self._runtime.policy, self._breakers())
                about = {"version": __version__, "base_url": self.base_url, "wants_token": self._door.wants_token}
                return _as_json(about | seen | self._locks())
            case "/events":
                if not re.fullmatch(r"[0-9]{0,9}", limit := request.query.get("limit", "")):
                    return self.refuse(request, ProxyError(400, "bad_limit", "limit must be a whole number"))
                return _as_json(status.events(self._telemetry, request.query, int(limit) if limit else None))
            case "/suggest":
                text = draft(self._telemetry.evidence.by_tool(), self._runtime.policy)
                return web.Response(text=text, content_type=DRAFT_TYPE, headers={"Cache-Control": "no-store"})
            case str(path) if path in _PAGE:
                name, kind = _PAGE[path]
                body = resources.files("proxy.ops").joinpath("page", name).read_bytes()
                return web.Response(body=body, content_type=kind, charset="utf-8", headers=_PAGE_HEADERS)
        error = ProxyError(404, "not_found", f"this is the ops port; agents use {self.base_url}")
        return self.refuse(request, error)

    def refuse(self, _request: web.BaseRequest, error: ProxyError) -> web.StreamResponse:
        return web.json_response(openai_error(error), status=error.status, headers=error.headers)

    def _locks(self) -> Json:
        known, policy = self._runtime.open_locks, self._runtime.policy
        flags = None if policy.store_kind == "memory" else self._store_flags
        about = {"counts": known.counts, "trouble": known.trouble, "flags": flags}
        return {"locks": status.listed_locks(self._telemetry, policy, known.latest), "ledger": about}

    def _breakers(self) -> list[Json]:
        scopes = (
            (scope if scope in (GATEWAY, "global") else scope[:6], of_scope.breakers)
            for scope, of_scope in self._runtime.state.last_seen.items()
        )
        return status.listed_breakers(self._telemetry, self._runtime.policy, scopes)


def _as_json(value: object) -> web.Response:
    return web.Response(
        body=orjson.dumps(value), content_type="application/json", headers={"Cache-Control": "no-store"}
    )
