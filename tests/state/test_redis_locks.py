"""A lock on Redis counts only if neither eviction nor a failover can free it, and a refusal says what it is."""

import asyncio
import contextlib
import signal
import time

import pytest

from proxy.state.stores import redis_ledger, redis_locks
from proxy.state.stores.base import LedgerRow, StoreUnavailable
from proxy.state.stores.redis import RedisStore
from tests.rig.failover import Clustered, Switched, Watched, command
from tests.rig.servers import Redis, until


@contextlib.asynccontextmanager
async def store_on(url):
    heard = []
    store = RedisStore(url, lambda *change: heard.append(change))
    try:
        yield store, heard
    finally:
        await store.close()


@pytest.mark.parametrize("servers", [Switched, Watched, Clustered])
async def test_a_lock_that_no_replica_confirms_is_refused(servers, monkeypatch):
    monkeypatch.setattr(redis_locks, "REPLICA_WAIT", 0.3)
    async with servers() as redis, store_on(redis.url) as (store, heard):
        password = "secret" if servers is Watched else None
        await until(
            lambda: command(redis.primary, "INFO", password=password).get("slave0", {}).get("state") == "online"
        )
        # In the Cluster, "{b}" leads to the one node that has a replica.
        await until(lambda: taken(store, "{b}confirmed"))
        redis.replica.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreUnavailable, match="did not confirm") as refused:
            await store.lock("{b}unconfirmed", None, b"1", 60)
        assert refused.value.unsure and "did not confirm" in heard[-1][1]


async def taken(store, name):
    with contextlib.suppress(StoreUnavailable):
        return await store.lock(name, (await store.get([name]))[0], b"1", 60)


async def test_a_primary_that_has_just_lost_its_replica_takes_no_lock():
    async with Switched() as redis, store_on(redis.url) as (store, _):
        await until(lambda: command(redis.primary, "INFO").get("slave0", {}).get("state") == "online")
        await until(lambda: taken(store, "first"))
        redis.replica.process.kill()
        await until(lambda: not command(redis.primary, "INFO")["connected_slaves"])
        with pytest.raises(StoreUnavailable, match="lost its replica"):
            await store.lock("second", None, b"1", 60)


async def test_under_a_volatile_policy_a_lock_is_never_evicted_and_is_swept_when_due():
    async with (
        Redis("--maxmemory", "3mb", "--maxmemory-policy", "volatile-lru") as redis,
        store_on(redis.url) as (store, _),
    ):
        assert await store.lock("lasting", None, b"1", 60) and await store.lock("brief", None, b"1", 0.01)
        assert await store.swap("lasting", b"1", b"2", 60)
        for number in range(100):
            await store.put(f"filler{number}", b"x" * 50_000, 60)
        await asyncio.sleep(0.01)
        await store.sweep()
        assert command(redis, "INFO")["evicted_keys"] and await store.get(["lasting", "brief"]) == [b"2", None]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (("CONFIG", "SET", "maxmemory", "50mb", "maxmemory-policy", "allkeys-lru"), "maxmemory-policy"),
        (("ACL", "SETUSER", "default", "-eval"), "ACL"),
        (("ACL", "SETUSER", "default", "-info"), "ACL"),
        (("CONFIG", "SET", "maxmemory", "1"), "full"),
    ],
)
async def test_a_refusal_is_reported_as_what_it_is(redis, setting, cause):
    command(redis, *setting)
    async with store_on(redis.url) as (store, heard):
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match=cause):
                await store.lock("k", None, b"1", 60)
        assert await store.get(["k"]) == [None]
    [(up, said)] = heard
    assert not up and cause in said and "not answering" not in said


async def test_the_documented_commands_are_enough():
    allowed = "+get", "+set", "+del", "+eval", "+pttl", "+info", "+wait", "+zadd", "+zscore", "+zrem", "+zrangebyscore"
    allowed += "+hset", "+hget", "+hdel", "+zcount", "+zrevrange"
    async with Redis("--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru") as redis:
        command(redis, "ACL", "SETUSER", "app", "on", ">word", "~toolmend:*", *allowed)
        async with store_on(redis.url.replace("//", "//app:word@")) as (store, heard):
            assert await store.lock(name := "toolmend:v1:write:k", None, b"1", 0.001)
            await asyncio.sleep(0.01)
            await store.sweep()
            assert await store.get([name]) == [None] and not heard
            await store.put_row(LedgerRow("id", "unknown", time.time(), b"row"))
            assert await store.list_rows("unknown", 0, 1) == (1, [await store.get_row("id")])


async def test_every_connected_replica_must_confirm_a_lock(monkeypatch):
    monkeypatch.setattr(redis_locks, "REPLICA_WAIT", 0.3)
    async with Switched() as redis, store_on(redis.url) as (store, _):
        following = "--replicaof", "127.0.0.1", str(redis.primary.port), "--replica-priority", "0"
        await redis.enter_async_context(Redis(*following))
        await until(lambda: str(command(redis.primary, "INFO", "replication")).count("'online'") == 2)
        await until(lambda: taken(store, "confirmed"))
        redis.replica.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreUnavailable, match="did not confirm"):
            await store.lock("unconfirmed", None, b"1", 60)


async def test_the_eviction_policy_counts_where_maxmemory_is_hidden(redis):
    async def hide(reader, writer):
        async def pipe(source, sink):
            with contextlib.closing(sink):
                while data := await source.read(65536):
                    sink.write(data.replace(b"\nmaxmemory:", b"\nundefined:"))

        far_reader, far = await asyncio.open_connection("127.0.0.1", redis.port)
        await asyncio.gather(pipe(reader, far), pipe(far_reader, writer))

    command(redis, "CONFIG", "SET", "maxmemory", "50mb", "maxmemory-policy", "allkeys-lru")
    with contextlib.closing(managed := await asyncio.start_server(hide, "127.0.0.1", 0)):
        async with store_on(f"redis://127.0.0.1:{managed.sockets[0].getsockname()[1]}") as (store, _):
            with pytest.raises(StoreUnavailable, match="maxmemory-policy"):
                await store.lock("k", None, b"1", 60)


@pytest.mark.parametrize("servers", [Redis, Clustered])
async def test_the_ledger_is_listed_in_pages_and_swept(servers, monkeypatch):
    monkeypatch.setattr(redis_ledger, "PAGE", 2)
    async with servers() as redis, store_on(redis.url) as (store, _):
        now = time.time()
        for number, until_ in enumerate([1, now - 1, *(now + 60 + later for later in range(5))]):
            await store.put_row(LedgerRow(f"id{number}", "unseen", until_, row(number)))
        await store.put_row(LedgerRow("id4", "unknown", now + 60, row(4)))
        await store.sweep()
        for after, most, count, numbers in ((now, 3, 4, [6, 5, 3]), (0, 99, 5, [6, 5, 3, 2, 1])):
            found, pages = await store.list_rows("unseen", after, most)
            assert (found, b"\n".join(pages).splitlines()) == (count, list(map(row, numbers)))
        assert [await store.get_row(one) for one in ("id0", "id4")] == [None, row(4)]


def row(number):
    return b'{"id":"id%d"}' % number
