"""The client against a server that speaks raw bytes."""

import asyncio
import contextlib
import os

import pytest
from multidict import CIMultiDict
from yarl import URL

from proxy.http.client import ConnectionLost, HttpClient, NotConnected, NotHttp, egress_proxy
from tests.rig.raw import DROP, RESET, raw_server
from tests.rig.servers import free_port, until

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: Text/Plain; charset=utf-8\r\nContent-Length: 2\r\n\r\nhi"


@pytest.fixture
async def ask():
    client = HttpClient()

    async def ask(url, method="GET", headers=(), body=b""):
        return await client.request(method, URL(url, encoded=True), CIMultiDict(headers), body)

    yield ask
    await client.close()


def with_header(line):
    return WHOLE.replace(b"OK", b"OK\r\n" + line)


@pytest.mark.parametrize("interim", [b"", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\n\r\n" * 2])
async def test_the_final_answer_is_read_and_its_connection_used_again(ask, interim):
    async with raw_server(interim + WHOLE) as server:
        for _ in range(3):
            with await ask(server.url) as answer:
                assert (answer.status, answer.content_type, await answer.content.read()) == (200, "text/plain", b"hi")
        assert len(server.connections) == 1


@pytest.mark.parametrize("answer", [WHOLE[:-1], with_header(b"Connection: close")])
async def test_a_connection_that_is_unfinished_or_closing_is_not_used_again(ask, answer):
    async with raw_server(answer) as server:
        for _ in range(2):
            with await ask(server.url) as incoming:
                assert await incoming.content.read(1) == b"h"
        assert len(server.connections) == 2


async def test_an_answer_that_is_not_http_is_a_client_error(ask):
    async with raw_server(b"-ERR unknown command\r\n\r\n") as server:
        with pytest.raises(NotHttp):
            await ask(server.url)


@pytest.mark.parametrize(
    ("method", "body", "length"),
    [
        ("GET", b"", ""),
        ("DELETE", b"", ""),
        ("POST", b"", "Content-Length: 0\r\n"),
        ("PUT", b"x", "Content-Length: 1\r\n"),
    ],
)
async def test_a_request_gains_only_its_host_and_length(ask, method, body, length):
    path = "/a/../b//%2f%7E?q=%41+b"
    async with raw_server(WHOLE) as server:
        await ask(server.url + path, method, [("X-Own", "1"), ("x-own", "2")], body)
    head = f"{method} {path} HTTP/1.1\r\nHost: {server.url[7:]}\r\n{length}X-Own: 1\r\nx-own: 2\r\n\r\n"
    assert server.requests == [head.encode() + body]


async def test_a_password_in_the_url_replaces_the_callers(ask):
    async with raw_server(WHOLE) as server:
        await ask(server.url.replace("//", "//u:p@"), headers={"Authorization": "Bearer own"})
    assert b"Authorization: Basic dTpw" in server.requests[0] and b"own" not in server.requests[0]


async def test_no_redirect_is_followed_and_no_cookie_kept(ask):
    async with raw_server(with_header(b"Location: /x\r\nSet-Cookie: a=b").replace(b"200", b"307")) as server:
        url = server.url.replace("127.0.0.1", "localhost")  # a jar ignores cookies from an address anyway
        assert [(await ask(url)).status for _ in range(2)] == [307, 307]
    assert server.requests == [server.requests[0]] * 2


async def test_a_header_may_be_long(ask):
    async with raw_server(with_header(b"X-Long: " + b"x" * 65_000)) as server:
        assert len((await ask(server.url)).headers["X-Long"]) == 65_000


async def test_connections_are_not_limited(ask):
    async with raw_server(b"") as server:
        waiting = asyncio.gather(*(ask(server.url) for _ in range(120)))
        await until(lambda: len(server.requests) == 120)
        waiting.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await waiting


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
@pytest.mark.parametrize("end", [DROP, RESET])
@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_request_whose_connection_ends_is_not_sent_again(ask, method, end, earlier):
    async with raw_server(*[WHOLE] * earlier, end, WHOLE) as server:
        for _ in range(earlier):
            await (await ask(server.url)).content.read()
        with pytest.raises(ConnectionLost):
            await ask(server.url, method)
        assert (len(server.requests), len(server.connections)) == (earlier + 1, 1)


async def test_a_closed_port_is_told_apart(ask):
    with pytest.raises(NotConnected):
        await ask(f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(("named", "used"), [("http://egress:1", URL("http://egress:1")), ("socks5://egress:1", None)])
def test_all_proxy_serves_where_no_other_is_named(monkeypatch, named, used):
    for name in [one for one in os.environ if one.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", named)
    assert egress_proxy(URL(f"https://{named[:4]}.test")) == used
