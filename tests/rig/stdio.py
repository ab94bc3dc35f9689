"""`toolmend mcp` before a server, and a client with no SDK."""

import asyncio
import itertools
import json
import sys

from tests.rig import ROOT


def wrapped(folder, server, policy=None, *flags):
    if not (config := folder / "policy.yaml").exists():
        config.write_text(json.dumps({"store": f"sqlite:{folder / 'state.db'}"} | (policy or {})))
    words = (sys.executable, "-m", "proxy", "mcp", "--name", "shop", "--config", config, *flags, "--", *server)
    return [*map(str, words)]


def till(folder):
    return [sys.executable, "-S", str(ROOT / "tests/rig/stdio_till.py"), str(folder / "ledger")]


class RawClient:
    def __init__(self, command, stderr=asyncio.subprocess.PIPE):
        self.command, self.stderr, self.ids = command, stderr, itertools.count(1)

    async def __aenter__(self):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            *self.command, stdin=pipe, stdout=pipe, stderr=self.stderr, cwd=ROOT, limit=1 << 24
        )
        await self.ask("initialize")
        return self

    async def __aexit__(self, *_):
        self.process.stdin.close()
        self.log = (await asyncio.wait_for(self.process.communicate(), 10))[1]

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    async def read(self):
        """Raises ValueError once the other side has gone."""
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), 30))

    async def ask(self, method, **params):
        self.send(id=next(self.ids), method=method, params=params)
        return await self.read()

    async def call(self, name, **arguments):
        return (await self.ask("tools/call", name=name, arguments=arguments))["result"]

    async def pids(self, children=0):
        return json.loads((await self.call("pids", size=children))["content"][0]["text"])
