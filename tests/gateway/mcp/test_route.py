"""The official SDK's client and server, with the proxy between them, in both generations of the protocol."""

import asyncio
import json
import os
import uuid

import pytest
from aiohttp import web
from mcp import Client, MCPError
from mcp.types import ElicitResult

from tests.rig import wire
from tests.rig.mcp_server import McpServer
from tests.rig.servers import Proxy, answering, free_port, until
from tests.rig.talk import Talk, on_offer

SESSIONS, STATELESS = "legacy", "2026-07-28"
READ, SECRET = {"effect": "read"}, "s3cr3t-token"
TOOLS = {
    "mcp:*/lookup": READ,
    "charge": {"idempotency_arg": "key"},
    "hurried": {"timeout": "600ms"},
    "confirm": {"timeout": "600ms"},
    "mcp:*/greeting": READ | {"fallback": {"body": "Hello"}},
    "mcp:*/stock": READ | {"fallback": {"body": '{"left": 0}'}},
    "mcp:*/stock_in_words": READ | {"fallback": {"body": "Probably none"}},
}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
CHARGE = PING | {"method": "tools/call", "params": {"name": "charge", "arguments": {"key": "order-1"}}}


def policy(servers, **defaults):
    return {"mcp": servers, "defaults": {"retry": {"wait": "1ms"}} | defaults, "tools": TOOLS}


def text(result):
    return result.content[0].text


@pytest.fixture(scope="module")
async def shop():
    async with McpServer() as server:
        yield server


@pytest.fixture(scope="module")
async def proxy(_provider, shop):
    servers = {
        "shop": {"url": shop.url, "headers": {"Authorization": "Bearer ${SHOP_TOKEN}"}},
        "trusted": {"url": shop.url, "trust_annotations": True},
        "unset": {"url": shop.url, "headers": {"X-Key": "${NO_SUCH_TOKEN}"}},
        "gone": {"url": f"http://127.0.0.1:{free_port()}/mcp", "headers": {"X-Key": "${SHOP_TOKEN}"}},
    }
    written = policy(servers, breaker={"window": 100, "min_calls": 100}) | {"limits": {"max_body": "100KB"}}
    async with Proxy(f"{_provider.url}/v1", written, env=os.environ | {"SHOP_TOKEN": SECRET}) as proxy:
        yield proxy
        assert "which is a bug" not in proxy.log.read_text()


@pytest.fixture(params=[SESSIONS, STATELESS])
def mode(request):
    return request.param


@pytest.fixture
def call(proxy, mode):
    async def call(tool, server="shop", progress=None, **arguments):
        async with Client(f"{proxy.url}/mcp/{server}", mode=mode) as client:
            await client.list_tools()
            return await client.call_tool(tool, arguments, progress_callback=progress)

    return call


@pytest.fixture
def tag():
    return uuid.uuid4().hex


async def test_a_client_negotiates_and_lists_as_it_would_with_no_proxy(proxy, shop):
    async with Client(shop.url) as direct, Client(f"{proxy.url}/mcp/shop") as relayed:
        assert relayed.protocol_version == direct.protocol_version == STATELESS
        assert (await relayed.list_tools()).tools == (await direct.list_tools()).tools


async def test_a_flaky_read_is_retried_under_fresh_ids(call, shop, tag):
    result = await call("lookup", tag=tag, failures=2)
    assert not result.is_error and text(result) == "run 3" and len(set(shop.ids(tag))) == 3


async def test_a_write_that_fails_is_not_retried(call, shop, tag):
    result = await call("charge", tag=tag, failures=1)
    assert result.is_error and "503" in text(result) and len(shop.ids(tag)) == 1


async def test_a_keyed_write_runs_once_and_its_repeats_get_its_result(call, shop, tag):
    results = await asyncio.gather(*(call("charge", tag=tag, key=tag, seconds=0.1) for _ in range(3)))
    assert [text(one) for one in results] == ["run 1"] * 3
    assert (await call("charge", tag=tag, key=tag, seconds=0)).is_error and len(shop.ids(tag)) == 1


