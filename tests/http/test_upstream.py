"""Connections that the provider has closed."""

import asyncio

import pytest
from multidict import CIMultiDict

from proxy.core.errors import ProxyError
from proxy.core.policy.settings import UpstreamSettings
from proxy.http.client import AUTOMATIC_HEADERS
from proxy.http.upstream import UpstreamClient
from tests.rig.raw import DROP, RESET, raw_server
from tests.rig.servers import Proxy, until

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(params=[(), AUTOMATIC_HEADERS])
async def ask(request):
    client, headers = UpstreamClient(lambda *_: None), CIMultiDict(dict.fromkeys(request.param, "x"))

    async def ask(server, method="POST", path="/v1/chat/completions"):
        try:
            with await client.send(UpstreamSettings(base_url=server.url), method, path, headers, b"{}") as answer:
                return answer.status
        except ProxyError as error:
            return error.status

    yield ask
    await client.close()


@pytest.mark.parametrize("end", [DROP, RESET])
@pytest.mark.parametrize(("method", "path"), [("POST", "/v1/chat/completions?x=1"), ("GET", "/v1/models")])
async def test_a_model_request_is_sent_again_if_a_reused_connection_dies(ask, end, method, path):
    async with raw_server(WHOLE, end, WHOLE) as server:
        assert [await ask(server), await ask(server, method, path), len(server.requests)] == [200, 200, 3]


async def test_it_is_sent_again_only_once_and_not_after_a_new_connection(ask):
    async with raw_server(WHOLE, DROP) as server:
        assert [await ask(server), await ask(server), len(server.requests)] == [200, 502, 3]
        assert [await ask(server), len(server.requests)] == [502, 4]


async def test_it_is_not_sent_again_once_an_answer_has_begun(ask):
    async with raw_server(WHOLE, WHOLE[:25]) as server, asyncio.TaskGroup() as group:
        await ask(server)
        second = group.create_task(ask(server))
        await until(lambda: len(server.requests) == 2)
        server.connections[0].close()
        assert [await asyncio.wait_for(second, 5), len(server.requests)] == [502, 2]


@pytest.mark.parametrize(
    "write",
    [("POST", "/v1/batches"), ("POST", "/v1/responses"), ("POST", "/v1/threads/1/messages"), ("DELETE", "/v1/files/1")],
)
async def test_a_write_takes_a_new_connection_and_is_sent_once(ask, write):
    async with raw_server(WHOLE, DROP, WHOLE) as server:
        assert [await ask(server), await ask(server, *write)] == [200, 502]
        assert len(server.requests) == len(server.connections) == 2


@pytest.mark.parametrize(
    ("fields", "sends"),
    [({}, 2), ({"conversation": "c"}, 1), ({"background": True}, 1), ({"tools": [{"type": "mcp"}]}, 1)],
)
async def test_a_model_request_on_which_the_provider_acts_is_a_write(http, fields, sends):
    async with raw_server(WHOLE, DROP, WHOLE) as server, Proxy(server.url) as proxy:
        for body in ({}, fields):
            (await http.post(f"{proxy.url}/v1/responses", json={"input": "Hi"} | body)).release()
        assert len(server.requests) == 1 + sends
