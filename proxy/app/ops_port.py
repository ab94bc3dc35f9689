"""The ops port. It is read-only, and asks neither the store nor the upstream."""

import time
from collections import Counter, defaultdict
from importlib import resources
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from proxy import __version__
from proxy.app.door import Door
from proxy.core.errors import ProxyError
from proxy.core.resilience import breaker
from proxy.dialects.openai.errors import error_body
from proxy.ops.metrics import Metrics
from proxy.ops.wording import in_words
from proxy.state.runtime import Runtime
from proxy.state.shared import GATEWAY

MAX_LISTED = 500
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_WORST_FIRST = (breaker.State.OPEN, breaker.State.HALF_OPEN, breaker.State.CLOSED)


class OpsPort:
    def __init__(self, runtime: Runtime, door: Door) -> None:
        self._door = door
        self._runtime, self._telemetry = runtime, runtime.telemetry
        self.ready, self.base_url = False, ""
        self._metrics = Metrics(self._telemetry, lambda: [(one["tool"], one["state"]) for one in self._breakers()])

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._door.check_ops(request)
        except ProxyError as refusal:
            return self.refuse(request, refusal)
        match request.path if request.method in ("GET", "HEAD") else None:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                return web.Response(text="ready\n") if self.ready else web.Response(status=503, text="not ready\n")
            case "/metrics":
                body = generate_latest(self._metrics.registry)
                return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
            case "/status":
                return web.json_response(self._status(), headers={"Cache-Control": "no-store"})
            case str(path) if path in _PAGE:
                name, kind = _PAGE[path]
                body = resources.files("proxy.ops").joinpath("page", name).read_bytes()
                return web.Response(body=body, content_type=kind, charset="utf-8", headers=_PAGE_HEADERS)
        error = ProxyError(404, "not_found", f"this is the ops port; agents use {self.base_url}")
        return self.refuse(request, error)

    def refuse(self, _request: web.BaseRequest, error: ProxyError) -> web.StreamResponse:
        return web.json_response(error_body(error), status=error.status, headers=error.headers)

    def _breakers(self) -> list[dict[str, Any]]:
        policy, now, label = self._runtime.policy, time.time(), self._telemetry.label
        listed: list[dict[str, Any]] = [
            {
                "tool": label(tool),
                "state": breaker.state(one, policy.rules(tool).breaker, now),
                "scope": scope if scope in (GATEWAY, "global") else scope[:6],
                "since": one.sick_since,
            }
            for scope, scope_breakers in self._runtime.state.last_seen.items()
            for tool, one in scope_breakers.breakers.items()
        ]
        return sorted(listed, key=lambda one: _WORST_FIRST.index(one["state"]))

    def _status(self) -> dict[str, Any]:
        telemetry, policy, breakers = self._telemetry, self._runtime.policy, self._breakers()
        worst = {one["tool"]: one for one in reversed(breakers)}
        totals: Counter[str] = Counter()
        by_tool: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (kind, *labels), count in telemetry.counts.items():
            totals[kind] += count
            if labels and labels[0] and kind != "error":
                by_tool[labels[0]]["retry" if labels[1:] == ["retry"] else kind] += count
        tools: list[dict[str, Any]] = [
            {
                "tool": tool,
                "state": worst[tool]["state"] if tool in worst else breaker.State.CLOSED,
                "since": worst[tool]["since"] if tool in worst else None,
                "outcomes": list(telemetry.outcomes.get(tool, ())),
                "counts": by_tool[tool],
            }
            for tool in sorted({*worst, *telemetry.outcomes, *by_tool})
        ]
        return {
            "version": __version__,
            "mode": policy.mode,
            "now": time.time(),
            "started": telemetry.started,
            "base_url": self.base_url,
            "store": {"kind": "memory" if policy.store == "memory" else "redis", "up": telemetry.store_up},
            "policy_valid": telemetry.policy_valid,
            "totals": totals,
            "breakers": breakers[:MAX_LISTED],
            "tools": sorted(tools, key=lambda one: _WORST_FIRST.index(one["state"])),
            "recent": [
                {"time": when, "action": one.kind, "rule": one.rule, "tool": one.tool, "text": in_words(one, shadow)}
                | {"count": telemetry.counts[one.kind, one.tool, one.rule]}
                for one, (when, shadow) in reversed(telemetry.recent.items())
            ],
        }
