"""A replica takes over, and the proxy follows it."""

import contextlib
from pathlib import Path

import pytest
import redis as client

from proxy.state.stores.redis import RedisStore
from tests.rig.failover import Clustered, Switched, Watched
from tests.rig.servers import Proxy, Redis, answering, free_port, until
from tests.rig.talk import Talk, on_offer


@pytest.mark.parametrize("servers", [Switched, Watched, Clustered])
async def test_writes_resume_after_a_failover_and_earlier_keys_stay_done(provider, http, servers):
    async with servers() as redis:
        policy = {"store": redis.url, "tools": {"charge": {"url": f"{provider.url}/backend"}}}
        async with Proxy(f"{provider.url}/v1", policy) as proxy:

            async def charge(prefix):
                """Enough keys to reach each node of a Cluster."""
                answers = set()
                for number in range(20):
                    headers = {"Idempotency-Key": f"{prefix}{number}"}
                    async with http.post(f"{proxy.url}/tools/charge", headers=headers) as reply:
                        answers.add(await reply.read() if reply.status == 200 else reply.status)
                return answers

            async def resumed():
                return await charge("new") == {b"after"}

            async def began():
                """A replica that has only just joined may not yet confirm locks."""
                return await charge("old") == {b"before"}

            provider.backend, talk = answering(200, b"before"), Talk(proxy.url)
            assert await until(began) and await on_offer(provider, talk)
            assert "not answering" not in proxy.log.read_text()
            provider.backend = answering(200, b"after")
            await redis.fail_over()
            assert await on_offer(provider, talk)
            await until(resumed, 40)
            assert await charge("old") == {b"before"}
            log = await until(lambda: "Redis is back" in (text := proxy.log.read_text()) and text)
            assert "secret" not in log and "Traceback" not in log


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_sentinel_and_cluster_work_over_tls(kind):
    async with contextlib.AsyncExitStack() as stack:
        clustered = "--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1"
        options = (*clustered, "--cluster-port", str(free_port())) if kind == "cluster" else ()
        server = Redis(*options, tls=True)
        query = server.url.partition("?")[2]
        server.listening += ["--tls-ca-cert-file", query.partition("=")[2]]
        await stack.enter_async_context(server)
        if kind == "cluster":
            with client.Redis.from_url(server.url.replace("/1?", "?"), protocol=2) as raw:
                raw.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
                await until(lambda: b"cluster_state:ok" in raw.execute_command("CLUSTER", "INFO"))
            url = f"rediss+cluster://:secret@127.0.0.1:{server.port}?{query}"
        else:
            sentinel = Redis()
            config = Path(sentinel.folder.name, "sentinel.conf")
            config.write_text(f"sentinel monitor main 127.0.0.1 {server.port} 1\nsentinel auth-pass main secret\n")
            sentinel.options = config, "--sentinel", "--tls-replication", "yes"
            sentinel.listening = [str(sentinel.port) if one == str(server.port) else one for one in server.listening]
            await stack.enter_async_context(sentinel)
            url = f"rediss+sentinel://:secret@127.0.0.1:{sentinel.port}/main?{query}&sentinel_password=secret"
        store = RedisStore(url, lambda *_: None)
        stack.push_async_callback(store.close)
        assert await store.swap("a", None, b"1", 60) and await store.get(["a", "b"]) == [b"1", None]
