"""`toolmend run` as a process, with real SDKs, signals and a terminal."""

import asyncio
import json
import os
import pty
import re
import select
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig import ROOT
from tests.rig.servers import Provider, free_port, listens, until
from tests.rig.talk import PARIS, SLOPPY, WEATHER

RUN = sys.executable, "-m", "proxy", "run"
ASK = f"""
import json, os, urllib.request
def ask():
    body = json.dumps({{"messages": [], "tools": [{{"type": "function", "function": {WEATHER}}}]}}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    request.add_header("Content-Type", "application/json")
    print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])
"""
WAITS = "import os, sys; print(os.environ['OPENAI_BASE_URL'], flush=True); sys.stdin.read()"


@pytest.fixture
def environment(provider, tmp_path):
    own = {"TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "OPENAI_BASE_URL": f"{provider.url}/v1"}
    return own | {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}


async def run(environment, *words, **options):
    return await asyncio.to_thread(
        subprocess.run, [*RUN, *words], env=environment, capture_output=True, text=True, timeout=120, **options
    )


def python(code):
    return "--", sys.executable, "-c", code


async def test_streams_and_status_pass_through_and_the_log_is_private(provider, environment):
    provider.play(SLOPPY)
    done = await run(environment, *python(ASK + "ask(); exit(int(input()))"), input="7")
    assert (done.returncode, json.loads(done.stdout)) == (7, PARIS)
    assert "rescued: 1" in done.stderr and "mended" not in done.stderr
    log = Path(re.search("log: (.+)", done.stderr)[1])
    assert "mended" in log.read_text() and stat.S_IMODE(log.stat().st_mode) == 0o600


async def test_each_sdks_key_reaches_only_its_own_upstream_past_a_token_and_an_http_proxy(provider, environment):
    code = """import anthropic, openai
asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
openai.OpenAI().chat.completions.create(**asked), anthropic.Anthropic().messages.create(**asked)"""
    async with Provider() as other:
        environment |= {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a", "ANTHROPIC_BASE_URL": other.url}
        environment |= {"TOOLMEND_TOKEN": "secret", "HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}
        environment |= {"NO_PROXY": f"{provider.url[7:]},{other.url[7:]}"}
        done = await run(environment, *python(code))
    assert done.returncode == 0 and "model requests: 2" in done.stderr, done.stderr
    for server, path, key in ((provider, "/v1/chat/completions", "o"), (other, "/v1/messages", "a")):
        (request,) = server.requests
        sent = (request.headers.get(name, "") for name in ("Authorization", "X-Api-Key", "x-toolmend-token"))
        assert request.path == path and {value.removeprefix("Bearer ") for value in sent if value} == {key}


async def test_the_flag_beats_the_environment_which_beats_the_policy(provider, environment, tmp_path):
    provider.play(SLOPPY)
    (policy := tmp_path / "policy.yaml").write_text(f"upstream: {{base_url: '{provider.url}/policy/v1'}}")
    for flags in ((), ("--upstream", f"{provider.url}/flag/v1")):
        await run(environment, "--config", policy, *flags, *python(ASK + "ask()"))
    await run(environment | {"OPENAI_BASE_URL": ""}, "--config", policy, *python(ASK + "ask()"))
    assert [one.path.split("/")[1] for one in provider.requests] == ["v1", "flag", "policy"]


async def test_the_command_reaches_a_proxy_that_listens_on_every_ipv6_address(provider, environment):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    provider.play(SLOPPY)
    done = await run(environment, "--host", "::", *python(ASK + "ask()"))
    assert json.loads(done.stdout) == PARIS and "rescued: 1" in done.stderr


async def test_the_summary_names_an_upstream_that_is_down(environment):
    upstream = f"http://127.0.0.1:{free_port()}/v1"
    done = await run(environment, "--upstream", upstream, *python(ASK + "ask()"))
    assert f"{upstream} failed 1 of 1 requests" in done.stderr


async def test_a_nested_run_passes_through_one_proxy(provider, environment):
    provider.play(SLOPPY)
    done = await run(environment | {"TOOLMEND_PORT": str(free_port())}, "--", *RUN, *python(ASK + "ask()"))
    assert json.loads(done.stdout) == PARIS and done.stderr.count(f"in front of {provider.url}/v1") == 2
    assert done.stderr.count("model requests: 1") == done.stderr.count("no request went through") == 1


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (("--", "no-such-command"), 127, "command not found"),
        (("--", str(ROOT / "LICENSE")), 126, "Permission denied"),
        (("--upstream", "localhost", "--", "true"), 125, "--upstream"),
        (("--port", "{port}", "--", "true"), 125, "own port"),
        (python("import os; os.kill(os.getpid(), 9)"), -signal.SIGKILL, "log: "),
    ],
)
async def test_how_a_run_can_end(provider, environment, words, status, said):
    done = await run(environment, *(word.format(port=provider.url.rpartition(":")[2]) for word in words))
    assert done.returncode == status and said in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
async def test_a_signal_ends_the_run_and_the_proxy(environment, number):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RUN, *python(WAITS)], env=environment, start_new_session=True, **pipes) as process:
        port = int(re.search(rb":(\d+)/", process.stdout.readline())[1])
        assert listens(port)
        process.send_signal(number)
        assert process.wait(60) == -number
        await until(lambda: not listens(port))


async def test_ctrl_c_reaches_the_command_once_and_the_proxy_lives_on(provider, environment):
    provider.play(SLOPPY)
    code = f"""{ASK}
import signal
presses = []
signal.signal(signal.SIGINT, lambda *_: (presses.append(1), os.write(1, b"pressed")))
print("terminal", all(map(os.isatty, (0, 1, 2))), os.tcgetpgrp(0) == os.getpgrp(), "ready", flush=True)
input()
ask()
print("presses", len(presses))
"""
    ours, theirs = pty.openpty()
    in_terminal = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    process = subprocess.Popen([sys.executable, "-c", in_terminal, *RUN, *python(code)], stdin=theirs, env=environment)
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    try:
        await until(lambda: shows(b"ready"), 60)
        os.write(ours, b"\x03")
        await until(lambda: shows(b"pressed"))
        os.write(ours, b"\n")
        await until(lambda: shows(b"log: "))
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert b"terminal True True" in screen and b"presses 1" in screen and b"rescued: 1" in screen
    assert b"mended" not in screen
