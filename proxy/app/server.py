"""The life of a proxy: listen, keep house, and drain."""

import asyncio
import contextlib
import gc
import os
import signal
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from yarl import URL

from proxy.app import policy_file
from proxy.app.ops_port import OpsPort
from proxy.app.reload import Reloader
from proxy.app.routes import Routes
from proxy.http.client import MAX_HEADER
from proxy.http.tool_clients import ToolClients
from proxy.state.runtime import Runtime

TICK = 0.5
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class CannotStart(Exception):
    pass


@dataclass(frozen=True)
class Options:
    config: Path | None = None
    host: str = "127.0.0.1"
    port: int = 8080
    ops_host: str = "127.0.0.1"
    ops_port: int = 9090
    overrides: Mapping[policy_file.Where, tuple[str, str]] = field(default_factory=dict)


async def serve(options: Options) -> None:
    content = policy_file.read(options.config) if options.config else b""
    runtime = Runtime(policy_file.parse(content, str(options.config), options.overrides))
    runtime.telemetry.log.take_over_logging()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runtime.close)
        clients = ToolClients()
        stack.push_async_callback(clients.close)
        routes, ops = Routes(runtime, clients), OpsPort(runtime)
        reloader = Reloader(runtime, options.config, content, options.overrides) if options.config else None
        stop = _signals(runtime, reloader)
        status = await _listen(stack, ops.handle, options.ops_host, options.ops_port, "--ops-port")
        data = await _listen(stack, routes.handle, options.host, options.port, "--port")
        ops.ready, ops.base_url = True, f"{_address(data)}/v1"
        _announce(runtime, ops.base_url, _address(status))
        gc.freeze()
        # Requests make many short-lived containers and few cycles, so young collections can be rare. Full ones
        # can't: a schema that leaves the cache is a cycle, and its memory waits for one.
        gc.set_threshold(50_000, 0, 0)
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), TICK)
            runtime.telemetry.sweep(time.monotonic())
            runtime.upstream.sweep(time.monotonic())
            runtime.parse_room.sweep()
            if reloader:
                await reloader.poll()
        ops.ready = False
        await _drain(runtime, routes, data)


def _signals(runtime: Runtime, reloader: Reloader | None) -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    if os.name == "posix":
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: reloader and runtime.spawn(reloader.poll(now=True)))
    return stop


async def _listen(
    stack: contextlib.AsyncExitStack, handler: Handler, host: str, port: int, flag: str
) -> web.BaseRunner:
    server = web.Server(
        handler,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.25)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotStart(f"cannot listen on {host}:{port}: {why}; choose another with {flag} or --host") from None
    return runner


def _address(runner: web.BaseRunner) -> str:
    host, port = runner.addresses[0][:2]
    return str(URL.build(scheme="http", host="127.0.0.1" if host in ("0.0.0.0", "::") else host, port=port))


def _announce(runtime: Runtime, base_url: str, status_url: str) -> None:
    mode = "enforcing" if runtime.policy.mode == "enforce" else "in shadow mode, changing nothing,"
    runtime.telemetry.log.say(f"toolmend is {mode} in front of {runtime.policy.upstream.base_url.partition('?')[0]}")
    runtime.telemetry.log.say(f"status page: {status_url}/")
    runtime.telemetry.log.say(f"export OPENAI_BASE_URL={base_url}")
    for doubt in policy_file.doubts(runtime.policy):
        runtime.telemetry.log.say(doubt, "warning")


async def _drain(runtime: Runtime, routes: Routes, data: web.BaseRunner) -> None:
    """Take no new connection, and let open requests and writes finish."""
    for site in data.sites:
        await site.stop()
    assert data.server
    data.server.pre_shutdown()  # a kept-alive connection closes after its current response
    deadline = time.monotonic() + runtime.policy.limits.drain
    if routes.open:
        runtime.telemetry.log.say(
            f"stopping: waiting up to {runtime.policy.limits.drain:g}s for {routes.open} open requests"
        )
    while (routes.open or runtime.tasks) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    await runtime.stop_tasks()
