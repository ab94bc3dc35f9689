import json
import os
import socket
import subprocess
import sys

import pytest

from proxy.app.cli import main
from tests.rig import ROOT, wire
from tests.rig.servers import Proxy
from tests.rig.talk import CUT_OFF, DOWN, GOOD, SLOPPY, TOOLS

REQUEST = {"messages": [], "tools": [{"type": "function", "function": one} for one in TOOLS]}


@pytest.fixture
def explain(tmp_path, capsys):
    def run(saved, request=None, policy=None):
        arguments = ["explain"]
        for flag, content in ((None, saved), ("--request", request), ("--config", policy)):
            if content is not None:
                path = tmp_path / str(flag).strip("-")
                path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
                arguments += [flag, str(path)] if flag else [str(path)]
        return main(arguments), "".join(capsys.readouterr())

    return run


def test_check_exits_0_or_2(tmp_path, capsys):
    assert [main(["check", str(path)]) for path in (ROOT / "policies.yaml", tmp_path / "none", tmp_path)] == [0, 2, 2]
    assert "No such file" in capsys.readouterr().err


def test_a_busy_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        flags = ["--upstream", "http://127.0.0.1:9/v1", "--ops-port", "0", "--port", str(busy.getsockname()[1])]
        done = subprocess.run(
            [sys.executable, "-m", "proxy", "serve", *flags], capture_output=True, text=True, cwd=ROOT
        )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "already in use" in done.stderr


async def test_flags_beat_variables_which_beat_the_file(provider, http):
    policy = {"mode": "enforce", "upstream": {"base_url": "http://127.0.0.1:9/v1"}}
    env = os.environ | {"TOOLMEND_MODE": "shadow", "TOOLMEND_UPSTREAM": "http://127.0.0.1:9/v2"}
    async with Proxy(provider.url, policy, env=env) as proxy, http.get(f"{proxy.ops}/status") as status:
        assert (await status.json())["mode"] == "shadow"
        assert (
            f"front of {provider.url}" in proxy.log.read_text()
            and f"OPENAI_BASE_URL={proxy.url}/v1" in proxy.log.read_text()
        )


def test_explain_a_request(explain):
    history = [wire.chat_message(GOOD, 1), {"role": "tool", "tool_call_id": "call_1_0", "content": DOWN}]
    status, said = explain(REQUEST | {"messages": history}, policy={"defaults": {"effect": "read"}})
    assert status == 0 and "counts as tool_failure" in said and "replay:attempt_2 (get_weather)" in said
    assert "Nothing would change" in explain(REQUEST)[1]
    said = explain(REQUEST | {"messages": history}, policy={"mode": "shadow"})[1]
    assert "no replay" in said and "only be reported" in said


def test_explain_a_reply(explain):
    sloppy = wire.chat_whole(wire.chat_message(SLOPPY, 1), "tool_calls")
    assert '{"city":"Paris","days":3}' in explain(sloppy, REQUEST)[1]
    assert "repair:syntax" in explain(sloppy)[1]
    assert explain(sloppy, sloppy)[0] == 2
    assert "reprompt:cut_off" in explain(b"".join(wire.response_events(wire.response(CUT_OFF))))[1]


def test_explain_tells_the_api_by_the_reply_and_finds_a_call_in_reasoning(explain):
    assert "repair:syntax" in explain(wire.response(SLOPPY) | {"metadata": {"choices": 1}})[1]
    thought = wire.Say(reasoning='<tool_call>{"name": "look", "arguments": {}}</tool_call>')
    assert "lift:hermes (look)" in explain(wire.chat_whole(wire.chat_message(thought, 1), "stop"))[1]


def test_explain_messages(explain):
    request = {"messages": [], "tools": [wire.messages_tool(wire.tool("get_weather", city="string", days="integer"))]}
    result = {"type": "tool_result", "tool_use_id": "call_1_0", "content": DOWN, "is_error": True}
    history = [
        {"role": "assistant", "content": wire.messages_whole(GOOD)["content"]},
        {"role": "user", "content": [result]},
    ]
    assert "replay:attempt_2" in explain(request | {"messages": history}, policy={"defaults": {"effect": "read"}})[1]
    assert '{"city":"Paris","days":3}' in explain(b"".join(wire.messages_events(SLOPPY)), request)[1]
    assert "reprompt:cut_off" in explain(wire.messages_whole(CUT_OFF), request)[1]
    assert "reprompt:cut_off" in explain(b"".join(wire.messages_events(CUT_OFF)))[1]
    assert "Nothing would change" in explain(wire.messages_whole(GOOD), request)[1]


@pytest.mark.parametrize(("saved", "cause"), [(b"{oops", "not JSON"), ({"a": 1}, "expected a request")])
def test_explain_names_what_it_cannot_read(explain, saved, cause):
    status, said = explain(saved)
    assert status == 2 and cause in said
