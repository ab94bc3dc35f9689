import asyncio
import json
import uuid

import pytest
from aiohttp import web
from yarl import URL

from tests.rig import wire
from tests.rig.servers import free_port, until
from tests.rig.talk import Talk, on_offer

CLOSED = f"http://127.0.0.1:{free_port()}"


class Service:
    """Answers with these statuses in turn. "drop" closes the connection, and an Event is waited for."""

    def __init__(self, provider, *script, body=b"", headers=None):
        self.script, self.body, self.headers, self.seen = list(script), body, headers, []
        provider.backend = self.handle

    async def handle(self, request):
        self.seen.append(request)
        step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if step == "drop":
            request.transport.abort()
        if isinstance(step, asyncio.Event):
            await step.wait()
        status = step if isinstance(step, int) else 200
        return web.Response(status=status, body=self.body or b"run %d" % len(self.seen), headers=self.headers)


@pytest.fixture
async def send(running, provider, http):
    spare = {"fallback": {"body": "spare"}}
    tools = {
        "read*": {"effect": "read"},
        "write*": {"idempotency_arg": "request_id"},
        "slow": {"timeout": "200ms"},
        "spare_read": {"effect": "read"} | spare,
        "spare_write": spare,
        "hung": {"effect": "read", "timeout": "300ms"} | spare,
        "unreachable": {"url": CLOSED},
        "narrow": {"effect": "read", "max_concurrent": 2, "max_queue": 1},
        "metered": {"effect": "read", "rate": "2/h"},
    }
    tools = {name: {"url": f"{provider.url}/backend/svc"} | own for name, own in tools.items()}
    proxy = await running(
        {"defaults": {"retry": {"wait": "1ms"}}, "limits": {"max_stored_response": 1000}, "tools": tools}
    )

    async def send(path, key=None, body=b"{}", method="POST", **headers):
        headers |= {"Idempotency-Key": key} if key else {}
        url = URL(f"{proxy.url}/tools/{path}", encoded=True)
        async with http.request(method, url, data=body, headers=headers, allow_redirects=False) as reply:
            got = await reply.read()
            return reply.status, json.loads(got)["error"]["code"] if got.startswith(b'{"error') else got

    send.proxy = proxy
    return send


@pytest.fixture
def key():
    return uuid.uuid4().hex


async def test_a_read_is_retried_under_one_key(send, provider):
    service = Service(provider, 503, "drop", 200)
    assert await send("read/7?a=%2F", method="GET") == (200, b"run 3")
    assert len({(one.raw_path, one.headers["Idempotency-Key"]) for one in service.seen}) == 1
    assert service.seen[0].raw_path == "/backend/svc/7?a=%2F"


@pytest.mark.parametrize(
    ("status", "headers"), [(400, None), (302, {"Location": "/backend/x"}), (429, {"Retry-After": "3600"})]
)
async def test_what_a_retry_cannot_help_is_passed_on(send, provider, status, headers):
    Service(provider, status, 200, headers=headers)
    assert await send("read_once") == (status, b"run 1")


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_a_write_whose_connection_drops_is_never_sent_again(send, provider, key, method):
    service = Service(provider, "drop", 200)
    got = [await send(f"write_{method}", key, method=method) for _ in range(2)]
    assert got == [(502, "tool_connection_lost"), (409, "outcome_unknown")] and len(service.seen) == 1


async def test_a_write_that_times_out_is_never_sent_again(send, provider, key):
    Service(provider, asyncio.Event())
    assert [await send("slow", key) for _ in range(2)] == [(504, "tool_timeout"), (409, "outcome_unknown")]


async def test_repeats_share_one_run_and_strangers_get_nothing(send, provider, key):
    service = Service(provider, 500)
    assert set(await asyncio.gather(*(send("write_many", key) for _ in range(20)))) == {(500, b"run 1")}
    assert await send("write_many", key, b'{"other": 1}') == (422, "other_payload")
    assert await send("write_many", key, Authorization="other") == (409, "other_caller")
    assert len(service.seen) == 1


async def test_the_argument_is_the_key_however_the_json_is_spaced(send, provider, key):
    Service(provider, 200)
    bodies = [json.dumps({"a": 1, "request_id": key}), json.dumps({"request_id": key, "a": 1.0, "b": None}, indent=2)]
    assert [await send("write", body=body.encode()) for body in bodies] == [(200, b"run 1")] * 2