@pytest.mark.parametrize(("server", "runs"), [("trusted", 2), ("shop", 1)])
async def test_only_a_trusted_server_can_call_its_tool_a_read(call, shop, tag, server, runs):
    await call("browse", server, tag=tag, failures=1)
    assert len(shop.ids(tag)) == runs


async def test_a_timeout_cancels_the_call_and_says_that_the_write_may_have_happened(proxy, shop, mode, tag):
    async with Client(f"{proxy.url}/mcp/shop", mode=mode) as client:  # the session's end would cancel it too
        result = await client.call_tool("hurried", {"tag": tag, "seconds": 60})
        assert result.is_error and "may have happened" in text(result)
        assert await until(lambda: shop.ids(tag, "cancelled")) == shop.ids(tag)


async def test_a_client_can_cancel_a_retry_whose_id_it_never_saw(proxy, shop, mode, tag):
    async with Client(f"{proxy.url}/mcp/shop", mode=mode) as client:
        waiting = asyncio.create_task(client.call_tool("lookup", {"tag": tag, "failures": 1, "seconds": 1}))
        await until(lambda: len(shop.ids(tag)) == 2)
        waiting.cancel()
        assert await until(lambda: shop.ids(tag, "cancelled")) == shop.ids(tag)[1:]


@pytest.mark.parametrize(
    ("tool", "options", "answer"), [("hurried", {"seconds": 1.2}, "run 1"), ("lookup", {"failures": 1}, "run 2")]
)
async def test_progress_outlasts_the_timeout_and_only_rises(call, tag, tool, options, answer):
    seen = []

    async def progress(value, *_):
        seen.append(value)

    assert text(await call(tool, progress=progress, tag=tag, steps=12, **options)) == answer
    assert seen == list(range(1, 13))


async def test_the_timeout_pauses_while_a_person_answers_and_then_runs_again(proxy):
    async def person(*_):
        await asyncio.sleep(1)
        return ElicitResult(action="accept", content={"left": 4})

    async with Client(f"{proxy.url}/mcp/shop", mode=SESSIONS, elicitation_callback=person) as client:
        assert text(await client.call_tool("confirm")) == "4 confirmed"
        assert "did not answer" in text(await client.call_tool("confirm", {"seconds": 5}))


async def test_a_fallback_fits_the_output_schema_or_goes_as_an_error(call, tag):
    assert (await call("stock")).structured_content == {"left": 0}
    assert (await call("greeting", tag=tag, failures=9)).structured_content == {"result": "Hello"}
    unfit = await call("stock_in_words")
    assert unfit.is_error and text(unfit) == "Probably none"


async def test_a_header_takes_its_value_from_a_variable_and_shows_nowhere(call, proxy, http):
    assert text(await call("header", name="authorization")) == f"Bearer {SECRET}"
    async with http.post(f"{proxy.url}/mcp/gone", json=PING) as reply, http.get(f"{proxy.ops}/metrics") as metrics:
        assert reply.status == 502 and SECRET not in await reply.text() + await metrics.text() + proxy.log.read_text()


@pytest.mark.parametrize(
    ("server", "headers", "padding", "status", "cause"),
    [
        ("shop", {"Host": "rebound.example"}, 0, 421, "foreign_host"),
        ("shop", {"Origin": "http://rebound.example"}, 0, 403, "Origin"),
        ("shop", {}, 200_000, 413, "max_body"),
        ("nameless", {}, 0, 404, "unknown_server"),
        ("unset", {}, 0, 502, "NO_SUCH_TOKEN"),
    ],
)
async def test_a_refusal_names_its_cause(proxy, http, server, headers, padding, status, cause):
    async with http.post(f"{proxy.url}/mcp/{server}", json=PING | {"_": "x" * padding}, headers=headers) as reply:
        assert reply.status == status and cause in await reply.text()


