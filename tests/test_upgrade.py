"""Today's code opens what the last release stored, and offers what it offered. tests/released holds both."""

import contextlib
import json
import sqlite3
import time

import pytest
import redis as client

from proxy.app.locks import release
from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy
from tests import released
from tests.released import FOLDER, PAY, PAY_WITH_KEY, PAYING_TOOLS, follow, locks, write_over_http, write_over_mcp
from tests.rig import wire
from tests.rig.servers import TOOLMEND, Provider, Proxy, Redis, answering
from tests.rig.talk import DONE, DOWN, FINE, Got, Talk, offered, on_offer, results_in, use

STORE, LOCKS, POLICY, FLAGS, METRICS = (
    json.loads((FOLDER / f"{name}.json").read_text()) for name in ("redis_v1", "locks_v1", "policy", "flags", "metrics")
)
REMOVED_KEYS = {"ignore_model_key"}  # CHANGELOG.md has the step for each


@pytest.fixture(scope="module")
async def _provider():
    """It remembers the responses that it gave the release, and its new ids differ from theirs."""
    async with Provider() as provider:
        provider.stored, provider.count = dict(STORE["provider"]), 10_000
        yield provider


@pytest.fixture(scope="module")
async def on_redis(_provider):
    async with Redis() as redis:
        with client.Redis.from_url(redis.url) as raw:
            raw.mset({name: value.encode("latin-1") for name, value in STORE["records"].items()})
        async with Proxy(f"{_provider.url}/v1", released.policy(_provider), "--store", redis.url) as proxy:
            yield proxy


