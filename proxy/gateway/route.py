"""`/tools/<name>/…`: from a request to a call, through the wrappers, and back."""

import asyncio
import re
import uuid
from functools import partial
from urllib.parse import unquote

from aiohttp import web

from proxy.core import ids
from proxy.core.errors import ProxyError
from proxy.core.policy.settings import MAX_NAME
from proxy.core.values import Action, Outcome
from proxy.gateway import layers
from proxy.gateway.call import Answer, Call, Declined, failed
from proxy.gateway.identity import identify
from proxy.gateway.lock import with_lock
from proxy.gateway.send import Sender
from proxy.http import upstream
from proxy.http.bodies import respond
from proxy.ops.request_trace import LARGE
from proxy.state.runtime import Runtime

_PATH = re.compile(r"/tools/([^/?]*)(.*)", re.DOTALL)
_LEAVES = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;?#\s\0]|$)")
_KEY = re.compile(r"[ -~]{1,255}")


class Gateway:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._sender = runtime, Sender()
        # From the inside out.
        through = layers.with_bulkhead(self._sender.send)
        through = layers.with_rate_limit(through)
        through = layers.with_retries(through)
        through = layers.with_breaker(through, runtime.state)
        through = with_lock(through, runtime)
        self._through = layers.with_fallback(through)

    async def handle(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        call = await self._call(request, body)
        # A write, or a call that holds a lock, goes on to its end if its caller hangs up.
        work = self._run(call)
        ending = await (asyncio.shield(self._runtime.spawn(work)) if call.writes or call.key else work)
        if isinstance(ending, ProxyError):
            raise ending
        return await respond(request, ending.status, ending.headers, ending.body, call.policy.limits)

    async def close(self) -> None:
        await self._sender.close()

    async def _run(self, call: Call) -> Answer | ProxyError:
        telemetry = self._runtime.telemetry
        span = telemetry.tracer and telemetry.tracer.span(
            f"toolmend gateway {telemetry.label(call.tool)}", call.headers
        )
        if span:
            span.propagate(call.headers)
        ending = await self._through(call)
        result = ending if isinstance(ending, Answer) else ending.error
        if isinstance(ending, Declined):
            call.report(ending.error.code)
        sick = result.status not in (409, 422) and (failed(ending) or "x-toolmend-fallback" in result.headers)
        outcome = Outcome.TOOL_FAILURE if sick else Outcome.OK if result.status < 400 else Outcome.BAD_ARGUMENTS
        telemetry.gateway_call(call.tool, result.status, outcome)
        if span:
            span.end(result if isinstance(result, ProxyError) else None)
        return result

    async def _call(self, request: web.BaseRequest, body: bytes) -> Call:
        runtime, policy, found = self._runtime, self._runtime.policy, _PATH.match(request.raw_path)
        assert found
        tool, rest = unquote(found[1]), found[2]
        rules = policy.rules(tool)
        if not rules.url or not 0 < len(tool) <= MAX_NAME:
            raise ProxyError(404, "unknown_tool", f"the policy has no url for a tool named {tool[:64]!r}")
        if _leaves(rest.partition("?")[0]):
            raise ProxyError(400, "bad_path", "the path would leave the tool's url")
        rest = rest[1:] if rest.partition("?")[0] == "/" else rest
        headers = upstream.passed_on(request.headers)
        # In shadow mode the argument holds the model's own value, which two different payments may share.
        argument = rules.idempotency_arg if policy.mode == "enforce" else None
        about = argument, rest.partition("?")[2], headers.get("Content-Type", "")
        zipped = "Content-Encoding" in headers
        inside = partial(identify, *about, body, zipped, policy.limits)
        identity = await asyncio.to_thread(inside) if zipped or len(body) > LARGE else inside()
        key = headers.get("Idempotency-Key") or identity.key
        if key is not None and not _KEY.fullmatch(key):
            raise ProxyError(400, "bad_key", "an idempotency key must be 1 to 255 printable ASCII characters")
        headers["Idempotency-Key"] = key or str(uuid.uuid4())
        request_id = ids.fresh()

        def report(rule: str) -> None:
            runtime.telemetry.report(Action("gateway", rule, tool), request_id)

        if key is None and argument:
            report("no_key")
        credential = ids.digest(runtime.identify(headers).credential, headers.get("Cookie", ""))
        url = upstream.joined(rules.url, rest)
        payload, sent = ids.digest(request.method, url.raw_path_qs, identity.payload), asyncio.Event()
        return Call(tool, rules, policy, request.method, url, headers, body, credential, key, payload, sent, report)


def _leaves(path: str) -> bool:
    """Servers differ in how often they decode a path, so any depth of encoding counts."""
    for _ in range(4):
        if _LEAVES.search(path):
            return True
        path, before = unquote(path), path
        if path == before:
            return False
    return True
