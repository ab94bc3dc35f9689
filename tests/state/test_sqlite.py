"""The default store: it outlives a crash, and whatever is wrong with its file stops the write."""

import asyncio
import contextlib
import resource
import sqlite3
import subprocess

import pytest

from proxy.state.stores import sqlite
from proxy.state.stores.base import StoreUnavailable
from proxy.state.stores.sqlite import SqliteStore
from tests.rig import ROOT
from tests.rig.servers import Proxy, answering


@pytest.fixture
def policy(provider):
    return {"tools": {"charge": {"url": f"{provider.url}/backend"}}}


async def charge(http, proxy, key):
    async with http.post(f"{proxy.url}/tools/charge", headers={"Idempotency-Key": key}) as reply:
        return reply.status, await reply.text()


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


async def test_a_write_is_not_run_again_after_kill_9_and_its_file_is_private(provider, http, policy, tmp_path):
    for answer in (b"first", b"second"):
        provider.backend = answering(200, answer)
        async with Proxy(f"{provider.url}/v1", policy, state=str(tmp_path)) as proxy:
            assert await charge(http, proxy, "k") == (200, "first")
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


async def test_no_file_is_made_for_a_policy_that_locks_nothing(provider, tmp_path):
    async with Proxy(f"{provider.url}/v1", {"tools": {"a": {"effect": "read"}}}, state=str(tmp_path)):
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 3"), "a newer toolmend"),
        (lambda path: run_sql(path, "PRAGMA application_id = 7"), "another program"),
    ],
)
async def test_a_file_that_cannot_be_used_is_named_and_left_as_it_is(tmp_path, spoil, cause):
    await (store := SqliteStore(path := tmp_path / "state.db", lambda *_: None)).open()
    await store.close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreUnavailable, match=cause):
        await SqliteStore(path, lambda *_: None).lock("k", None, b"1", 60)
    assert path.read_bytes() == before


async def test_the_proxy_does_not_start_without_a_place_for_the_file(provider, policy):
    proxy = Proxy(f"{provider.url}/v1", policy | {"store": "sqlite:/dev/null/state.db"})
    ended = subprocess.run(proxy.command, capture_output=True, text=True, cwd=ROOT, timeout=60)
    assert ended.returncode == 1 and "sqlite:PATH" in ended.stderr and "Traceback" not in ended.stderr


async def test_a_locked_file_refuses_until_it_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 0.05)
    heard = []
    await (store := SqliteStore(tmp_path / "state.db", lambda up, _: heard.append(up))).open()
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            await store.lock("k", None, b"1", 60)
    assert await store.lock("k", None, b"1", 60) and heard == [False, True]
    await store.close()


async def test_with_no_room_on_the_disk_nothing_is_sent(provider, http, policy):
    runs = []

    async def backend(request):
        runs.append(request)
        return await answering(200, b"paid")(request)

    provider.backend = backend
    async with Proxy(f"{provider.url}/v1", policy) as proxy:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        status, text = await charge(http, proxy, "k")
    assert (status, runs) == (503, []) and "state.db can't be used" in text


async def test_expired_records_are_swept(tmp_path):
    now = [0]
    store = SqliteStore(tmp_path / "state.db", lambda *_: None, lambda: now[0])
    await store.lock("brief", None, b"1", 10)
    await store.lock("lasting", None, b"1", 100)
    now[0] = 11
    await store.sweep()
    await store.close()
    assert run_sql(tmp_path / "state.db", "SELECT key FROM records") == [("lasting",)]


@pytest.mark.parametrize("pattern", ["state.db", "state.db*"])
async def test_no_lock_is_lost_when_the_file_is_deleted_under_running_proxies(tmp_path, pattern):
    path = tmp_path / "state.db"
    one, other, restarted = (SqliteStore(path, lambda *_: None) for _ in range(3))
    assert await one.lock("first", None, b"1", 60) and await other.lock("second", None, b"2", 60)
    for file in tmp_path.glob(pattern):
        file.unlink()
    assert await one.lock("third", None, b"3", 60) and not await other.lock("third", None, b"4", 60)
    for store in (one, other):
        await store.close()
    assert await restarted.get(["first", "second", "third"]) == [b"1", b"2", b"3"]
    await restarted.close()


async def test_a_writer_waits_for_its_turn_and_a_reader_does_not(tmp_path):
    store = SqliteStore(tmp_path / "state.db", lambda *_: None)
    await store.open()
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db-turn", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert await store.get(["k"]) == [None]
        writing = asyncio.create_task(store.lock("k", None, b"1", 60))
        assert not (await asyncio.wait([writing], timeout=0.2))[0]
    assert await writing
    await store.close()
