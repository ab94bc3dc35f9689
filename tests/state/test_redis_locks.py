"""A lock on Redis counts only if neither eviction nor a failover can free it, and a refusal says what it is."""

import asyncio
import contextlib
import signal

import pytest

from proxy.state.stores import redis_locks
from proxy.state.stores.base import StoreUnavailable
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
        with pytest.raises(StoreUnavailable, match="no replica") as refused:
            await store.lock("{b}unconfirmed", None, b"1", 60)
        assert refused.value.unsure and "no replica" in heard[-1][1]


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
    async with Redis("--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru") as redis:
        command(redis, "ACL", "SETUSER", "app", "on", ">word", "~toolmend:*", *allowed)
        async with store_on(redis.url.replace("//", "//app:word@")) as (store, heard):
            assert await store.lock(name := "toolmend:v1:write:k", None, b"1", 0.001)
            await asyncio.sleep(0.01)
            await store.sweep()
            assert await store.get([name]) == [None] and not heard
