"""Invisible when nothing is wrong, and a clear answer when something is."""

import asyncio
import gzip
import json
import os
import socket
import ssl

import aiohttp
import pytest
from aiohttp import web
from openai import AsyncAzureOpenAI
from yarl import URL

from tests.rig import wire
from tests.rig.raw import raw_server
from tests.rig.servers import Proxy, answering, free_port, self_signed, streaming, until
from tests.rig.talk import GOOD, PARIS, SLOPPY, TOOLS, Talk

CHAT = "/v1/chat/completions"
ASK = {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"type": "function", "function": TOOLS[0]}]}
HELLO = wire.chat_events(wire.chat_steps({"content": "Hello there"}, "stop"))
TIGHT = {"upstream": {"timeout": "1s"}, "limits": {"max_body": "100KB", "client_timeout": "1s", "max_stream": "3s"}}


async def code_of(reply):
    return reply.status, (await reply.json())["error"]["code"]


async def forever(*_):
    await asyncio.Event().wait()


async def test_other_routes_pass_with_their_path_headers_and_bytes(running, provider, http):
    provider.play(answering(307, b"\xff\x00", **{"Location": "/v1/x", "Set-Cookie": "a=b"}))
    url = URL(f"{(await running()).url}/v1/files/a%2Fb?x=1%202", encoded=True)
    for _ in range(2):
        async with http.put(
            url, data=b"\xfe", headers={"X-Own": "1"}, skip_auto_headers=["User-Agent"], allow_redirects=False
        ) as reply:
            assert (reply.status, await reply.read(), reply.headers["Set-Cookie"]) == (307, b"\xff\x00", "a=b")
    seen = provider.requests[1]
    assert (seen.raw_path, seen.headers["X-Own"], provider.raw) == ("/v1/files/a%2Fb?x=1%202", "1", [b"\xfe"] * 2)
    assert "Cookie" not in seen.headers and "User-Agent" not in seen.headers and seen.host == provider.url[7:]


@pytest.mark.parametrize(
    "body", [b"{oops", b"[]", b'{"messages": 3}', b'{"messages": [], "tools": 3}', b"[" * 10**5, b"\xff"], ids=range(6)
)
async def test_an_unreadable_body_is_relayed_once_and_counted(running, provider, http, body):
    provider.play(answering(400, b"theirs"))
    proxy = await running()
    async with http.post(proxy.url + CHAT, data=body) as reply, http.get(f"{proxy.ops}/metrics") as metrics:
        assert (await reply.read(), provider.raw) == (b"theirs", [body])
        assert 'toolmend_uninspected_total{rule="unreadable_body"' in await metrics.text()


async def test_a_schema_that_cannot_be_used_blocks_nothing_and_is_counted(running, provider):
    provider.play(GOOD)
    proxy = await running()
    talk = Talk(proxy.url, tools=[{"name": "get_weather", "parameters": {"type": "dict"}}])
    assert (await talk.ask()).calls == [("get_weather", PARIS)]
    await until(lambda: "rule=unusable_schema" in proxy.log.read_text())


async def test_the_bypass_and_actions_headers(running, provider, http):
    provider.play(SLOPPY)
    url = (await running()).url + CHAT
    async with http.post(url, json=ASK, headers={"x-toolmend": "off"}) as off, http.post(url, json=ASK) as on:
        assert await off.read() == provider.sent[0] and "x-toolmend" not in provider.requests[0].headers
        assert on.headers["x-toolmend-actions"] == "repair:syntax, repair:types"


async def test_azures_paths_are_inspected(running, provider):
    provider.play(SLOPPY)
    client = AsyncAzureOpenAI(azure_endpoint=(await running()).url, api_key="k", api_version="2025-01-01")
    assert (await Talk("", client=client).ask()).calls == [("get_weather", PARIS)]
    assert provider.requests[0].raw_path == "/openai/deployments/m/chat/completions?api-version=2025-01-01"
    assert provider.requests[0].headers["api-key"] == "k"


