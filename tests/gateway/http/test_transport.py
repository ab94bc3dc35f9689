"""Whether a write can have reached its service, against a server that speaks raw bytes."""

import pytest

from tests.rig.raw import DROP, RESET, raw_server
from tests.rig.servers import Proxy


async def write_twice(http, url, method="PUT"):
    policy = {"tools": {"pay": {"url": url, "timeout": "300ms", "retry": {"attempts": 2, "wait": "1ms"}}}}
    got = []
    async with Proxy(url, policy) as proxy:
        for _ in range(2):
            async with http.request(method, f"{proxy.url}/tools/pay", headers={"Idempotency-Key": "k"}) as reply:
                got.append((reply.status, (await reply.json())["error"]["code"]))
    return got


@pytest.mark.parametrize(
    ("method", "step", "first"),
    [
        ("PUT", DROP, (502, "tool_connection_lost")),
        ("DELETE", RESET, (502, "tool_connection_lost")),
        ("PUT", b"not http\r\n\r\n", (502, "tool_connection_lost")),
        ("DELETE", b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nh", (504, "tool_timeout")),
    ],
)
async def test_a_write_with_no_whole_answer_is_sent_once(http, method, step, first):
    async with raw_server(step) as server:
        assert await write_twice(http, server.url, method) == [first, (409, "outcome_unknown")]
    assert len(server.requests) == 1


async def test_a_write_that_times_out_while_connecting_is_retried_and_frees_its_key(http):
    async with raw_server(b"") as server:  # it never answers the TLS handshake
        assert await write_twice(http, server.url.replace("http", "https")) == [(504, "tool_unreachable")] * 2
    assert len(server.connections) == 4
