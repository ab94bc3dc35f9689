"""What every store must do, and the formats that are kept in one."""

import asyncio
import re

import pytest

from proxy.core.history.review import HistorySummary, Streak
from proxy.core.policy.settings import Policy
from proxy.core.resilience.breaker import Breaker, BreakerEvent
from proxy.core.values import ToolCall
from proxy.core.writes.idempotency import IdempotencyRecord, KeyStage, StoredAnswer
from proxy.core.writes.open_keys import OpenKey
from proxy.dialects.base import ConversationRecord
from proxy.state.shared import EMPTY, SharedState
from proxy.state.stores.base import StoreUnavailable, key
from proxy.state.stores.fallback import FallbackStore
from proxy.state.stores.memory import MemoryStore
from proxy.state.stores.redis import RedisStore
from proxy.state.stores.sqlite import SqliteStore
from proxy.state.writes.idempotency_records import read_record, write_record
from tests.rig.servers import Redis, free_port, until

KEYS = [key("breakers", "a"), key("write", "a")]


@pytest.fixture(params=["memory", "redis", "rediss", "redis down, with fallback", "sqlite"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    elif request.param == "sqlite":
        yield (store := SqliteStore(tmp_path / "state.db", lambda *_: None))
        await store.close()
    elif request.param in ("redis", "rediss"):
        async with Redis(tls=request.param == "rediss") as server:
            yield (store := RedisStore(server.url, lambda *_: None))
            await store.close()
    else:
        yield FallbackStore(store := RedisStore(f"redis://127.0.0.1:{free_port()}", lambda *_: None))
        await store.close()


@pytest.mark.parametrize("name", KEYS)
async def test_swap_sets_replaces_and_deletes_only_what_it_expects(store, name):
    steps = [(b"x", b"1"), (None, b"\xff1"), (None, b"2"), (b"\xff1", b"2"), (b"\xff1", None)]
    assert [await store.swap(name, old, new, 60) for old, new in steps] == [False, True, False, True, False]
    assert await store.get([name, key("seen", "none")]) == [b"2", None]
    assert await store.swap(name, b"2", None, 60) and await store.get([name]) == [None]


@pytest.mark.parametrize("name", KEYS)
async def test_values_expire(store, name):
    async def gone():
        return await store.get([name]) == [None]

    await store.put(name, b"1", 0.05)
    assert await until(gone)


async def test_one_of_many_claims_wins(store):
    assert sum(await asyncio.gather(*(store.swap(KEYS[1], None, b"%d" % n, 60) for n in range(100)))) == 1


async def test_one_of_many_locks_is_taken(store):
    take = store.swap if isinstance(store, FallbackStore) else store.lock
    taken = await asyncio.gather(*(take(KEYS[1], None, b"%d" % n, 60) for n in range(20)))
    assert sum(taken) == 1 and await store.get([KEYS[1]]) == [b"%d" % taken.index(True)]


async def test_concurrent_updates_from_several_replicas_lose_nothing(store):
    policy = Policy.model_validate({"defaults": {"breaker": {"failures_per_sample": 1000}}})
    replicas = [SharedState(store, lambda _: None) for _ in range(4)]
    await asyncio.gather(
        *(one.record("s", {"t": BreakerEvent.FAILURE}, EMPTY, policy) for one in replicas for _ in range(25))
    )
    assert (await replicas[0].breakers_of("s")).breakers["t"].run == 100


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        (r"\?ssl_ca_certs=.*", "", "certificate verify failed"),
        (r"\.pem", ".absent", "No such file"),
        ("secret", "guess", "password"),
    ],
)
async def test_a_redis_that_cannot_be_used_is_reported_with_the_cause(right, wrong, cause):
    async with Redis(tls=True) as server:
        heard = []
        store = RedisStore(re.sub(right, wrong, server.url), lambda *change: heard.append(change))
        await store.open()
        await store.close()
    [(up, said)] = heard
    assert not up and cause in said and "secret" not in said and "guess" not in said


async def test_version_1_records_open_whole(store):
    link = b'{"turns": 2, "answered": false, "waiting": {"c": "t"}, '
    link += b'"streaks": {"t": [1, 2, 1]}, "keys": {"f": ["k", "c"]}, '
    await store.put("toolmend:v1:breakers:s", b'{"t":["x.",1,5.0,4.0,[6.0]]}', 60)
    await store.put("toolmend:v1:link:n", link + b'"parent": "resp_1", "items": ["{}"]}', 60)
    known = await SharedState(store, lambda _: None).recall("s", "n", Policy())
    assert known.in_scope.breakers == {"t": Breaker("x.", 1, 5.0, 4.0, (6.0,))}
    past = HistorySummary(2, False, {"c": ToolCall("c", "t", "")}, {"t": Streak(1, 2, 1)}, {"f": OpenKey("k", "c")})
    assert known.conversation == ConversationRecord(past, "resp_1", ("{}",))


async def test_failed_rounds_are_stored_after_the_fields_that_the_first_release_reads(store):
    await store.put(key("breakers", "s"), b'{"t":["x",0,5.0,4.0,[6.0],2]}', 60)
    state = SharedState(store, lambda _: None)
    await state.record("s", {"t": BreakerEvent.FAILURE}, await state.breakers_of("s"), Policy())
    (record,) = await store.get([key("breakers", "s")])
    assert record.startswith(b'{"t":["",0,') and record.endswith(b",4.0,[],3]}")


def test_a_version_1_write_record_opens_whole():
    written = b'{"stage":"done","payload":"p","credential":"c","holder":"h","until":1.5,"status":201,'
    written += b'"headers":[["A","b"]],"body":true}\n\xff\n'
    record = IdempotencyRecord(KeyStage.DONE, "p", "c", "h", 1.5, StoredAnswer(201, (("A", "b"),), b"\xff\n"))
    assert read_record(written) == record and write_record(record) == written


async def test_a_full_memory_store_refuses_rather_than_forget_a_write():
    now = [0]
    store = MemoryStore(lambda: now[0], write_capacity=1000)
    assert [await store.swap(key("write", name), None, b"1", 10) for name in "abc"] == [True] * 3
    with pytest.raises(StoreUnavailable, match="full"):
        await store.swap(key("write", "d"), None, b"1", 10)
    assert await store.get([key("write", "a")]) == [b"1"]
    now[0] = 11
    assert await store.swap(key("write", "d"), None, b"1", 10)