async def test_compressed_bodies_are_inspected(running, provider, http):
    zipped = gzip.compress(json.dumps(wire.chat_whole(wire.chat_message(SLOPPY, 1), "tool_calls")).encode())
    provider.play(answering(200, zipped, **{"Content-Encoding": "gzip"}))
    body = gzip.compress(json.dumps(ASK).encode())
    async with http.post((await running()).url + CHAT, data=body, headers={"Content-Encoding": "gzip"}) as reply:
        assert (
            json.loads((await reply.json())["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]) == PARIS
        )


async def test_text_is_live_and_hanging_up_cancels_the_upstream(running, provider, http):
    cancelled = asyncio.Event()

    async def wait(*_):
        try:
            await forever()
        finally:
            cancelled.set()

    provider.play(streaming(HELLO[:2], then=wait))
    async with asyncio.timeout(10):
        async with http.post((await running()).url + CHAT, json=ASK | {"stream": True}) as reply:
            assert b"Hello" in await reply.content.readuntil(b"Hello")
            reply.close()
        await cancelled.wait()


async def test_a_held_call_is_covered_by_keep_alives(running, provider, http):
    events = wire.chat_events(wire.chat_steps(wire.chat_message(GOOD, 1), "tool_calls"))
    provider.play(streaming(events, pause=0.2))
    async with http.post((await running(TIGHT)).url + CHAT, json=ASK | {"stream": True}) as reply:
        got = await reply.read()
    empty = [event + b"\n\n" for event in got.split(b"\n\n") if b'"delta":{"content":""}' in event]
    assert empty and got.replace(empty[0], b"") == b"".join(events)


async def test_a_text_stream_that_dies_is_not_made_to_look_complete(running, provider, http):
    async def die(request, _):
        request.transport.close()

    provider.play(streaming(HELLO[:2], pause=0.05, then=die))
    async with http.post((await running()).url + CHAT, json=ASK | {"stream": True}) as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()


async def test_a_websocket_passes_through(running, provider, http):
    async def echo(request):
        far = web.WebSocketResponse(protocols=["realtime"])
        await far.prepare(request)
        await far.send_str(await far.receive_str() + request.headers["Authorization"])
        await far.close(code=4001)
        return far

    provider.play(echo)
    url = f"{(await running()).url}/v1/responses"
    async with http.ws_connect(url, headers={"Authorization": "key"}, protocols=["realtime"]) as near:
        await near.send_str("hi ")
        assert (await near.receive_str(), (await near.receive()).data, near.protocol) == ("hi key", 4001, "realtime")


async def test_an_unreachable_upstream_is_502(http):
    async with Proxy(f"http://127.0.0.1:{free_port()}/v1") as proxy, http.post(proxy.url + CHAT, json=ASK) as reply:
        assert await code_of(reply) == (502, "upstream_unreachable")


@pytest.mark.parametrize("before", ["headers", "body"])
async def test_a_silent_upstream_is_504(running, provider, http, before):
    async def headers_only(request):
        stream = web.StreamResponse(headers={"Content-Type": "application/json"})
        await stream.prepare(request)
        await forever()

    provider.play(forever if before == "headers" else headers_only)
    async with http.post((await running(TIGHT)).url + CHAT, json=ASK) as reply:
        assert await code_of(reply) == (504, "upstream_timeout")


@pytest.mark.parametrize("how", ["plain", "chunked", "gzip"])
async def test_a_body_over_the_limit_is_413(running, provider, http, how):
    async def chunks():
        yield b" " * 200_000

    data = {"plain": b" " * 200_000, "chunked": chunks(), "gzip": gzip.compress(b" " * 50_000_000)}[how]
    headers = {"Content-Encoding": "gzip"} if how == "gzip" else {}
    async with http.post((await running(TIGHT)).url + CHAT, data=data, headers=headers) as reply:
        assert await code_of(reply) == (413, "body_too_large") and not provider.raw


async def test_a_stream_that_never_ends_is_stopped_by_size_and_by_time(running, provider, http):
    url = (await running(TIGHT)).url + CHAT
    provider.play(streaming(HELLO[1:2] * 10**5), streaming(HELLO[1:2] * 10**5, pause=0.1))
    async with http.post(url, json=ASK | {"stream": True}) as reply:
        assert b"reply_too_large" in await reply.read()
    async with http.post(url, json=ASK | {"stream": True}) as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()


async def test_a_client_that_stops_reading_or_sending_is_cut_off(running, provider):
    ended, port = asyncio.Event(), (await running({"limits": {"client_timeout": "1s"}})).port

    async def flood(request):
        try:
            await streaming([b"x" * 10**6] * 10**4)(request)
        finally:
            ended.set()

    provider.play(flood)
    with socket.create_connection(("127.0.0.1", port)) as deaf:
        deaf.sendall(b"GET /v1/files/x HTTP/1.1\r\nHost: x\r\n\r\n")
        await asyncio.wait_for(ended.wait(), 15)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"POST /v1/x HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
    assert b"408" in await reader.readline()
    writer.close()


async def test_an_egress_proxy_is_used(provider, http):
    provider.play(answering(200, b"via"))
    target, env = (
        f"http://127.0.0.1:{free_port()}/v1",
        {"http_proxy": provider.url.replace("//", "//u:p@"), "no_proxy": ""},
    )
    async with Proxy(target, env=os.environ | env) as proxy, http.get(f"{proxy.url}/v1/models") as reply:
        assert await reply.read() == b"via"
    assert (str(provider.requests[0].url), provider.requests[0].headers["Proxy-Authorization"]) == (
        f"{target}/models",
        "Basic dTpw",
    )


async def test_a_private_ca_is_trusted_only_when_named(http, tmp_path):
    certificate, key = self_signed(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    runner = web.ServerRunner(web.Server(answering(200, b"secure")))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port(), ssl_context=context).start()
    statuses = []
    for env in ({}, {"SSL_CERT_FILE": str(certificate)}):
        async with (
            Proxy(f"https://127.0.0.1:{port}/v1", env=os.environ | env) as proxy,
            http.get(f"{proxy.url}/v1/x") as reply,
        ):
            statuses.append(reply.status)
    await runner.cleanup()
    assert statuses == [502, 200]


async def test_a_header_byte_that_is_not_utf8_arrives_as_its_latin1_character():
    sent, arrives = b"X-A: caf\xe9\r\nX-B: \xe6\x9d\xb1\r\n", "X-A: café\r\nX-B: 東\r\n".encode()
    async with raw_server(b"HTTP/1.1 200 OK\r\n" + sent + b"Content-Length: 0\r\n\r\n") as far, Proxy(far.url) as proxy:
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(b"GET /v1/models HTTP/1.1\r\nHost: a\r\n" + sent + b"\r\n")
        answer = await reader.readuntil(b"\r\n\r\n")
        writer.close()
    assert arrives in far.requests[0] and arrives in answer
