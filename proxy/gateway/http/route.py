"""`/tools/<name>/…`: from a request to a call, through the layers, and back."""

import asyncio
import re
import uuid
from functools import partial
from urllib.parse import unquote

from aiohttp import web
from multidict import CIMultiDict

from proxy.core import ids
from proxy.core.calls.sameness import canonical
from proxy.core.errors import ProxyError
from proxy.core.policy.settings import MAX_NAME
from proxy.core.writes.once_keys import folded
from proxy.gateway.call import GatewayCall, NoAnswer, caller_of
from proxy.gateway.http.answer import HttpAnswer, http_error, status_of
from proxy.gateway.http.identity import arguments_in, identify_call
from proxy.gateway.http.transport import HttpTransport
from proxy.gateway.once import under_once
from proxy.gateway.stack import GatewayStack
from proxy.http import upstream
from proxy.http.bodies import respond
from proxy.http.memory import SHARE
from proxy.http.tool_clients import ToolClients
from proxy.ops.request_trace import LARGE
from proxy.runtime import Runtime

_PATH = re.compile(r"/tools/([^/?]*)(.*)", re.DOTALL)
_LEAVES = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;?#\s\0]|$)")
_KEY = re.compile(r"[ -~]{1,255}")


class HttpGateway:
    def __init__(self, runtime: Runtime, stack: GatewayStack, clients: ToolClients) -> None:
        self._runtime, self._stack, self._clients = runtime, stack, clients

    async def handle(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        headers = upstream.passed_on(request.headers)
        call = await self._call(request, headers, body)
        result = await self._stack.run_past_hangup(call, headers, status_of)
        if isinstance(result, NoAnswer):
            error = http_error(result)
            error.headers |= call.reply_headers
            raise error
        assert isinstance(result, HttpAnswer)
        result.headers.update(call.reply_headers)
        return await respond(request, result.status, result.headers, result.body, call.policy.limits)

    async def _call(self, request: web.BaseRequest, headers: CIMultiDict[str], body: bytes) -> GatewayCall:
        runtime, policy, found = self._runtime, self._runtime.policy, _PATH.match(request.raw_path)
        assert found
        tool, rest = unquote(found[1]), found[2]
        rules = policy.rules(tool)
        if not rules.url or not 0 < len(tool) <= MAX_NAME:
            raise ProxyError(404, "unknown_tool", f"the policy has no url for a tool named {tool[:64]!r}")
        if _leaves(rest.partition("?")[0]):
            raise ProxyError(400, "bad_path", "the path would leave the tool's url")
        rest = rest[1:] if rest.partition("?")[0] == "/" else rest
        # In shadow mode the argument holds the model's own value, which two different payments may share.
        argument = rules.idempotency_arg if policy.mode == "enforce" else None
        about = argument, rest.partition("?")[2], headers.get("Content-Type", "")
        zipped = "Content-Encoding" in headers
        inside = partial(identify_call, *about, body, zipped, policy.limits)
        identity = await asyncio.to_thread(inside) if zipped or len(body) > LARGE else inside()
        key = headers.get("Idempotency-Key") or identity.key
        if key is not None and not _KEY.fullmatch(key):
            raise ProxyError(400, "bad_key", "an idempotency key must be 1 to 255 printable ASCII characters")
        headers["Idempotency-Key"] = key or str(uuid.uuid4())
        report = self._stack.reporter(tool, request.headers)
        if key is None and argument:
            report("no_key")
        credential = caller_of(runtime.identify(headers).credential, headers.getall("Cookie", ()), tool)
        url = upstream.joined(rules.url, rest)
        payload = ids.digest(request.method, url.raw_path_qs, identity.payload)
        client = self._clients.for_call(rules.effect == "write")
        transport = HttpTransport(client, request.method, url, headers, body)
        call = GatewayCall(tool, rules, policy, transport, credential, key, payload, report, request[SHARE].for_reply)
        if not (rules.once and policy.mode == "enforce"):
            return call
        arguments, unread = await asyncio.to_thread(arguments_in, *about[1:], body, zipped, policy.limits)
        payload = ids.digest(request.method, url.raw_path, canonical(arguments) + unread)
        rest = ids.digest(request.method, folded(url.path), unread)
        return under_once(call, arguments, runtime.identify(request.headers).scope, payload, rest)


def _leaves(path: str) -> bool:
    """Servers differ in how often they decode a path, so any depth of encoding counts."""
    for _ in range(4):
        if _LEAVES.search(path):
            return True
        path, before = unquote(path), path
        if path == before:
            return False
    return True
