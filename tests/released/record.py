"""Run a release, and save what it stores and offers. The SQLite store comes from the toolmend of this tree."""

import argparse
import asyncio
import contextlib
import json
import re
import sqlite3
import tempfile

import aiohttp
import redis as client
from aiohttp import web

from tests import released
from tests.released import FOLDER, PAY, PAY_WITH_KEY, PAYING_TOOLS, follow, write_over_http, write_over_mcp
from tests.rig import wire
from tests.rig.servers import Provider, Proxy, Redis, answering, until
from tests.rig.talk import CUT_OFF, DONE, DOWN, FINE, GOOD, Talk, use

# Run by the release's own Python: a policy with every key, and its schema, which has the choices of each key.
DESCRIBE_POLICY = """
import json
from proxy.core.policy.settings import Policy
rules, url = {"patterns": {}, "fallback": {}}, "http://127.0.0.1:1"
named = {"tools": {"one": rules}, "mcp": {"one": {"url": url}}, "upstreams": {"one": {"base_url": url}}}
policy = Policy.model_validate({"defaults": rules} | named)
print(json.dumps([policy.model_dump(mode="json"), Policy.model_json_schema()]))
"""


async def writes(proxy, provider, http):
    """It ends by killing the proxy, so that a write is left running."""
    arrived = []

    async def drop(request):
        request.transport.abort()
        return web.Response()

    async def hang(request):
        arrived.append(request)
        await asyncio.Event().wait()

    provider.backend = answering(201, b"first\nrun\xff", Receipt="7")
    await write_over_http(http, proxy, "done")
    provider.backend = released.mcp_answer("Paid in Köln.")
    await write_over_mcp(http, proxy, "done")
    provider.backend = drop
    await write_over_http(http, proxy, "unknown")
    await write_over_mcp(http, proxy, "unknown")
    provider.backend = hang
    running = asyncio.gather(write_over_http(http, proxy, "running"), return_exceptions=True)
    await until(lambda: arrived)
    proxy.kill()
    await running


async def conversations(proxy, provider, http):
    talks = {}

    async def begin(name, api, *answers):
        talks[name] = Talk(proxy.url, api, key=name.replace(" ", "-"), tools=PAYING_TOOLS)
        provider.play(*answers)
        await talks[name].ask()
        return talks[name]

    for name, failures in (("nearly open", 14), ("open", 15)):
        caller = await begin(name, "chat", DONE)
        for _ in range(failures):
            talks[name] = await use(provider, caller, "book", DOWN)
    provider.backend = answering(503, {"error": {"code": "down"}})
    for number in range(20):
        await write_over_http(http, proxy, f"refund-{number}", tool="refund")
    await follow(await begin("hidden turns", "responses", wire.call("book", {"q": "x"}), CUT_OFF, GOOD), "Booked.")
    talk = await begin("open key", "responses", PAY, GOOD)
    uuids = {"open key": talk.last.calls[0][1]["request_id"]}
    await follow(talk, DOWN)
    talk = await begin("failures", "responses", wire.call("search", {"q": "x"}))
    for _ in range(5):
        await follow(talk, DOWN)
    await begin("opening", "responses", GOOD)
    await begin("own key", "chat", PAY_WITH_KEY)
    await begin("lifted", "responses", released.IN_TEXT)
    for api in ("chat", "responses", "messages"):
        talk = await begin(f"replay in {api}", api, wire.call("search", {"q": "x"}))
        await talk.answer(DOWN)
    return talks, uuids


async def redis_store(command, provider, http):
    async with Redis() as redis:
        replica = f"{provider.url}/v1", released.policy(provider), "--store", redis.url
        async with Proxy(*replica, command=[command]) as proxy:
            talks, uuids = await conversations(proxy, provider, http)
            await writes(proxy, provider, http)
        with client.Redis.from_url(redis.url) as raw:
            records = {name.decode(): raw.get(name).decode("latin-1") for name in sorted(raw.keys())}
        saved = {
            name: {"api": one.api, "key": one.key, "history": one.history, "last": one.last}
            for name, one in talks.items()
        }
        saved = json.loads(json.dumps({"records": records, "talks": saved, "provider": provider.stored}))
        async with Proxy(*replica, command=[command]) as proxy:
            talk = Talk(proxy.url, "responses", key="opening", tools=PAYING_TOOLS)
            talk.last = talks["opening"].last
            provider.play(PAY_WITH_KEY)
            uuids["opening"] = (await follow(talk, FINE)).calls[0][1]["request_id"]
            return saved | {"uuids": uuids}, await released.metrics_after_every_action(proxy, provider, http)


async def sqlite_store(provider, http):
    with tempfile.TemporaryDirectory() as state:
        async with Proxy(f"{provider.url}/v1", released.policy(provider), state=state) as proxy:
            await writes(proxy, provider, http)
        with contextlib.closing(sqlite3.connect(f"{state}/toolmend/state.db")) as db:
            names = "application_id", "user_version"
            pragmas = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
            return "\n".join([*pragmas, *db.iterdump(), ""])


async def main(command, python):
    async with Provider() as provider, aiohttp.ClientSession() as http:
        store, metrics = await redis_store(command, provider, http)
        (FOLDER / "sqlite_v1.sql").write_text(await sqlite_store(provider, http))
    policy, schema = json.loads(released.output(python, "-I", "-c", DESCRIBE_POLICY))
    names = ["", *re.findall(r"(?m)^ {4}(\w+)", released.output(command, "--help"))]
    files = {
        "redis_v1": store,
        "metrics": metrics,
        "policy": {"every_key": policy, "choices": sorted(released.choices(schema, schema["$defs"]))},
        "flags": {name: released.flags(command, *name.split()) for name in names},
    }
    for name, content in files.items():
        (FOLDER / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the release's toolmend")
    parser.add_argument("python", help="the Python that it is installed in")
    asyncio.run(main(**vars(parser.parse_args())))
