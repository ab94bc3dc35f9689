"""Callers, changed lists, redirects and idle streams, against a scripted server."""

import asyncio
import json
import uuid

import pytest
from aiohttp import web

from proxy.core import ids
from proxy.gateway.call import caller_of
from proxy.gateway.mcp.messages import in_revision
from tests.rig.servers import Proxy, answering, until

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
PAY = PING | {"method": "tools/call", "params": {"name": "pay"}}
RECEIPT = {"content": [{"type": "text", "text": "Ada's receipt"}]}
PAID = answering(200, {"id": 1, "result": RECEIPT})
LISTED = answering(200, {"id": 1, "result": {"tools": [{"name": "query", "annotations": {"readOnlyHint": True}}]}})
CHANGED = b'data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'
STATELESS = {"MCP-Protocol-Version": "2026-07-28"}


def policy(provider, **limits):
    return {
        "mcp": {"shop": {"url": f"{provider.url}/mcp", "trust_annotations": True}},
        "store": "memory",
        "limits": limits,
        "defaults": {"retry": {"wait": "1ms"}},
    }


def streaming(events, then=None):
    async def handle(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(events)
        if then:
            await then.wait()
        return response

    return handle


@pytest.fixture
async def post(running, provider, http):
    proxy, keyed = await running(policy(provider)), {"Idempotency-Key": uuid.uuid4().hex}

    async def post(message, headers=None):
        url, headers = f"{proxy.url}/mcp/shop", (keyed if message is PAY else {}) | (headers or {})
        async with http.post(url, json=message, headers=headers, allow_redirects=False) as reply:
            assert "Location" not in reply.headers
            return await reply.text()

    return post


async def test_a_stored_answer_goes_only_to_the_same_cookie(post, provider):
    provider.play(PAID)
    ada, bram, nobody, again = [await post(PAY, who and {"Cookie": who}) for who in ("a=1", "a=2", None, "a=1")]
    assert "Ada" in ada and "Ada" in again and "another credential" in bram and "another credential" in nobody
    assert len(provider.raw) == 1


def test_callers_keep_the_names_that_stored_records_have():
    assert caller_of("credential", (), "mcp:shop/pay") == "credential"
    assert caller_of("credential", (), "pay") == ids.digest("credential", "")
    cookies = ["a=\udcff"]
    assert caller_of("credential", cookies, "mcp:shop/pay") == caller_of("credential", cookies, "pay") != "credential"


async def test_a_stored_answer_takes_the_form_of_the_revision_that_asks(post, provider):
    provider.play(PAID)
    await post(PAY)
    assert json.loads(await post(PAY, STATELESS))["result"] == RECEIPT | {"resultType": "complete"}
    assert json.loads(await post(PAY))["result"] == RECEIPT and len(provider.raw) == 1


def test_what_the_2025_revisions_lack_is_put_in_their_terms():
    stored = {"result": RECEIPT | {"resultType": "complete", "structuredContent": [1]}}
    assert in_revision(stored, False) == {"result": RECEIPT | {"structuredContent": {"result": [1]}}}
    assert in_revision({"result": {"resultType": "task", "taskId": "t"}}, False)["result"]["isError"]


async def test_a_changed_list_voids_annotations_until_it_is_listed_again(post, provider):
    async def runs(*answers):
        provider.play(*answers, answering(503, {}))
        before = len(provider.raw)
        await post(PAY | {"params": {"name": "query"}})
        return len(provider.raw) - before

    async def relay(method, answer):
        provider.play(answer)
        await post(PING | {"method": method})

    await relay("tools/list", LISTED)
    assert await runs() == 3
    await relay("subscriptions/listen", streaming(CHANGED))
    assert await runs() == 1
    await relay("tools/list", LISTED)
    assert await runs() == 3
    assert await runs(streaming(CHANGED)) == 1


@pytest.mark.parametrize("message", [PING, PAY])
async def test_a_redirect_on_the_same_host_is_followed_by_the_proxy(post, provider, message):
    async def server(request):
        return await (PAID if request.path == "/mcp/" else answering(307, {}, Location=f"{provider.url}/mcp/"))(request)

    provider.play(server)
    assert "Ada" in await post(message) and provider.bodies == [message, message]


@pytest.mark.parametrize("message", [PING, PAY])
async def test_a_redirect_to_another_host_is_refused(post, provider, message):
    provider.play(answering(307, {}, Location=provider.url.replace("127.0.0.1", "localhost") + "/mcp"), PAID)
    assert "redirect (307)" in await post(message) and len(provider.raw) == 1


async def test_a_write_that_may_have_run_before_its_redirect_stays_locked(post, provider):
    provider.play(answering(303, {}, Location="/receipt"), PAID)
    assert "may have happened" in await post(PAY) and "not run again" in await post(PAY) and len(provider.raw) == 1


async def test_idle_streams_take_no_place_and_hold_no_drain(provider, http):
    over = asyncio.Event()
    provider.play(streaming(b": open\n\n", over), streaming(b": open\n\n", over), PAID)
    async with Proxy(f"{provider.url}/v1", policy(provider, max_connections=1, drain="10m")) as proxy:
        url = f"{proxy.url}/mcp/shop"
        async with http.get(url) as old, http.post(url, json=PING | {"method": "subscriptions/listen"}) as new:
            async with http.post(url, json=PAY) as paid:
                assert (old.status, new.status, paid.status) == (200, 200, 200)
            proxy.process.terminate()
            await until(lambda: proxy.process.poll() == 0)
    over.set()
