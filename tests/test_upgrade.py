"""The last release beside this tree, on one Redis, as in a rolling upgrade. RELEASED is the path of its command."""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from proxy.core.policy.settings import Policy
from tests.rig import ROOT, missing, wire
from tests.rig.servers import Proxy, Redis, answering, until
from tests.rig.talk import (
    CUT_OFF,
    DONE,
    DOWN,
    FINE,
    GOOD,
    PARIS,
    SLOPPY,
    TOOLS,
    Talk,
    offered,
    on_offer,
    results_in,
    use,
)

CURRENT = (sys.executable, "-m", "proxy")
# With a PYTHONPATH, the released command could import this tree.
ISOLATED = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
PAY, PAYING_TOOLS = wire.call("pay", {"cents": 5}), [wire.tool("pay", cents="integer", request_id="string"), *TOOLS]
# Run by the release's own Python: a policy with every key, and its schema, which has the choices of each key.
DESCRIBE_POLICY = """
import json
from proxy.core.settings import Policy
rules = {"patterns": {}, "fallback": {}}
policy = Policy.model_validate({"defaults": rules, "tools": {"one": rules}})
print(json.dumps([policy.model_dump(mode="json"), Policy.model_json_schema()]))
"""


@pytest.fixture(scope="module")
def released():
    return os.environ.get("RELEASED") or missing("The released toolmend, whose path goes in RELEASED,")


@pytest.fixture(scope="module")
async def replicas(released, _provider):
    tools = {
        "search": {"effect": "read", "retry": {"wait": "1ms"}},
        "pay": {"idempotency_arg": "request_id"},
        "charge": {"url": f"{_provider.url}/backend"},
    }
    policy = {"defaults": {"breaker": {"open_for": "1h"}}, "limits": {"result_wait": "1s"}, "tools": tools}
    upstream = f"{_provider.url}/v1"
    async with (
        Redis() as redis,
        Proxy(upstream, policy, "--store", redis.url, env=ISOLATED, command=[released]) as old,
        Proxy(upstream, policy, "--store", redis.url) as new,
    ):
        yield old, new


@pytest.fixture(params=["old to new", "new to old"])
def pair(request, replicas):
    """The replica that writes a record, and the one that must open it."""
    return replicas if request.param == "old to new" else replicas[::-1]


async def charge(http, proxy, key, body=b"{}", **headers):
    async with http.post(f"{proxy.url}/tools/charge", data=body, headers={"Idempotency-Key": key} | headers) as reply:
        got = await reply.read()
        return reply.status, json.loads(got)["error"]["code"] if reply.status >= 400 else (
            got,
            reply.headers["Receipt"],
        )


def moved(talk, proxy):
    """The same conversation, going on through another replica."""
    other = Talk(proxy.url, talk.api, key=talk.key, tools=talk.tools)
    other.history, other.last = talk.history, talk.last
    return other


async def follow(talk, proxy, result):
    """The next turn of a conversation that the provider stores."""
    talk = moved(talk, proxy)
    talk.history = []
    await talk.answer(result, previous_response_id=talk.last.id)
    return talk


async def test_a_write_that_is_done_is_answered_from_its_record(pair, provider, http):
    (writer, reader), key = pair, uuid.uuid4().hex
    provider.backend = answering(201, b"first\nrun\xff", Receipt="7")
    assert await charge(http, writer, key) == (201, (b"first\nrun\xff", "7"))
    provider.backend = answering(200, b"second run", Receipt="8")
    assert await charge(http, reader, key) == (201, (b"first\nrun\xff", "7"))
    assert await charge(http, reader, key, b'{"cents": 6}') == (422, "other_payload")
    assert await charge(http, reader, key, Authorization="Bearer other") == (409, "other_caller")


async def test_a_write_whose_outcome_is_unknown_is_not_sent_again(pair, provider, http):
    (writer, reader), key, runs = pair, uuid.uuid4().hex, []

    async def drop(request):
        runs.append(request)
        request.transport.abort()
        return web.Response()

    provider.backend = drop
    assert await charge(http, writer, key) == (502, "tool_connection_lost")
    assert await charge(http, reader, key) == (409, "outcome_unknown") and len(runs) == 1


async def test_a_write_in_flight_is_waited_for(pair, provider, http):
    (writer, reader), key, runs = pair, uuid.uuid4().hex, []

    async def slow(request):
        runs.append(request)
        await asyncio.sleep(0.3)
        return web.Response(body=b"ran", headers={"Receipt": str(len(runs))})

    provider.backend = slow
    first = asyncio.create_task(charge(http, writer, key))
    await until(lambda: runs)
    assert await charge(http, reader, key) == await first == (200, (b"ran", "1"))


async def test_a_breaker_counts_each_failure_once_and_opens_for_both(replicas, provider):
    """The release stores only a name, which stands for a tool with any parameters."""
    writer, reader = replicas
    one = Talk(writer.url)
    other = Talk(reader.url, key=one.key)
    for _ in range(14):
        other.history = (await use(provider, one, "book", DOWN)).history[:-1]
        await other.ask()
    assert "book" in await on_offer(provider, other)
    await use(provider, other, "book", DOWN)
    assert await on_offer(provider, one) == await on_offer(provider, other) == ["get_weather", "search"]
    other.tools = [wire.tool("book", isbn="string"), wire.tool("search")]
    assert await on_offer(provider, other) == ["search"]


