"""The command line."""

import argparse
import asyncio
import gc
import json
import os
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from proxy import __version__
from proxy.app.terminal import printable
from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy
from proxy.core.policy.units import route_name
from proxy.server import policy_file
from proxy.server.options import TOKEN_VARIABLE, Options
from proxy.state.stores.choice import store_flags

# Flags that stand in for a key of the policy.
_OVERRIDES: dict[str, tuple[policy_file.Where, str]] = {
    "upstream": (("upstream", "base_url"), "the provider: what OPENAI_BASE_URL used to be"),
    "store": (
        ("store",),
        "sqlite:PATH, memory, or a redis://, redis+sentinel:// or redis+cluster:// URL (rediss for TLS)",
    ),
    "mode": (("mode",), "enforce, or shadow to change nothing and only report"),
    "log-format": (("log", "format"), "text or json"),
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status = int(arguments.run(arguments))
        print(end="", flush=True)
        return status
    except BrokenPipeError:  # as after `| head`; the interpreter would flush once more as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except policy_file.PolicyError as error:
        print(error, file=sys.stderr)
        return 2
    except CommandError as error:
        print(printable(f"toolmend: {error}"), file=sys.stderr)
        return 2 if arguments.run in (_explain, _inject) else 1  # those two fail only on bad input
    except (KeyboardInterrupt, asyncio.CancelledError):
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="toolmend", description="Makes an agent's tool calls dependable.")
    parser.add_argument("--version", action="version", version=f"toolmend {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], about: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about)
        sub.set_defaults(run=run)
        return sub

    serve = command("serve", _serve, "run the proxy")
    _proxy_flags(serve)
    _flag(serve, "host", "the data port's address", default="127.0.0.1")
    _flag(serve, "port", "the data port", _within(int, 0, 65535), "8080")
    _flag(serve, "ops-host", "the ops port's address; the same as --host unless given")
    _flag(serve, "ops-port", "the port for health, metrics and the status page", _within(int, 0, 65535), "9090")

    run = command("run", _run, "run a command behind a proxy of its own")
    _proxy_flags(run)
    # These read no variable, since one that is set for `serve` would make every run take the same port.
    run.add_argument("--host", default="127.0.0.1", help="the data port's address (127.0.0.1)")
    run.add_argument("--port", type=_within(int, 0, 65535), default=0, help="the data port (any free one)")
    run.add_argument("--ops-host", help="the ops port's address; the same as --host unless given")
    run.add_argument("--ops-port", type=_within(int, 0, 65535), default=0, help="the ops port (any free one)")
    run.add_argument("command", nargs="+", metavar="COMMAND", help="the command and its arguments, after --")

    mcp = command("mcp", _mcp, "run a stdio MCP server behind the gateway")
    mcp.add_argument("--name", type=_server_name, help="the server's name in policy keys, as in mcp:NAME/TOOL")
    mcp.add_argument("--timeout", help="for each attempt at a call, such as 30s (none)")
    _flag(mcp, "config", "the policy file; without one the defaults apply", Path)
    _flag(mcp, "store", _OVERRIDES["store"][1])
    mcp.add_argument("command", nargs="+", metavar="COMMAND", help="the server's command and its arguments, after --")

    probe = command("probe", _probe, "try a model's tool calling with and without the proxy")
    probe.add_argument("--upstream", required=True, help="the server's base URL; its key is read from $OPENAI_API_KEY")
    probe.add_argument("--model", required=True, help="the model's name on that server")
    probe.add_argument("--max-tokens", type=_within(int, 1, 10**6), default=1024, help="the longest reply (1024)")
    probe.add_argument("--json", action="store_true", help="print the findings as JSON")

    command("check", _check, "validate a policy file").add_argument("file", type=Path)

    command("schema", _schema, "print the policy's JSON Schema, for editors")

    inject = command("inject", _inject, "print Kubernetes manifests with the sidecar added")
    inject.add_argument("file", help="the manifests, or - for standard input")
    inject.add_argument("--image", required=True, help="toolmend's image in your registry")
    inject.add_argument("--config", type=Path, help="the policy file for the sidecars")
    inject.add_argument("--redis-secret", metavar="NAME", help="a Secret whose key `url` names the Redis to use")

    explain = command("explain", _explain, "show what was changed in a recording, or would be in a request or reply")
    explain.add_argument("file", type=Path, help="a recording, a request or a reply as JSON, or a saved event stream")
    explain.add_argument("--request", type=Path, help="the request that a reply answers, for its tools")
    _flag(explain, "config", "the policy file", Path)

    suggest = command("suggest", _suggest, "print a draft policy from what a running proxy has seen")
    _flag(suggest, "ops-host", "the ops port's address", default=os.environ.get(_variable("host")) or "127.0.0.1")
    _flag(suggest, "ops-port", "the ops port", _within(int, 1, 65535), "9090")

    locks = command("locks", _locks, "list the locks of writes, unknown outcomes first, or show one of them")
    locks.add_argument("which", nargs="*", metavar="ID | TOOL [NAME=VALUE ...]", help="such as: refund order_id=A1")
    locks.add_argument("--all", action="store_true", help="add those that have ended in the last 30 days")
    locks.add_argument("--json", action="store_true", help="print them as JSON")
    release = command("release", _release, "free a locked write, after you have checked what became of it")
    release.add_argument("id", help="the lock's id, from `toolmend locks` or the status page")
    release.add_argument("--force", action="store_true", help="free it even though the write succeeded")
    for sub in (locks, release):
        _flag(sub, "config", "the proxy's policy file, for its store", Path)
        _flag(sub, "store", _OVERRIDES["store"][1])

    demo = command("demo", _demo, "run a faulty simulated agent with and without the proxy")
    demo.add_argument("--tasks", type=_within(int, 1, 100_000), default=300, help="how many tasks (300)")
    demo.add_argument("--tool-failure-rate", type=_within(float, 0, 1), default=0.3, help="from 0 to 1 (0.3)")
    demo.add_argument("--broken-call-rate", type=_within(float, 0, 1), default=0.15, help="from 0 to 1 (0.15)")
    demo.add_argument("--seed", type=int, default=1, help="picks the faults (1)")
    shown = demo.add_mutually_exclusive_group()
    shown.add_argument("--json", action="store_true", help="print only the figures, as JSON")
    shown.add_argument("--serve", action="store_true", help="keep traffic flowing, to watch on the status page")
    demo.add_argument(
        "--ops-port", type=_within(int, 0, 65535), default=0, help="the status page's port (any free one)"
    )
    return parser


def _proxy_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `serve` and `run` share. `_options` reads them."""
    _flag(parser, "config", "the policy file; without one the defaults apply", Path)
    for name, (_, about) in _OVERRIDES.items():
        _flag(parser, name, about)
    _flag(parser, "allow-hosts", "other names that Host and Origin may have on loopback, with commas; * for any")
    _flag(parser, "record", "a folder in which to keep each exchange that was changed, with its content", Path)


def _flag(
    parser: argparse.ArgumentParser, name: str, about: str, kind: Callable[[str], Any] = str, default: str | None = None
) -> None:
    variable = _variable(name)
    written = os.environ.get(variable) or default
    if name == "port" and written and written.startswith("tcp://"):
        written = default  # Kubernetes sets TOOLMEND_PORT so in every pod near a Service named toolmend
    shown = f"{default}; " if default else ""
    parser.add_argument(f"--{name}", type=kind, default=written, help=f"{about} ({shown}${variable})")


def _variable(flag: str) -> str:
    return "TOOLMEND_" + flag.upper().replace("-", "_")


def _within(kind: Callable[[str], float], low: int, high: int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"expected a number from {low} to {high}, found {text}")
        return kind(text)

    return number


def _server_name(text: str) -> str:
    try:
        return route_name(text)
    except ValueError:
        raise argparse.ArgumentTypeError("expected only letters, digits, - and _") from None


def run_loop(work: Coroutine[Any, Any, Any]) -> Any:
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)


def _options(arguments: argparse.Namespace) -> Options:
    given = {name: getattr(arguments, name.replace("-", "_")) for name in _OVERRIDES}
    overrides = {
        _OVERRIDES[name][0]: (value, f"--{name} or {_variable(name)}") for name, value in given.items() if value
    }
    ops_host = arguments.ops_host or arguments.host
    # It leaves the environment, so that no header of the policy can name it and pass it on.
    token = os.environ.pop(TOKEN_VARIABLE, "").strip()
    allowed = frozenset((arguments.allow_hosts or "").lower().replace(",", " ").split())
    addresses = arguments.host, arguments.port, ops_host, arguments.ops_port
    return Options(arguments.config, *addresses, overrides, token, allowed, arguments.record)


def _serve(arguments: argparse.Namespace) -> int:
    from proxy.server.serve import serve

    run_loop(serve(_options(arguments)))
    return 0


def _run(arguments: argparse.Namespace) -> int:
    from proxy.app.run.command import run

    return run(_options(arguments), arguments.command)


def _mcp(arguments: argparse.Namespace) -> int:
    from proxy.app.mcp import credential_for, name_for, policy_for
    from proxy.gateway.stdio.process import ServerProcess

    name, timeout = name_for(arguments.command, arguments.name), (arguments.timeout, "--timeout")
    policy = policy_for(name, _policy_with_store(arguments, {("defaults", "timeout"): timeout} if timeout[0] else {}))
    first = ServerProcess(arguments.command)  # it starts while the rest is imported
    from proxy.gateway.stdio.wrapper import wrap

    run_loop(wrap(arguments.command, first, name, credential_for(arguments.name), policy))
    return 0


def _probe(arguments: argparse.Namespace) -> int:
    from proxy.app.probe import report
    from proxy.app.probe.trial import probe

    policy = policy_file.load(None, {_OVERRIDES["upstream"][0]: (arguments.upstream, "--upstream")})
    found = asyncio.run(probe(policy.upstream.base_url, arguments.model, arguments.max_tokens))
    print(json.dumps(report.as_json(found), indent=2) if arguments.json else report.as_text(found))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    loaded = policy_file.load(arguments.file)
    for doubt in policy_file.doubts(loaded):
        print(f"{arguments.file}: warning: {doubt}", file=sys.stderr)
    print(f"{arguments.file}: valid; mode {loaded.mode}, rules for {len(loaded.tools)} tool name(s)")
    return 0


def _schema(_: argparse.Namespace) -> int:
    from proxy.app.policy_schema import policy_schema

    print(json.dumps(policy_schema(), indent=2))
    return 0


def _inject(arguments: argparse.Namespace) -> int:
    from proxy.app.inject.command import run

    return run(arguments.file, arguments.image, arguments.config, arguments.redis_secret)


def _explain(arguments: argparse.Namespace) -> int:
    from proxy.app.explain import explain
    from proxy.app.explain_recording import explain_recording
    from proxy.exchange.recording.folder import is_recording

    if is_recording(arguments.file):
        print(explain_recording(arguments.file))
        return 0
    print(explain(arguments.file, arguments.request, policy_file.load(arguments.config)))
    if not arguments.config:
        print("This is under the default policy; --config names yours.")
    return 0


def _suggest(arguments: argparse.Namespace) -> int:
    from proxy.app.suggest import fetch_draft

    draft = fetch_draft(arguments.ops_host, arguments.ops_port, os.environ.get(TOKEN_VARIABLE, "").strip())
    sys.stdout.buffer.write(draft)  # a policy is UTF-8, whatever the terminal's encoding
    return 0


def _locks(arguments: argparse.Namespace) -> int:
    from proxy.app.locks import show_locks

    gc.disable()  # a long listing makes many objects and no cycles
    policy = _policy_with_store(arguments)
    flags = store_flags(policy, arguments.config, bool(arguments.store))
    asyncio.run(show_locks(arguments.which, arguments.all, arguments.json, policy, flags))
    return 0


def _release(arguments: argparse.Namespace) -> int:
    from proxy.app.locks import release

    print(asyncio.run(release(arguments.id, arguments.force, _policy_with_store(arguments))))
    return 0


def _policy_with_store(arguments: argparse.Namespace, more: Mapping[policy_file.Where, tuple[str, str]] = {}) -> Policy:
    store = {_OVERRIDES["store"][0]: (arguments.store, f"--store or {_variable('store')}")} if arguments.store else {}
    return policy_file.load(arguments.config, {**store, **more})


def _demo(arguments: argparse.Namespace) -> int:
    from proxy.app.demo.show import run
    from proxy.app.demo.world import Faults

    faults = Faults(arguments.tool_failure_rate, arguments.broken_call_rate, arguments.seed)
    run_loop(run(faults, arguments.tasks, arguments.json, arguments.serve, arguments.ops_port))
    return 0
