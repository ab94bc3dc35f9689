"""Silent clients, too many clients, and connections at SIGTERM."""

import asyncio
import contextlib
import json
import resource
import sys

import pytest

from proxy.core.policy.settings import Policy
from tests.rig.servers import Proxy, answering, until


def limited(flags):
    return "sh", "-c", f'ulimit {flags} && exec "$@"', "sh", sys.executable, "-m", "proxy"


@contextlib.asynccontextmanager
async def sockets(port, count):
    opened = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
    try:
        yield opened
    finally:
        for _, writer in opened:
            writer.close()


async def get(http, url):
    async with http.get(url, headers={"Connection": "close"}) as reply:
        return reply.status, await reply.text()


async def test_the_soft_limit_is_raised_and_a_client_with_no_headers_is_closed(provider):
    policy = {"limits": {"client_timeout": "300ms"}}
    async with Proxy(f"{provider.url}/v1", policy, command=limited("-Sn 128")) as proxy:
        assert resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)[0] > 128
        async with sockets(proxy.port, 2) as data, sockets(proxy.ops_port, 1) as ops:
            data[0][1].write(b"POST /v1/chat")
            assert [await asyncio.wait_for(reader.read(), 10) for reader, _ in data + ops] == [b""] * 3


async def test_silent_sockets_past_the_hard_limit_keep_nobody_out(provider, http):
    provider.play(answering(200, {}))
    async with (
        Proxy(f"{provider.url}/v1", command=limited("-n 256")) as proxy,
        sockets(proxy.port, 400) as silent,
        sockets(proxy.ops_port, 300),
    ):
        assert [(await get(http, url))[0] for url in (f"{proxy.url}/v1/models", f"{proxy.ops}/healthz")] == [200, 200]
        assert any([(await reader.read()).startswith(b"HTTP/1.1 503") for reader, _ in silent[:5]])


async def test_a_request_past_the_cap_gets_503_until_there_is_room(provider, http):
    release = asyncio.Event()

    async def held(request):
        await release.wait()
        return await answering(200, {})(request)

    provider.play(held)
    async with Proxy(f"{provider.url}/v1", {"limits": {"max_connections": 2}}) as proxy:
        url = f"{proxy.url}/v1/models"
        first = asyncio.gather(get(http, url), get(http, url))
        await until(lambda: len(provider.requests) == 2)
        status, body = await get(http, url)
        assert (status, json.loads(body)["error"]["code"]) == (503, "too_many_connections")
        assert (await get(http, f"{proxy.ops}/healthz"))[0] == 200
        release.set()
        assert [*await first, await get(http, url)] == [(200, "{}")] * 3


async def test_running_out_of_files_does_not_make_the_policy_invalid(provider):
    async with Proxy(f"{provider.url}/v1", timers={"proxy.server.serve.TICK": 0.02}) as proxy:
        await asyncio.sleep(0.2)
        soft, hard = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, hard))
        proxy.config.write_text("mode: shadow")
        await asyncio.sleep(0.4)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (soft, hard))
        await until(lambda: "reloaded" in proxy.log.read_text())
        assert "old policy" not in proxy.log.read_text()


@pytest.mark.parametrize("stream", [False, True])
async def test_an_upload_that_sigterm_interrupts_is_answered_with_connection_close(provider, stream):
    body = json.dumps({"messages": [], "stream": stream}).encode()
    head = (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    )
    async with Proxy(f"{provider.url}/v1") as proxy, sockets(proxy.port, 2) as ((idle, _), (reader, writer)):
        writer.write(head % len(body) + body[:5])
        await reader.readuntil(b"\r\n\r\n")
        proxy.process.terminate()
        assert await asyncio.wait_for(idle.read(), 10) == b""
        writer.write(body[5:])
        answer = await asyncio.wait_for(reader.read(), 10)
        assert answer.startswith(b"HTTP/1.1 200") and b"Connection: close\r\n" in answer
        await until(lambda: proxy.process.poll() == 0)


def test_the_default_drain_outlasts_a_write():
    assert Policy().limits.drain > Policy().defaults.timeout
