"""What a release stored and offered, as `record.py` saved it, and the requests that it shares with test_upgrade.py."""

import json
import re
import subprocess
import uuid
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from proxy.core.shortening.pager import PAGER
from tests.rig import ROOT, wire
from tests.rig.servers import answering, until
from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, PARIS, SLOPPY, TOOLS, Talk, on_offer, use

FOLDER = Path(__file__).parent
PAY, PAY_WITH_KEY = wire.call("pay", {"cents": 5}), wire.call("pay", {"cents": 5, "request_id": "order-1"})
PAYING_TOOLS = [wire.tool("pay", cents="integer", request_id="string"), *TOOLS]
IN_TEXT = wire.Say(f"<tool_call>{json.dumps({'name': 'get_weather', 'arguments': PARIS})}</tool_call>")
CENTURY = "876000h"  # so that a breaker which was saved open is still open


def policy(provider):
    backend = {"url": f"{provider.url}/backend"}
    tools = {
        "search": {"effect": "read", "retry": {"wait": "1ms"}},
        "get_weather": {"results": {"paging": True}},
        "pay": {"idempotency_arg": "request_id"},
        "charge": backend | {"timeout": "2s"},
        "refund": backend,
    }
    defaults, limits = {"breaker": {"open_for": CENTURY}}, {"result_wait": "1s"}
    return {"defaults": defaults, "limits": limits, "tools": tools, "mcp": {"shop": backend}}


async def write_over_http(http, proxy, key, body=b"{}", tool="charge", **headers):
    """The status, and then the error's code or else the body and its receipt."""
    async with http.post(f"{proxy.url}/tools/{tool}", data=body, headers={"Idempotency-Key": key} | headers) as reply:
        got = await reply.read()
        told = json.loads(got)["error"]["code"] if reply.status >= 400 else (got, reply.headers["Receipt"])
        return reply.status, told


async def write_over_mcp(http, proxy, key, cents=5, **headers):
    params = {"name": "pay", "arguments": {"cents": cents, "request_id": key}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    async with http.post(f"{proxy.url}/mcp/shop", json=message, headers=headers) as reply:
        return (await reply.json())["result"]["content"][0]["text"]


def mcp_answer(text):
    return answering(200, {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": text}]}})


async def follow(talk, result):
    """The next turn of a conversation that the provider stores."""
    talk.history = []
    return await talk.answer(result, previous_response_id=talk.last.id)


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def flags(*command):
    """The flags and variables that a command's help names."""
    return sorted(set(re.findall(r"(?m)(?<=^  )--[\w-]+|\$TOOLMEND_\w+", output(*command, "--help"))))


def choices(schema, definitions, path=()):
    """Each key of a policy's schema that takes one of a few words, with each of those words."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{'.'.join(path)}: {word}" for word in schema.get("enum", ()))
    for key, inner in schema.get("properties", {}).items():
        yield from choices(inner, definitions, (*path, key))


async def metrics_after_every_action(proxy, provider, http):
    """Each metric's type, and the label names of its series. Labels show only once something was counted."""

    def series(family):
        return sorted({f"{row.name}{{{','.join(sorted(row.labels))}}}" for row in family.samples})

    async def scrape():
        async with http.get(f"{proxy.ops}/metrics") as reply:
            families = text_string_to_metric_families(await reply.text())
        return {one.name: {"type": one.type, "series": series(one)} for one in families}

    async def a_call_went_unanswered():
        await on_offer(provider, talk)
        return (await scrape())["toolmend_calls_unanswered"]["series"]

    talk = Talk(proxy.url, tools=PAYING_TOOLS)
    mistyped, incomplete = (wire.call("get_weather", one) for one in (PARIS | {"days": "some"}, {"city": "Paris"}))
    for answer in (SLOPPY, IN_TEXT, CUT_OFF, PAY, mistyped, incomplete):
        provider.play(answer)
        await talk.another().post()
    provider.play(CUT_OFF, answering(429, {}, **{"retry-after-ms": "5"}), GOOD)
    await Talk(proxy.url, stream=True).post()
    provider.play(GOOD, wire.call(PAGER, {"result": "none"}), DONE)
    await (paged := talk.another()).ask()
    await paged.answer("Dry, with a breeze from the sea.\n" * 10_000)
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
        await write_over_http(http, proxy, key, body)
    await until(a_call_went_unanswered)
    return await scrape()
