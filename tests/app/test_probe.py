import asyncio
import json
import socket

import aiohttp
import pytest
from aiohttp import web

from proxy.app.cli import main
from proxy.app.probe.model_server import Answer
from proxy.app.probe.scoring import score
from proxy.app.probe.tasks import TASKS
from tests.rig import wire
from tests.rig.servers import answering

BY_NAME = {task.name: task for task in TASKS}
ALL_RIGHT, ALL_FAILED = {"right": 12, "wrong": 0, "failed": 0}, {"right": 0, "wrong": 0, "failed": 12}


def rightly(task):
    return wire.Say(task.answer, [(name, json.dumps(arguments)) for name, arguments in task.calls])


def in_text(task):
    calls = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in task.calls)
    return wire.Say(task.answer + "\n".join(f"<tool_call>{call}</tool_call>" for call in calls))


def whole(say):
    return wire.chat_whole(wire.chat_message(say, 1), wire.finish(say), 1)


@pytest.fixture
def serve(provider):
    """Has the provider play a model, which maps a task to its reply."""

    def start(model, tools="accepted"):
        async def handle(request):
            if request.method == "GET":
                return web.json_response({"data": [{"id": "m", "max_model_len": 8192}]})
            body = json.loads(provider.raw[-1])
            if body["model"] != "m" or ("tools" in body and tools == "refused"):
                return web.json_response({"error": {"message": "m does not support tools"}}, status=400)
            task = next((one for one in TASKS if json.dumps(one.question)[1:-1] in json.dumps(body["messages"])), None)
            dropped = "tools" in body and tools == "ignored"
            usage = {"prompt_tokens": 99 if "tools" in body and not dropped else 9, "completion_tokens": 1}
            return web.json_response(whole(model(task) if task and not dropped else wire.Say("Hi.")) | {"usage": usage})

        provider.play(handle)

    return start


@pytest.fixture
def probe(provider, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setattr("proxy.app.probe.trial.TIMEOUT", aiohttp.ClientTimeout(total=30))

    async def run(*flags):
        status = await asyncio.to_thread(main, ["probe", "--upstream", f"{provider.url}/v1", "--model", "m", *flags])
        return status, *capsys.readouterr()

    return run


async def test_a_sound_model_is_told_of_no_gain_and_asked_each_task_once(serve, probe, provider):
    serve(rightly)
    status, out, err = await probe()
    assert (status, err) == (0, "") and "No gain: this model gets every task right" in out
    assert [sum(json.dumps(task.question).encode() in raw for raw in provider.raw) for task in TASKS] == [1] * 12
    assert {request.headers["Authorization"] for request in provider.requests} == {"Bearer sk-secret"}


async def test_a_model_that_is_right_at_its_second_try_shows_no_gain(serve, probe):
    asked = []
    serve(lambda task: rightly(task) if task in asked else asked.append(task) or wire.Say("No."))
    found = json.loads((await probe("--json"))[1])
    assert found["direct"] == found["proxied"] == ALL_FAILED and found["verdict"].startswith("No gain")


@pytest.mark.parametrize(("tools", "direct"), [("accepted", 2), ("refused", 0), ("ignored", 0)])
async def test_it_finds_the_gain_what_the_server_supports_and_a_valid_policy(serve, probe, tmp_path, tools, direct):
    serve(in_text, tools)
    found = json.loads((await probe("--json"))[1])
    assert (found["direct"]["right"], found["proxied"], found["gain"]) == (direct, ALL_RIGHT, 12 - direct)
    supports = found["supports"]
    assert (supports["tools"], supports["context_window"]) == (tools, 8192)
    assert supports["call_parsing"] == ("no" if direct else "unknown")
    assert supports["constraints"]["json_schema"] == "ignored"
    (policy := tmp_path / "policy.yaml").write_text(found["policy"])
    assert main(["check", str(policy)]) == 0 and ("tools: prompt" in found["policy"]) == (not direct)


async def test_each_mistake_is_one_line_that_says_what_to_do(serve, probe, provider):
    serve(rightly)
    found = {"such as 'm'": await probe("--model", "other")}
    with socket.socket() as closed:  # it is bound and doesn't listen, so no other test's server can take its port
        closed.bind(("127.0.0.1", 0))
        found["server runs"] = await probe("--upstream", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    provider.play(answering(401, {"error": {"message": "sk-secret is wrong"}}))
    found["refuses the key in OPENAI_API_KEY"] = await probe()
    provider.play(answering(404, b"404 page not found"))
    found["ends in /v1"] = await probe("--upstream", provider.url)
    for advice, (status, out, err) in found.items():
        assert (status, out, err.count("\n")) == (1, "", 1) and advice in err and "sk-secret" not in err


@pytest.mark.parametrize(
    ("task", "say", "wanted"),
    [
        ("one string", wire.call("get_tide", {"harbour": "bergen"}), "right"),
        ("one string", wire.call("get_tide", {"harbour": "Oslo"}), "wrong"),
        ("one string", wire.call("get_tide", "{'harbour': 'Bergen'}"), "failed"),
        ("boolean", wire.call("set_sprinkler", {"zone": "4", "enabled": False}), "failed"),
        ("parallel calls", wire.call("get_tide", {"harbour": "Dover"}), "failed"),
        ("parallel calls", wire.Say(calls=[("get_tide", '{"harbour": "Dover"}')] * 2), "wrong"),
        ("no tool fits", wire.call("renew_loan", {"loan_id": 1, "weeks": 1}), "wrong"),
        ("no tool fits", wire.Say('{"name": "set_oven", "arguments": {"mode": "Rome"}}'), "failed"),
    ],
)
def test_a_reply_is_marked_as_a_strict_agent_would_take_it(task, say, wanted):
    assert score(BY_NAME[task], Answer(200, json.dumps(whole(say)).encode())) == wanted


async def test_a_template_that_drops_past_calls_is_reported_with_its_remedy(provider, serve, probe, monkeypatch):
    serve(in_text)
    monkeypatch.setattr(provider, "properties", {"chat_template_caps": {"supports_tool_calls": False}})
    said = str(await probe())
    assert "drops past calls" in said and "  tools: prompt" in said
