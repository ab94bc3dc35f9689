"""The locks of `once` that a release stores. Run it with that release's `toolmend` to save them anew."""

import asyncio
import contextlib
import json
import sqlite3
import sys
import tempfile

import aiohttp

from tests.released import FOLDER
from tests.rig import wire
from tests.rig.servers import Provider, Proxy, answering
from tests.rig.talk import DONE, Talk

ORDERS = "ORD-7", "007", "1.50"
TOOLS = [wire.tool(name, order="string") for name in ("refund", "note")]


def policy(provider):
    by, whole, backend = {"by": ["order"], "within": "36500d"}, {"within": "36500d"}, f"{provider.url}/backend"
    tools = {
        "refund": {"once": by},
        "note": {"once": whole},
        "mcp:shop/pay": {"once": by},
        "mcp:shop/tip": {"once": whole},
    }
    tools |= {"ship": {"once": by, "url": backend}, "mail": {"once": whole, "url": backend}}
    return {"tools": tools, "mcp": {"shop": {"url": backend}}}


async def writes(proxy, provider, http):
    """Try each order in each way, and count the writes that ran."""
    ran = []

    async def service(request):
        ran.append(request)
        return await answering(200, {"id": 1, "result": {"content": []}})(request)

    provider.backend = service
    for order in ({"order": one} for one in ORDERS):
        for plain, routed, served in (("refund", "ship", "pay"), ("note", "mail", "tip")):
            provider.play(wire.call(plain, order), DONE)
            ran += (await Talk(proxy.url, tools=TOOLS).ask()).calls
            await http.post(f"{proxy.url}/tools/{routed}", json=order)
            call = {"id": 1, "method": "tools/call", "params": {"name": served, "arguments": order}}
            await http.post(f"{proxy.url}/mcp/shop", json=call)
    return len(ran)


async def main(command):
    async with Provider() as provider, aiohttp.ClientSession() as http:
        with tempfile.TemporaryDirectory() as state:
            async with Proxy(f"{provider.url}/v1", policy(provider), state=state, command=[command]) as proxy:
                assert [await writes(proxy, provider, http) for _ in range(2)] == [18, 0]
                told = await (await http.get(f"{proxy.ops}/events")).json()
            with contextlib.closing(sqlite3.connect(f"{state}/toolmend/state.db")) as db:
                records = {key: value.decode() for key, value in db.execute("SELECT key, value FROM records")}
    saved = {"records": records, "ids": [event["detail"] for event in told if event["is_lock"]]}
    (FOLDER / "locks_v1.json").write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
