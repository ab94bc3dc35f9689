"""Setting the demo up: the simulated world on loopback, and a real proxy process in front of it."""

import asyncio
import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from proxy.demo.world import Faults, World

RETRY_WAIT = "20ms"
_POLICY = {
    "defaults": {"retry": {"wait": RETRY_WAIT}},
    "tools": {
        "check_stock": {"effect": "read"},
        "shipping_eta": {"effect": "read"},
    },
}


class DemoFailed(Exception):
    pass


class Servers(NamedTuple):
    world: World
    http: aiohttp.ClientSession
    world_url: str
    proxy_url: str
    status_url: str


@contextlib.asynccontextmanager
async def running_servers(faults: Faults, ops_port: int) -> AsyncIterator[Servers]:
    async with contextlib.AsyncExitStack() as stack:
        world = World(faults)
        runner = web.ServerRunner(web.Server(world.handle, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        world_url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "policies.yaml"
        config.write_text(json.dumps(_POLICY))
        # The user's own settings are for their real provider, not for this one.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TOOLMEND_")}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "proxy", "serve", "--config", str(config), "--upstream", f"{world_url}/v1"),
            *("--port", "0", "--ops-port", str(ops_port)),
            stderr=asyncio.subprocess.PIPE,
            env=environment | {"no_proxy": "*"},
        )
        assert process.stderr
        stack.push_async_callback(_stop, process)
        proxy_url, status_url = await _addresses(process.stderr)
        stack.callback(asyncio.create_task(_discard(process.stderr)).cancel)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        yield Servers(world, http, world_url, proxy_url, status_url)


async def _addresses(log: asyncio.StreamReader) -> tuple[str, str]:
    said = ""
    while line := await log.readline():
        said += line.decode()
        if found := re.search(r"status page: (\S+).*OPENAI_BASE_URL=(\S+)", said, re.DOTALL):
            return found[2], found[1]
    raise DemoFailed(said.strip() or "the proxy did not start")


async def _discard(log: asyncio.StreamReader) -> None:
    while await log.read(1 << 16):
        pass


async def _stop(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