@pytest.fixture(scope="module")
async def on_sqlite(_provider, tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "state.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript((FOLDER / "sqlite_v1.sql").read_text())
        db.execute("UPDATE records SET expires = ?", [time.time() + 3600])
    async with Proxy(f"{_provider.url}/v1", released.policy(_provider), "--store", f"sqlite:{path}") as proxy:
        yield proxy


@pytest.fixture(params=["redis", "sqlite"])
def proxy(request, on_redis, on_sqlite, provider):
    """Its tools would now give another answer, so a write that ran again would show."""
    provider.backend = answering(200, {"id": 1, "result": {"content": [{"text": "second run"}]}}, Receipt="8")
    return on_redis if request.param == "redis" else on_sqlite


@pytest.fixture
def resume(on_redis):
    """A conversation as the release left it."""

    def resumed(name):
        saved = STORE["talks"][name]
        talk = Talk(on_redis.url, saved["api"], key=saved["key"], tools=PAYING_TOOLS)
        talk.history, talk.last = list(saved["history"]), Got(*saved["last"])
        return talk

    return resumed


def key_of(got):
    return got.calls[0][1]["request_id"]


def test_the_saved_records_are_of_every_released_kind():
    assert {name.split(":")[2] for name in STORE["records"]} == {"breakers", "seen", "link", "keys", "write"}
    assert any("opening" in json.loads(value)["keys"] for name, value in STORE["records"].items() if ":link:" in name)


async def test_a_write_over_http_is_answered_from_its_record(proxy, http):
    assert await write_over_http(http, proxy, "done") == (201, (b"first\nrun\xff", "7"))
    assert await write_over_http(http, proxy, "done", b'{"cents": 6}') == (422, "other_payload")
    assert await write_over_http(http, proxy, "done", Authorization="Bearer other") == (409, "other_caller")


async def test_a_write_over_mcp_is_answered_from_its_record(proxy, http):
    assert await write_over_mcp(http, proxy, "done") == "Paid in Köln."
    assert "another request" in await write_over_mcp(http, proxy, "done", cents=6)
    assert "another credential" in await write_over_mcp(http, proxy, "done", Authorization="Bearer other")


async def test_a_write_whose_outcome_is_unknown_or_whose_holder_died_is_not_sent_again(proxy, http):
    for key in ("unknown", "running"):
        assert await write_over_http(http, proxy, key) == (409, "outcome_unknown")
    assert "it is not run again" in await write_over_mcp(http, proxy, "unknown")


async def test_a_breaker_keeps_its_failures_and_counts_none_of_them_twice(resume, provider):
    talk = resume("nearly open")
    talk.history.pop()
    await talk.ask()
    assert "book" in await on_offer(provider, talk)
    await use(provider, talk, "book", DOWN)
    assert "book" not in await on_offer(provider, talk)


async def test_an_open_breaker_stands_for_a_tool_with_any_parameters(resume, provider):
    talk = resume("open")
    assert await on_offer(provider, talk) == ["pay", "get_weather", "search"]
    talk.tools = [wire.tool("book", isbn="string"), wire.tool("search")]
    assert await on_offer(provider, talk) == ["search"]


async def test_an_open_breaker_of_the_gateway_stays_open(on_redis, provider, http):
    provider.backend = answering(200, b"ran", Receipt="1")
    assert await write_over_http(http, on_redis, "new", tool="refund") == (503, "breaker_open")


async def test_a_stored_conversation_keeps_its_hidden_turns(resume, provider):
    assert (await follow(resume("hidden turns"), FINE)).text == "Done." and provider.refused == []
    assert [text for _, text in results_in(provider.bodies[-1])] == ["Booked.", FINE]


async def test_a_stored_conversation_keeps_its_open_key(resume, provider):
    provider.play(PAY)
    assert key_of(await follow(resume("open key"), FINE)) == STORE["uuids"]["open key"]


async def test_a_stored_conversation_keeps_the_opening_that_its_uuids_come_from(resume, provider):
    provider.play(PAY_WITH_KEY)
    assert key_of(await follow(resume("opening"), FINE)) == STORE["uuids"]["opening"]


async def test_a_stored_conversation_keeps_its_count_of_failures(resume, provider):
    await follow(resume("failures"), DOWN)
    assert offered(provider.bodies[-1]) == ["pay", "get_weather", "book"]


async def test_a_models_own_key_keeps_its_uuid(resume, provider):
    """With one more argument, only the record can lead to the same UUID."""
    talk = resume("own key")
    before, talk.history = key_of(talk.last), talk.history[:1]
    talk.tools = [wire.tool("pay", cents="integer", note="string", request_id="string")]
    provider.play(wire.call("pay", {"cents": 5, "note": "Rent", "request_id": "order-1"}))
    assert key_of(await talk.ask()) == before


async def test_a_copy_of_a_released_uuid_is_known(resume, provider):
    talk = resume("own key")
    provider.play(wire.call("pay", {"cents": 6, "request_id": key_of(talk.last)}))
    assert key_of(await talk.another().ask()) == key_of(talk.last)


async def test_the_id_of_an_item_that_the_release_wrote_does_not_reach_the_provider(resume, provider):
    talk = resume("lifted")
    assert talk.history[-1]["id"].startswith("fc_tm1")
    assert (await talk.answer(FINE)).text == "Done." and b"_tm1" not in provider.raw[0]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_released_replay_is_continued_and_folded(resume, provider, api):
    talk = resume(f"replay in {api}")
    first_id = results_in({"messages": talk.history})[0][0]
    assert talk.last.ids[0].startswith("tmr1_02_")
    provider.play(DONE)
    assert (await talk.answer(DOWN)).calls == [("search", {"q": "x"})] and not provider.raw
    assert (await talk.answer(FINE)).text == "Done."
    assert results_in(provider.bodies[-1]) == [(first_id, FINE)]


def test_every_released_policy_key_and_choice_is_accepted(tmp_path):
    def without_removed(section):
        return {key: value for key, value in section.items() if key not in REMOVED_KEYS}

    policy = json.loads(json.dumps(POLICY["every_key"]), object_hook=without_removed)
    (file := tmp_path / "policies.yaml").write_text(json.dumps(policy))
    assert "valid" in released.output(*TOOLMEND, "check", file)
    schema = Policy.model_json_schema()
    assert "repair.on_exhausted: pass" in POLICY["choices"]
    assert set(POLICY["choices"]) - set(released.choices(schema, schema["$defs"])) == set()


@pytest.mark.parametrize("command", FLAGS)
def test_every_released_command_flag_and_variable_is_there(command):
    assert {"--ops-port", "$TOOLMEND_OPS_PORT"} <= set(FLAGS["serve"])
    assert set(FLAGS[command]) - set(released.flags(*TOOLMEND, *command.split())) == set()


async def test_every_released_metric_keeps_its_name_type_and_labels(on_redis, provider, http):
    now = await released.metrics_after_every_action(on_redis, provider, http)
    assert all(one["series"] for one in METRICS.values())
    assert {name: now.get(name) for name in METRICS} == METRICS


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_locks_of_version_1_hold_and_their_ids_free_them_and_no_later_lock(provider, http, redis, tmp_path, kind):
    records = {name: value.encode() for name, value in LOCKS["records"].items()}
    with client.Redis.from_url(redis.url) as raw:
        raw.mset(records)
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as db:
        db.executescript((FOLDER / "sqlite_v1.sql").read_text())
        db.executemany("INSERT INTO records VALUES (?, ?, ?)", [(*one, time.time() + 3600) for one in records.items()])
    policy = locks.policy(provider) | {"store": redis.url if kind == "redis" else f"sqlite:{tmp_path}/state.db"}
    async with Proxy(f"{provider.url}/v1", policy) as proxy:
        assert await locks.writes(proxy, provider, http) == 0
        for lock_id in LOCKS["ids"]:
            await release(lock_id, True, Policy.model_validate(policy))
        assert await locks.writes(proxy, provider, http) == 18
        for lock_id in LOCKS["ids"]:
            with pytest.raises(CommandError, match="released already"):
                await release(lock_id, True, Policy.model_validate(policy))
        assert await locks.writes(proxy, provider, http) == 0
