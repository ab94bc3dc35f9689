"""The life of a proxy: listen, keep house, and drain."""

import asyncio
import contextlib
import errno
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from yarl import URL

from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy
from proxy.exchange.recording.recorder import Recorder
from proxy.http.client import MAX_HEADER
from proxy.http.connections import Connections
from proxy.http.hosts import is_loopback, to_connect_to
from proxy.http.tool_clients import ToolClients
from proxy.runtime import Runtime
from proxy.server import open_files, policy_file
from proxy.server.door import Door
from proxy.server.ops_port import OpsPort
from proxy.server.options import Options
from proxy.server.reload import Reloader
from proxy.server.routes import Routes
from proxy.server.start_checks import refuse_exposed_credentials, refuse_own_address
from proxy.state.stores.base import StoreUnavailable
from proxy.state.stores.choice import store_flags

TICK = 0.5
LAST_CALL = 1.0  # while draining, a connection that was just made or used has this long for one more request


async def serve(options: Options, on_ready: Callable[[str, str], None] | None = None) -> None:
    """`on_ready` gets the URLs of the data port and the ops port."""
    content = policy_file.read(options.config) if options.config else b""
    policy = policy_file.parse(content, str(options.config), options.overrides)
    listening = [(options.host, options.port), (options.ops_host, options.ops_port)]

    def check(policy: Policy) -> None:
        refuse_exposed_credentials(options.host, options.token, policy)
        refuse_own_address(listening, policy)

    check(policy)
    runtime = Runtime(policy)
    runtime.telemetry.log.take_over_logging()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runtime.upstream.close)
        stack.push_async_callback(runtime.close)
        await _open_store(runtime)
        clients = ToolClients()
        stack.push_async_callback(clients.close)
        recorder = _open_recorder(stack, runtime, options.record) if options.record else None
        routes = Routes(runtime, clients, Door(options.token, options.host, options.allowed_hosts), recorder)
        flags = store_flags(policy, options.config, ("store",) in options.overrides)
        ops = OpsPort(runtime, Door(options.token, options.ops_host, options.allowed_hosts), flags)
        files = open_files.raise_limit()
        most, most_ops = open_files.for_data_port(files), open_files.for_ops_port(files)
        agents = _connections(
            routes, lambda streams: min(most - streams, runtime.policy.limits.max_connections or most)
        )
        watchers = _connections(ops, lambda _: most_ops)
        reloader = Reloader(runtime, options.config, content, options.overrides, check) if options.config else None
        stop = _signals(runtime, reloader)
        status = await _listen(stack, watchers, options.ops_host, options.ops_port, "--ops-port")
        data = await _listen(stack, agents, options.host, options.port, "--port")
        listening += [address[:2] for address in (*data.addresses, *status.addresses)]  # where port 0 was asked for
        stack.callback(asyncio.create_task(runtime.sweep_store()).cancel)
        ops.ready, ops.base_url = True, f"{_address(data)}/v1"
        _announce(runtime, ops.base_url, _address(status))
        if on_ready:
            on_ready(_address(data), _address(status))
        if not options.token and not all(is_loopback(address[0]) for address in data.addresses):
            exposed = f"the data port listens on {options.host} and TOOLMEND_TOKEN is not set"
            runtime.telemetry.log.say(f"{exposed}, so anyone who can reach it can use it and its gateway", "warning")
        # The event loop gives up the interpreter's lock at each read and write, and then waits this long for a thread
        # that works on a large request. The usual 5 ms add up to most of a bystander's wait.
        sys.setswitchinterval(0.0003)
        gc.freeze()
        # Requests make many short-lived containers and few cycles, so young collections can be rare. Full ones
        # can't: a schema that leaves the cache is a cycle, and its memory waits for one.
        gc.set_threshold(50_000, 0, 0)
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), TICK)
            runtime.telemetry.sweep(time.monotonic())
            runtime.upstream.sweep(time.monotonic())
            runtime.memory.sweep()
            for port in (agents, watchers):
                port.close_new(time.monotonic() - runtime.policy.limits.client_timeout)
            if reloader:
                await reloader.poll()
        ops.ready = False
        await _drain(runtime, agents, data)


async def _open_store(runtime: Runtime) -> None:
    if runtime.store.remote:  # the proxy starts without it
        runtime.spawn(runtime.store.open())
        return
    try:
        await runtime.store.open()
    except StoreUnavailable as why:
        advice = "set `store` to sqlite:PATH in a writable folder or to a Redis URL, or set XDG_STATE_HOME"
        raise CommandError(f"{why}. The policy can lock a write, so {advice}") from None


def _open_recorder(stack: contextlib.AsyncExitStack, runtime: Runtime, folder: Path) -> Recorder:
    try:
        recorder = Recorder(folder, runtime.telemetry.log)
    except OSError as error:
        raise CommandError(f"cannot record in {folder}: {error.strerror}; give --record a writable folder") from None
    stack.push_async_callback(recorder.close)
    runtime.telemetry.log.say(f"exchanges that are changed are recorded in {folder}, with their content")
    return recorder


def _signals(runtime: Runtime, reloader: Reloader | None) -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    if os.name == "posix":
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: reloader and runtime.spawn(reloader.poll(now=True)))
    return stop


def _connections(port: Routes | OpsPort, cap: Callable[[int], int]) -> Connections:
    return Connections(
        port.handle,
        port.refuse,
        cap,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        read_bufsize=2**16,  # all that a request holds while it waits for memory, beside one read
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
    )


async def _listen(
    stack: contextlib.AsyncExitStack, server: Connections, host: str, port: int, flag: str
) -> web.BaseRunner:
    runner = web.ServerRunner(server, shutdown_timeout=0.25)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        flag = flag if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise CommandError(f"cannot listen on {host}:{port}: {why}; choose another with {flag}") from None
    return runner


def _address(runner: web.BaseRunner) -> str:
    host, port = runner.addresses[0][:2]
    return str(URL.build(scheme="http", host=to_connect_to(host), port=port))


def _announce(runtime: Runtime, base_url: str, status_url: str) -> None:
    mode = "enforcing" if runtime.policy.mode == "enforce" else "in shadow mode, changing nothing,"
    runtime.telemetry.log.say(f"toolmend is {mode} in front of {runtime.policy.upstream.base_url.partition('?')[0]}")
    runtime.telemetry.log.say(f"status page: {status_url}/")
    runtime.telemetry.log.say(f"export OPENAI_BASE_URL={base_url}")
    for doubt in policy_file.doubts(runtime.policy):
        runtime.telemetry.log.say(doubt, "warning")


async def _drain(runtime: Runtime, agents: Connections, data: web.BaseRunner) -> None:
    """Take no new connection, and let open requests and writes finish."""
    # aiohttp's own pre_shutdown would stop reading the bodies that are still on their way.
    agents.draining.set()
    for site in data.sites:
        await site.stop()
    drain = runtime.policy.limits.drain
    deadline = time.monotonic() + drain
    if agents.busy:
        runtime.telemetry.log.say(f"stopping: waiting up to {drain:g}s for {agents.busy} open requests")
    while (agents.busy or runtime.tasks) and time.monotonic() < deadline:
        agents.close_silent(time.monotonic() - LAST_CALL)
        runtime.upstream.sweep(time.monotonic())
        await asyncio.sleep(0.05)
    await runtime.stop_tasks()
