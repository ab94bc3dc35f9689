"""Setting the demo up: the simulated world on loopback, and a real proxy process in front of it."""

import contextlib
import json
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from proxy.app.demo.world import Faults, World
from proxy.app.own_proxy import own_proxy
from proxy.server.options import Options

RETRY_WAIT = "20ms"
_POLICY = {
    "limits": {"drain": 0},
    "defaults": {"retry": {"wait": RETRY_WAIT}},
    "tools": {
        "check_stock": {"effect": "read"},
        "shipping_eta": {"effect": "read"},
    },
}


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
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = folder / "policies.yaml"
        config.write_text(json.dumps(_POLICY | {"upstream": {"base_url": f"{world_url}/v1"}}))
        options = Options(config, port=0, ops_port=ops_port)
        proxy = stack.enter_context(own_proxy(options, os.environ | {"no_proxy": "*"}, folder / "log"))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        yield Servers(world, http, world_url, f"{proxy.data}/v1", f"{proxy.ops}/")
