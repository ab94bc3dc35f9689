"""One run, from choosing the upstreams to the summary."""

import contextlib
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from proxy.app.own_proxy import own_proxy
from proxy.app.run.agents import agent_for
from proxy.app.run.env_files import variables_in_files
from proxy.app.run.launch import Launch, Target, point_libraries
from proxy.app.run.process import end_like, run_to_end
from proxy.app.run.routing import Routing, Variables, route
from proxy.app.run.summary import summary
from proxy.core.errors import CommandError
from proxy.server import policy_file
from proxy.server.options import Options

# The statuses that env(1) has for the same cases, so that they can be told from the command's own.
NOT_STARTED, CANNOT_EXECUTE, NOT_FOUND = 125, 126, 127
_MAIN = ("upstream", "base_url")


def run(options: Options, command: list[str]) -> int:
    if not shutil.which(command[0], os.F_OK):
        _say(f"{command[0]}: command not found")
        return NOT_FOUND
    try:
        return end_like(_run_behind_proxy(options, Launch(tuple(command), dict(os.environ))))
    except (CommandError, policy_file.PolicyError) as error:
        _say(str(error))
        return NOT_STARTED


def _run_behind_proxy(options: Options, launch: Launch) -> int:
    upstream, agent = policy_file.load(options.config, options.overrides).upstream, agent_for(launch)
    flag = upstream.base_url if _MAIN in options.overrides else ""
    settings = agent.read(launch, flag or upstream.stated_url)
    variables = Variables(launch.environment, variables_in_files(launch.command) if agent.may_load_env else {})
    routing = route(flag, upstream.stated_url, variables, settings)
    options = _with_upstreams(options, routing, launch)
    doubts = [*routing.warnings, *policy_file.doubts(policy_file.load(options.config, options.overrides))]
    descriptor, log = tempfile.mkstemp(prefix="toolmend-run-", suffix=".log")
    os.close(descriptor)
    with own_proxy(options, os.environ, Path(log)) as addresses, tempfile.TemporaryDirectory() as folder:
        target = Target(addresses.data, routing, options.token, upstream.context_window, Path(folder))
        launch = point_libraries(agent.point(launch, settings, target), target)
        shown = " and ".join(one.partition("?")[0] for one in routing.base_urls(addresses.data))
        _say(f"in front of {shown}; status page: {addresses.ops}/", *(f"warning: {doubt}" for doubt in doubts))
        try:
            status = run_to_end(launch)
        except OSError as error:
            _say(f"{launch.command[0]}: {error.strerror}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE
        _say(*summary(addresses.ops, options.token), f"log: {log}")
    return status


def _with_upstreams(options: Options, routing: Routing, launch: Launch) -> Options:
    """They go in as overrides, so that they also hold after a reload."""
    sources = {
        upstream: name for name, upstream in reversed([*routing.variables.items()]) if name in launch.environment
    }
    places: dict[policy_file.Where, str] = {("upstreams", name, "base_url"): url for name, url in routing.named.items()}
    places |= {} if routing.is_stated else {_MAIN: routing.main}
    added = {where: (url, sources.get(url, "a base URL in the agent's settings")) for where, url in places.items()}
    return replace(options, overrides={**options.overrides, **added})


def _say(*lines: str) -> None:
    with contextlib.suppress(OSError):  # a terminal that has gone must not change the exit status
        print(*(f"toolmend: {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)