@pytest.mark.parametrize(
    "form",
    [
        '{"a": NaN, "request_id": "%s"}',
        '{"in": {"request_id": "%s"}}',
        "a=1&request_id=%s",
        '--b\r\nX: name="request_id"\r\n\r\n%s\r\n--b--',
    ],
)
async def test_the_argument_is_found_however_it_is_forwarded(send, provider, key, form):
    Service(provider, 200)
    assert [await send("write", body=(form % key).encode()) for _ in range(2)] == [(200, b"run 1")] * 2


async def test_a_key_is_freed_when_nothing_can_have_happened(send, provider, key):
    Service(provider, 401, 200)
    assert [await send("write", key) for _ in range(3)] == [(401, b"run 1"), (200, b"run 2"), (200, b"run 2")]
    assert [await send("unreachable", key) for _ in range(2)] == [(502, "tool_unreachable")] * 2


async def test_a_write_is_finished_and_recorded_after_its_caller_hangs_up(send, provider, key):
    service = Service(provider, release := asyncio.Event())
    caller = asyncio.create_task(send("write", key))
    await until(lambda: service.seen)
    caller.cancel()
    await asyncio.sleep(0.1)
    release.set()
    assert await send("write", key) == (200, b"run 1") and len(service.seen) == 1


async def test_a_response_too_large_to_store_causes_no_second_run(send, provider, key):
    service = Service(provider, 200, body=b"x" * 2000)
    assert [await send("write", key) for _ in range(2)] == [(200, service.body), (409, "response_not_stored")]


async def test_an_open_breaker_fails_fast_and_masks(send, provider):
    service = Service(provider, 503)
    assert [await send("read_dead") for _ in range(6)][-1] == (503, "breaker_open") and len(service.seen) == 15
    talk = Talk(send.proxy.url, tools=[wire.tool("read_dead"), wire.tool("read")])
    assert await on_offer(provider, talk) == ["read"]


async def test_the_breaker_opens_though_every_caller_leaves_before_the_timeout(send, provider, http):
    service = Service(provider, asyncio.Event())
    calls = [asyncio.create_task(send("hung")) for _ in range(5)]
    await until(lambda: len(service.seen) >= 5)
    for call in calls:
        call.cancel()
    talk = Talk(send.proxy.url, tools=[wire.tool("hung"), wire.tool("read")])

    async def masked():
        return await on_offer(provider, talk) == ["read"]

    await until(masked)
    assert await send("hung") == (200, b"spare") and len(service.seen) < 15


async def test_a_fallback_never_hides_a_write_that_may_have_run(send, provider):
    Service(provider, 503)
    assert [await send("spare_read"), await send("spare_write")] == [(200, b"spare"), (503, b"run 4")]


async def test_the_bulkhead_queues_and_then_refuses(send, provider):
    service = Service(provider, release := asyncio.Event())
    calls = [asyncio.create_task(send("narrow")) for _ in range(4)]
    assert await next(asyncio.as_completed(calls)) == (503, "queue_full")
    await until(lambda: len(service.seen) == 2)
    release.set()
    assert sorted(status for status, _ in await asyncio.gather(*calls)) == [200, 200, 200, 503]


async def test_the_rate_limit(send, provider):
    Service(provider, 200)
    assert [(await send("metered"))[0] for _ in range(3)] == [200, 200, 429]


async def test_it_reaches_only_the_tools_url(send, provider):
    service = Service(provider, 200)
    for path in ("read/../x", "read/a/%2e%2e/%2E%2E", "read/..%2fx", "read/%252e%252e/x", "read/..;/x", "read/..%5cx"):
        assert await send(path) == (400, "bad_path")
    assert await send("nonesuch") == (404, "unknown_tool") and not service.seen


async def test_in_shadow_mode_the_models_own_value_is_no_key(running, provider, http):
    service = Service(provider, 200)
    tool = {"url": f"{provider.url}/backend", "idempotency_arg": "request_id"}
    proxy = await running({"mode": "shadow", "tools": {"pay": tool}})
    for headers in ({}, {}, {"Idempotency-Key": "own"}, {"Idempotency-Key": "own"}):
        async with http.post(f"{proxy.url}/tools/pay", json={"request_id": "1"}, headers=headers) as reply:
            assert reply.status == 200
    assert len(service.seen) == 3
