"""Passing a request and its answer on as they are."""

import asyncio
from collections.abc import Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.core.policy.settings import Policy
from proxy.http import upstream
from proxy.http.bodies import respond
from proxy.http.client import Incoming, egress_proxy
from proxy.http.client_stream import ClientStream


async def relay(
    request: web.BaseRequest, body: bytes, provider: upstream.UpstreamClient, policy: Policy
) -> web.StreamResponse:
    headers = upstream.passed_on(request.headers)
    with await provider.send(policy.upstream, request.method, request.raw_path, headers, body) as answer:
        return await pass_on(request, answer, upstream.passed_on(answer.headers), policy)


async def pass_on(
    request: web.BaseRequest,
    answer: Incoming,
    headers: CIMultiDict[str],
    policy: Policy,
    watch: Callable[[bytes], None] | None = None,
) -> web.StreamResponse:
    """`watch` sees each piece of the body before the client does."""
    if answer.content.is_eof() and not answer.content.exception() and request.method != "HEAD":
        body = await answer.content.read()
        if watch:
            watch(body)
        return await respond(request, answer.status, headers, body, policy.limits)
    if "Content-Length" in answer.headers and headers.get("Content-Encoding") == answer.headers.get("Content-Encoding"):
        headers["Content-Length"] = answer.headers["Content-Length"]
    with ClientStream(request, policy.limits) as stream:
        await stream.open(answer.status, headers)
        try:
            while chunk := await answer.content.readany():
                if watch:
                    watch(chunk)
                await stream.send(chunk)
        except upstream.FAILURES:
            return stream.cut()
        return await stream.finish()


async def relay_websocket(
    request: web.BaseRequest, provider: upstream.UpstreamClient, policy: Policy
) -> web.StreamResponse:
    headers = upstream.passed_on(request.headers)
    protocols = [one.strip() for one in headers.get("Sec-WebSocket-Protocol", "").split(",") if one.strip()]
    for name in {name for name in headers if name.lower().startswith("sec-websocket-")}:
        del headers[name]
    url, most = upstream.target(policy.upstream.base_url, request.raw_path), policy.limits.max_body
    try:
        async with asyncio.timeout(policy.upstream.timeout):
            proxy = egress_proxy(url)
            far = await provider.client.session.ws_connect(
                url, headers=headers, protocols=protocols, max_msg_size=most, proxy=proxy
            )
    except aiohttp.WSServerHandshakeError as refused:
        return web.Response(status=refused.status)
    except upstream.FAILURES as failure:
        raise upstream.error_for(failure, policy.upstream) from None
    async with far:
        near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else (), max_msg_size=most)
        await near.prepare(request)
        await asyncio.gather(_pump(near, far), _pump(far, near))
    return near


Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _pump(source: Socket, sink: Socket) -> None:
    while (message := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        await (sink.send_str(message.data) if isinstance(message.data, str) else sink.send_bytes(message.data))
    if message.type is aiohttp.WSMsgType.CLOSE:
        await sink.close(code=message.data or aiohttp.WSCloseCode.OK, message=(message.extra or "").encode())
    else:
        await sink.close(code=aiohttp.WSCloseCode.GOING_AWAY)
