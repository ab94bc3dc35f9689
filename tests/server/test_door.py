"""The token, and foreign web pages."""

import base64
import os

import pytest
from aiohttp import web

from tests.rig.servers import Proxy, answering, until

TOKEN = {"x-toolmend-token": "sesame"}
PATHS = ["/v1/chat/completions", "/v1/files", "/tools/pay", "/mcp/shop"]


@pytest.fixture(scope="module")
async def locked(_provider):
    policy = {"tools": {"pay": {"url": f"{_provider.url}/pay"}}, "mcp": {"shop": {"url": f"{_provider.url}/mcp"}}}
    env = os.environ | {"TOOLMEND_TOKEN": "sesame\n"}
    async with Proxy(f"{_provider.url}/v1", policy, "--allow-hosts=Mine.example", env=env) as proxy:
        yield proxy


async def status(http, url, headers, method="GET"):
    async with http.request(method, url, headers=headers, json={"messages": []} if method == "POST" else None) as reply:
        return reply.status


@pytest.mark.parametrize("path", PATHS)
async def test_the_data_port_needs_the_token_and_never_passes_it_on(locked, provider, http, path):
    provider.play(answering(200, {}))
    for wrong in ({}, {"x-toolmend-token": "sésame"}, {"x-toolmend": "off"}, {"Authorization": "Bearer sesame"}):
        assert await status(http, locked.url + path, wrong, "POST") == 401
    assert not provider.requests
    assert await status(http, locked.url + path, TOKEN, "POST") == 200
    assert "sesame" not in str(provider.requests[0].headers) + locked.log.read_text()


async def test_a_websocket_does_not_pass_the_token_on(locked, provider, http):
    async def accept(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.receive()
        return socket

    provider.play(accept)
    async with http.ws_connect(f"{locked.url}/v1/realtime", headers=TOKEN):
        assert "x-toolmend-token" not in provider.requests[0].headers


async def test_the_ops_port_also_takes_a_bearer_token_or_a_password(locked, http):
    basic = "Basic " + base64.b64encode(b"anyone:sesame").decode()
    for path in ("/", "/status", "/metrics"):
        for right in (TOKEN, {"Authorization": "Bearer sesame"}, {"Authorization": basic}):
            assert await status(http, locked.ops + path, right) == 200
        for wrong in ("", "Bearer guess", "Basic é", "Basic abc"):
            async with http.get(locked.ops + path, headers={"Authorization": wrong}) as reply:
                assert reply.status == 401 and reply.headers["WWW-Authenticate"].startswith("Basic")
    assert [await status(http, locked.ops + path, {"Host": "a.example"}) for path in ("/healthz", "/readyz")] == [
        200
    ] * 2


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost.other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example:8080"}, 421),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Origin": "vscode-webview://abc"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "cors"}, 200),
        ({"Host": "localhost.localdomain"}, 200),
        ({"Host": "host.docker.internal:8080"}, 200),
        ({"Host": "mine.example", "Origin": "https://mine.example"}, 200),
    ],
)
async def test_on_loopback_only_foreign_pages_are_refused(locked, provider, http, headers, expected):
    provider.play(answering(200, {}))
    for url in (f"{locked.url}/v1/models", f"{locked.ops}/status"):
        assert await status(http, url, headers | TOKEN) == expected


async def test_a_foreign_pages_image_runs_no_tool(locked, http):
    assert await status(http, f"{locked.url}/tools/pay", {"Sec-Fetch-Site": "cross-site"} | TOKEN) == 403


@pytest.mark.parametrize(
    ("host", "token", "warns"), [("0.0.0.0", "", True), ("0.0.0.0", "x", False), ("localhost", "", False)]
)
async def test_it_warns_of_an_open_data_port_beyond_loopback(provider, host, token, warns):
    async with Proxy(f"{provider.url}/v1", {}, "--host", host, env=os.environ | {"TOOLMEND_TOKEN": token}) as proxy:
        await until(lambda: "OPENAI_BASE_URL" in proxy.log.read_text())
        proxy.process.terminate()
        await until(lambda: proxy.process.poll() == 0)
        assert ("TOOLMEND_TOKEN is not set" in proxy.log.read_text()) == warns