async def test_a_write_never_takes_a_connection_that_has_been_idle(running, provider, http):
    proxy, peers = await running({"mcp": {"shop": {"url": f"{provider.url}/mcp"}}}), set()

    async def server(request):
        peers.add(request.get_extra_info("peername"))
        return await answering(200, {"id": 1, "result": {}})(request)

    provider.play(server)
    for _ in range(2):
        async with http.post(f"{proxy.url}/mcp/shop", json=CHARGE) as reply:
            assert await reply.json() == {"id": 1, "result": {}}
        await asyncio.sleep(0.3)
    assert len(peers) == 2


@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
async def test_the_answer_to_a_retry_keeps_the_servers_form(running, provider, http, media_type):
    """The SDK's client raises if JSON comes for a cancelled call while it closes, and bears with a stream."""
    proxy = await running(policy({"shop": {"url": f"{provider.url}/mcp"}}))
    form = "{}" if media_type == "application/json" else "event: message\ndata: {}\n\n"

    async def server(_):
        answer = json.dumps({"id": provider.bodies[-1]["id"], "result": {}})
        return web.Response(text=form.format(answer), content_type=media_type)

    provider.play(answering(503, {}), server)
    async with http.post(f"{proxy.url}/mcp/shop", json=CHARGE | {"params": {"name": "lookup"}}) as reply:
        assert (reply.content_type, await reply.text()) == (media_type, form.format('{"id":1,"result":{}}'))


async def test_a_keyed_write_is_held_back_while_the_store_is_down(provider, http, redis):
    written = policy({"shop": {"url": f"{provider.url}/mcp"}}) | {"store": redis.url}
    async with Proxy(f"{provider.url}/v1", written) as proxy:
        redis.process.kill()
        async with http.post(f"{proxy.url}/mcp/shop", json=CHARGE) as reply:
            result = (await reply.json())["result"]
    assert result["isError"] and result["content"][0]["text"].endswith("was not sent.") and not provider.raw


async def test_a_server_that_dies_in_mid_call_and_comes_back_crashes_no_client(provider, mode, tag):
    async with McpServer() as shop:
        written = policy({"shop": {"url": shop.url}}, breaker={"open_for": "200ms"})
        async with Proxy(f"{provider.url}/v1", written) as proxy:
            async with Client(url := f"{proxy.url}/mcp/shop", mode=mode) as client:
                lost = await client.call_tool("crash", {"tag": tag})
                assert lost.is_error and "may have happened" in text(lost)
                shop.kill()
                for tool, cause in (("lookup", "connect"), ("lookup", "connect"), ("charge", "breaker is open")):
                    refused = await client.call_tool(tool, {"tag": tag})
                    assert refused.is_error and cause in text(refused) and "nothing was sent" in text(refused)
                await shop.__aenter__()
                await asyncio.sleep(0.2)
                if mode == STATELESS:
                    assert text(await client.call_tool("lookup", {"tag": "back"})) == "run 1"
                else:  # the server's own 404, which tells the client to start another session
                    with pytest.raises(MCPError, match="Session"):
                        await client.call_tool("lookup", {"tag": "back"})
            async with Client(url, mode=mode) as client:
                assert text(await client.call_tool("charge", {"tag": "anew"})) == "run 1"
        assert len(shop.ids(tag)) == 1


async def test_a_dead_tool_is_masked_under_the_name_that_the_client_gave_it(running, provider, shop, tag):
    servers = {"shop": {"url": shop.url, "aliases": ["store"]}}
    proxy = await running(policy(servers, breaker={"min_calls": 2, "open_for": "1h"}))
    others = ["mcp__shop__charge", "mcp__bank__lookup"]
    talk = Talk(proxy.url, tools=[wire.tool(name) for name in ("mcp__shop__lookup", "store_lookup", "lookup", *others)])
    assert len(await on_offer(provider, talk)) == 5
    async with Client(f"{proxy.url}/mcp/shop") as client:
        for _ in range(2):
            assert (await client.call_tool("lookup", {"tag": tag, "failures": 99})).is_error
    assert await on_offer(provider, talk) == others
