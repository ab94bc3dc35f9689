"""Replicas on one Redis."""

import asyncio
import signal

import redis as client

from tests.rig import wire
from tests.rig.servers import Proxy, Redis, answering, until
from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, Talk, on_offer, use


def policy(provider, redis):
    tools = {"charge": {"url": f"{provider.url}/backend"}}
    return {"store": redis.url, "defaults": {"breaker": {"open_for": "1h"}}, "tools": tools}


async def test_replicas_share_breakers_marks_and_links_under_keys_that_expire(provider, redis):
    shared = policy(provider, redis)
    async with Proxy(f"{provider.url}/v1", shared) as one, Proxy(f"{provider.url}/v1", shared) as two:
        first, second = Talk(one.url, "responses", key="sk-secret"), Talk(two.url, "responses", key="sk-secret")
        for _ in range(15):
            assert "book" in await on_offer(provider, second)
            second.history = (await use(provider, first, "book", DOWN)).history[:-1]
            await second.ask()
        assert "book" not in await on_offer(provider, second)
        provider.play(CUT_OFF, GOOD, DONE)
        second.last, second.history = await first.ask(), []
        assert (await second.answer(FINE, previous_response_id=second.last.id)).text == "Done."
    with client.Redis.from_url(redis.url) as raw:
        keys = raw.keys()
        assert all(name.startswith(b"toolmend:v1:") and raw.ttl(name) > 0 for name in keys)
        assert not any(b"sk-secret" in name + raw.get(name) for name in keys)


async def test_healthy_traffic_waits_for_one_round_trip(provider, redis):
    """A relay in front of Redis passes reads and swallows writes, so any wait for a write would time out."""
    passed = []

    async def relay(reader, writer):
        far_reader, far = await asyncio.open_connection("127.0.0.1", redis.port)

        async def back():
            while data := await far_reader.read(65536):
                passed.append(data)
                writer.write(data)

        task = asyncio.create_task(back())
        while data := await reader.read(65536):
            if b"EVAL" not in data:
                passed.append(data)
                far.write(data)
        task.cancel()
        far.close()
        writer.close()

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    shared = policy(provider, redis) | {"store": f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
    async with Proxy(f"{provider.url}/v1", shared) as proxy:
        # Making an SDK client stalls this loop, and so the relay: let the proxy's greeting be answered first.
        await until(lambda: any(b":probe" in data for data in passed[:-1]))
        await use(provider, Talk(proxy.url, tools=[wire.tool(f"t{n}") for n in range(50)]), "t1", FINE)
        assert sum(b":breakers:" in data for data in passed) == 2
        assert "not answering" not in proxy.log.read_text()
    server.close()


async def test_it_starts_without_redis_and_rides_out_a_freeze(provider, http):
    redis, provider.backend = Redis(), answering(200, b"ran")
    async with Proxy(f"{provider.url}/v1", policy(provider, redis)) as proxy:

        async def charge(key):
            async with http.post(f"{proxy.url}/tools/charge", headers={"Idempotency-Key": key}) as reply:
                return reply.status

        async def works(key):
            return await charge(key) == 200

        talk = Talk(proxy.url)
        assert await charge("a") == 503 and await on_offer(provider, talk)
        async with redis:
            await until(lambda: works("a"))
            for _ in range(10):
                await use(provider, talk, "book", DOWN)
            redis.process.send_signal(signal.SIGSTOP)
            assert await charge("b") == 503
            for _ in range(5):
                await use(provider, talk, "book", DOWN)
            assert "book" not in await on_offer(provider, talk)
            async with http.get(f"{proxy.ops}/metrics") as metrics, http.get(f"{proxy.ops}/readyz") as ready:
                assert "toolmend_store_up 0" in await metrics.text() and ready.status == 200
            redis.process.send_signal(signal.SIGCONT)
            await until(lambda: works("b"))
        assert proxy.log.read_text().count("Model traffic goes on with local state") == 2


async def test_stopping_frees_the_key_of_a_write_that_was_still_queued(provider, redis, http):
    seen = []

    async def stuck(request):
        seen.append(request)
        await asyncio.Event().wait()

    async def charge(proxy, key):
        async with http.post(f"{proxy.url}/tools/charge", headers={"Idempotency-Key": key}) as reply:
            return reply.status

    shared, provider.backend = policy(provider, redis) | {"limits": {"drain": "100ms"}}, stuck
    shared["tools"]["charge"]["max_concurrent"] = 1
    async with Proxy(f"{provider.url}/v1", shared) as old, Proxy(f"{provider.url}/v1", shared) as new:
        calls = asyncio.gather(charge(old, "a"), charge(old, "b"), return_exceptions=True)
        with client.Redis.from_url(redis.url) as raw:
            await until(lambda: seen and len(raw.keys("*:write:*")) == 2)
        old.process.terminate()
        await calls
        await asyncio.to_thread(old.process.wait)
        provider.backend = answering(200, b"ran")
        assert {key: await charge(new, key) for key in "ab"} == {"a": 200, "b": 200} | {
            seen[0].headers["Idempotency-Key"]: 409
        }