async def test_the_release_keeps_a_breaker_that_has_parameters_in_its_name(replicas, provider):
    old, new = replicas
    one = Talk(new.url)
    for _ in range(15):
        await use(provider, one, "book", DOWN)
    await use(provider, Talk(old.url, key=one.key), "search", DOWN)
    assert await on_offer(provider, one) == ["get_weather", "search"]


async def test_a_stored_conversation_keeps_its_hidden_turns(pair, provider):
    writer, reader = pair
    talk = Talk(writer.url, "responses")
    provider.play(wire.call("book", {"q": "x"}), CUT_OFF, GOOD, DONE)
    await talk.ask()
    talk = await follow(await follow(talk, writer, "Booked."), reader, FINE)
    assert talk.last.text == "Done." and provider.refused == []
    assert [text for _, text in results_in(provider.bodies[-1])] == ["Booked.", FINE]


async def test_a_stored_conversation_keeps_its_open_key(pair, provider):
    writer, reader = pair
    talk = Talk(writer.url, "responses", tools=PAYING_TOOLS)
    provider.play(PAY, GOOD, PAY)
    first = await talk.ask()
    talk = await follow(await follow(talk, writer, DOWN), reader, FINE)
    assert uuid.UUID(first.calls[0][1]["request_id"]) and talk.last.calls == first.calls


async def test_a_stored_conversation_keeps_its_count_of_failures(pair, provider):
    writer, reader = pair
    talk = Talk(writer.url, "responses")
    provider.play(wire.call("search", {"q": "x"}))
    await talk.ask()
    for _ in range(5):
        talk = await follow(talk, writer, DOWN)
    assert "search" in offered(provider.bodies[-1])
    provider.play(DONE)
    await follow(talk, reader, DOWN)
    assert offered(provider.bodies[-1]) == ["get_weather", "book"]


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_released_replay_is_continued_and_folded(replicas, provider, api):
    old, new = replicas
    talk = Talk(old.url, api)
    provider.play(wire.call("search", {"q": "x"}), DONE)
    first = await talk.ask()
    assert (await talk.answer(DOWN)).ids[0].startswith("tmr1_02_")
    talk = moved(talk, new)
    assert (await talk.answer(DOWN)).calls == first.calls and len(provider.raw) == 1
    assert (await talk.answer(FINE)).text == "Done."
    assert results_in(provider.bodies[-1]) == [(first.ids[0], FINE)]


def output(*command, env=None):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def choices(schema, definitions, path=()):
    """Each key of a policy's schema that takes one of a few words, with each of those words."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from ((path, word) for word in schema.get("enum", ()))
    for key, inner in schema.get("properties", {}).items():
        yield from choices(inner, definitions, (*path, key))


def test_every_released_policy_key_and_choice_is_accepted(released, tmp_path):
    policy, schema = json.loads(output(Path(released).with_name("python"), "-I", "-c", DESCRIBE_POLICY))
    (file := tmp_path / "policies.yaml").write_text(json.dumps(policy))
    assert "valid" in output(*CURRENT, "check", file)
    current = Policy.model_json_schema()
    before, now = (set(choices(one, one["$defs"])) for one in (schema, current))
    assert (("repair", "on_exhausted"), "pass") in before and before - now == set()


def test_every_released_command_flag_and_variable_is_there(released):
    def options(*command, env=None):
        return set(re.findall(r"(?m)^  --[\w-]+|\$TOOLMEND_\w+", output(*command, "--help", env=env)))

    commands = re.findall(r"(?m)^ {4}(\w+)", output(released, "--help", env=ISOLATED))
    assert commands == ["serve", "check", "explain", "demo"]
    before = set()
    for command in ([], *([name] for name in commands)):
        before |= (own := options(released, *command, env=ISOLATED))
        assert own - options(*CURRENT, *command) == set(), command
    assert {"  --ops-port", "$TOOLMEND_OPS_PORT"} <= before


async def metrics_after_every_action(proxy, provider, http):
    """Each metric's type, and the label names of its series. Labels show only once something was counted."""

    async def scrape():
        async with http.get(f"{proxy.ops}/metrics") as reply:
            families = text_string_to_metric_families(await reply.text())
        return {one.name: (one.type, {(row.name, *sorted(row.labels)) for row in one.samples}) for one in families}

    async def a_call_went_unanswered():
        await on_offer(provider, talk)
        return (await scrape())["toolmend_calls_unanswered"][1]

    talk = Talk(proxy.url, tools=PAYING_TOOLS)
    in_text = wire.Say(f"<tool_call>{json.dumps({'name': 'get_weather', 'arguments': PARIS})}</tool_call>")
    for answer in (SLOPPY, in_text, CUT_OFF, PAY):
        provider.play(answer)
        await talk.another().ask()
    await use(provider, talk, "search", DOWN)
    for _ in range(15):
        await use(provider, talk, "book", DOWN + " again" * 200)
    orphaned = talk.another()
    orphaned.history.append({"role": "tool", "tool_call_id": "lost", "content": FINE})
    await orphaned.ask()
    provider.play(answering(400, {}))
    async with http.post(f"{proxy.url}/v1/chat/completions", data=b"not JSON") as reply:
        assert reply.status == 400
    provider.backend, key = answering(200, b"ran", Receipt="1"), uuid.uuid4().hex
    for body in (b"{}", b"{}", b"[]"):
        await charge(http, proxy, key, body)
    await until(a_call_went_unanswered)
    return await scrape()


async def test_every_released_metric_keeps_its_name_type_and_labels(replicas, provider, http):
    before, now = [await metrics_after_every_action(proxy, provider, http) for proxy in replicas]
    assert [name for name, (_, series) in before.items() if not series] == []
    assert {name: now.get(name) for name in before} == before
