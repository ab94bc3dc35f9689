"""The example agents, on their real libraries. EXAMPLES_PYTHON is a Python with examples/requirements.txt."""

import asyncio
import json
import os
import re
import sys

import pytest
from aiohttp import web

from proxy.core.shortening.pager import PAGER
from proxy.core.shortlist.finder import FINDER
from proxy.server import policy_file as policy
from tests.rig import ROOT, missing, program, wire
from tests.rig.mcp_server import McpServer
from tests.rig.servers import Proxy, answering
from tests.rig.small_window import SmallWindow, report
from tests.rig.talk import offered, results_in

EXAMPLES = ROOT / "examples"


def runner(script):
    if script.suffix == ".mjs":
        return program("node") if (EXAMPLES / "node_modules").exists() else missing("examples/package.json")
    if script.name.startswith("openai_sdk"):
        return sys.executable
    return os.environ.get("EXAMPLES_PYTHON") or missing("examples/requirements.txt")


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*_agent.*")), ids=lambda script: script.stem)
async def test_a_tool_that_fails_twice_costs_two_model_calls(running, provider, script):
    effect = policy.load(EXAMPLES / "policies.yaml").rules("get_weather").effect
    proxy = await running({"tools": {"get_weather": {"effect": effect, "retry": {"wait": "1ms"}}}})
    provider.play(wire.call("get_weather", "{'city': 'Paris',}"), wire.Say("Sunny."))
    env = os.environ | {"OPENAI_BASE_URL": f"{proxy.url}/v1", "OPENAI_API_KEY": script.stem}
    agent = await asyncio.create_subprocess_exec(runner(script), script, env=env, stdout=asyncio.subprocess.PIPE)
    assert (await agent.communicate())[0].decode().splitlines()[-1] == "Sunny."
    assert len(provider.raw) == 2 and [text for _, text in results_in(provider.bodies[1])] == ["Paris: 18°C and sunny"]


@pytest.mark.parametrize(
    ("script", "paging", "answer"),
    [
        ("openai_sdk_agent.py", True, "31 degrees"),
        ("openai_sdk_agent.py", False, "I can't tell."),
        ("langchain_agent.py", True, "31 degrees"),
    ],
)
async def test_an_agent_answers_from_the_middle_of_a_300_kb_result(running, provider, tmp_path, script, paging, answer):
    rows = [f"Station {n:05}: 12 degrees, dry\n" for n in range(10_000)]
    rows[5000:5009] = ["Lutetia: 31 degrees\n"] * 9  # no word of the question finds these, and they don't stand out
    (report := tmp_path / "report").write_text("".join(rows))

    async def model(request):
        """It knows only what the request tells it."""
        body = provider.bodies[-1]
        seen = "".join(text for _, text in results_in(body))
        say = wire.Say("I can't tell.") if seen else wire.call("get_weather", {"city": "Paris"})
        if fact := re.search(r"Lutetia: (\d+ degrees)", seen):
            say = wire.Say(fact[1])
        elif PAGER in offered(body):
            say = wire.call(PAGER, {"result": re.search(r"result \W?([\w#-]+)", seen)[1], "find": "lutetia"})
        reply = wire.chat_whole(wire.chat_message(say, len(provider.raw)), "tool_calls" if say.calls else "stop")
        return await answering(200, json.dumps(reply).encode())(request)

    results = {} if paging else {"paging": False, "max_chars": 100_000}
    proxy = await running({"tools": {"get_weather": {"effect": "read", "retry": {"wait": "1ms"}, "results": results}}})
    provider.play(model)
    env = os.environ | {"OPENAI_BASE_URL": f"{proxy.url}/v1", "OPENAI_API_KEY": "key", "WEATHER_REPORT": str(report)}
    path = EXAMPLES / script
    agent = await asyncio.create_subprocess_exec(runner(path), path, env=env, stdout=asyncio.subprocess.PIPE)
    assert (await agent.communicate())[0].decode().splitlines()[-1] == answer
    assert report.stat().st_size > 300_000 and max(map(len, provider.raw)) < 130_000


@pytest.mark.parametrize("through_proxy", [True, False])
async def test_an_agent_finishes_a_run_of_ten_times_its_window(running, provider, tmp_path, through_proxy):
    def model(body):
        """It wants five reports, and then answers from the last."""
        results = [text for _, text in results_in(body) if "Error" not in text]
        if len(results) < 5:
            return wire.call("get_weather", {"city": "Porto"})
        return wire.Say(re.search(r"Porto: (\d+ degrees)", results[-1])[1])

    (path := tmp_path / "report").write_text(report(31, rows=1000))
    server, base = SmallWindow(provider, 4000), (await running()).url if through_proxy else provider.url
    assert 5 * path.stat().st_size > 10 * 4 * server.tokens
    provider.play(server.saying(model))
    env = os.environ | {"OPENAI_BASE_URL": f"{base}/v1", "OPENAI_API_KEY": "small", "WEATHER_REPORT": str(path)}
    script, pipe = EXAMPLES / "openai_sdk_agent.py", asyncio.subprocess.PIPE
    agent = await asyncio.create_subprocess_exec(runner(script), script, env=env, stdout=pipe, stderr=pipe)
    said, complaint = await agent.communicate()
    assert said == b"31 degrees\n" if through_proxy else b"maximum context length" in complaint


@pytest.mark.parametrize(("through_gateway", "model_calls"), [(True, 2), (False, 4)])
async def test_a_flaky_mcp_server_costs_no_extra_turn_through_the_gateway(
    running, provider, through_gateway, model_calls
):
    python = runner(script := EXAMPLES / "openai_agents_mcp.py")

    async def model(request):
        """It calls the tool until it has the weather."""
        known = "18°C" in str(results_in(provider.bodies[-1]))
        say = wire.Say("Sunny.") if known else wire.call("get_weather", {"city": "Paris"})
        return await answering(200, wire.response(say, len(provider.raw)))(request)

    provider.play(model)
    async with McpServer(EXAMPLES / "mcp_weather.py") as server:
        rules = {"get_weather": {"effect": "read", "retry": {"wait": "1ms"}}}
        proxy = await running({"mcp": {"weather": {"url": server.url}}, "tools": rules})
        base, mcp = (proxy.url, f"{proxy.url}/mcp/weather") if through_gateway else (provider.url, server.url)
        env = os.environ | {"OPENAI_BASE_URL": f"{base}/v1", "OPENAI_API_KEY": "key", "MCP_URL": mcp}
        agent = await asyncio.create_subprocess_exec(python, script, env=env, stdout=asyncio.subprocess.PIPE)
        assert (await agent.communicate())[0].decode().splitlines()[-1] == "Sunny."
    assert len(provider.raw) == model_calls


async def test_an_agent_with_200_tools_gets_one_from_outside_the_first_shortlist(running, provider):
    def model(body):
        if "18°C" in str(results_in(body)):
            return wire.Say("Mild.")
        if "read_thermometer" in offered(body):
            return wire.call("read_thermometer", {"city": "Paris"})
        return wire.call(FINDER, {"query": "degrees"})

    python = runner(script := EXAMPLES / "openai_agents_mcp.py")
    provider.play(SmallWindow(provider, 4000).saying(model))
    async with McpServer("tests/rig/mcp_archive.py") as server:
        given = {"OPENAI_BASE_URL": f"{(await running()).url}/v1", "OPENAI_API_KEY": "many", "MCP_URL": server.url}
        agent = await asyncio.create_subprocess_exec(
            python, script, env=os.environ | given, stdout=asyncio.subprocess.PIPE
        )
        assert (await agent.communicate())[0].decode().splitlines()[-1] == "Mild."
    assert len(provider.bodies[0]["tools"]) == 200 and "read_thermometer" not in offered(provider.bodies[1])


@pytest.mark.parametrize(("way", "refunds"), [("direct", 2), ("proxied", 1), ("killed in between", 1)])
async def test_a_refund_that_times_out_after_it_has_paid(provider, way, refunds):
    paid, rule = [], policy.load(EXAMPLES / "policies.yaml").rules("refund").once

    async def payments(request):
        paid.append(json.loads(await request.content.read()))
        if way == "killed in between":
            proxy.kill()
            await proxy.__aenter__()
        return web.Response(status=504) if len(paid) == 1 else web.Response(text="Refunded.")

    async def model(request):
        """It tries again after an error, unless it is told not to."""
        last = [text for _, text in results_in(provider.bodies[-1])][-1:]
        stops = last and ("Refunded" in last[0] or "Do not call it again" in last[0])
        say = wire.Say("Finished.") if stops else wire.call("refund", {"order_id": "A1", "cents": 500})
        return await provider.answer(request, say)

    provider.backend = payments
    provider.play(model)
    async with Proxy(f"{provider.url}/v1", {"tools": {"refund": {"once": {"by": rule.by}}}}) as proxy:
        base = provider.url if way == "direct" else proxy.url
        given = {"OPENAI_BASE_URL": f"{base}/v1", "OPENAI_API_KEY": "key", "PAYMENTS_URL": f"{provider.url}/backend"}
        command = sys.executable, EXAMPLES / "refunds.py"
        agent = await asyncio.create_subprocess_exec(*command, env=os.environ | given, stdout=asyncio.subprocess.PIPE)
        assert (await agent.communicate())[0] == b"Finished.\n"
    assert paid == [{"order_id": "A1", "cents": 500}] * refunds


@pytest.mark.parametrize(
    ("library", "decisions", "asked", "paid"),
    [
        *(
            (library, "reject approve approve", [("G1", 5000), ("G1", 500), ("G1", 500)], ["G1 500"])
            for library in ("langchain", "openai_agents", "pydantic_ai")
        ),
        ("langchain", "G2 approve approve", [("G1", 500), ("G2", 500), ("G1", 5)], ["G2 500", "G1 5"]),
        ("langchain", "G1 approve", [("G1", 5000), ("G1", 500)], ["G1 500"]),
    ],
)
async def test_a_refund_that_a_person_reviews_is_paid_one_time(provider, library, decisions, asked, paid):
    provider.play(*(wire.call("refund", {"order": order, "cents": cents}) for order, cents in asked), wire.Say("Done."))
    async with Proxy(f"{provider.url}/v1", {"tools": {"refund": {"once": {"by": ["order"]}}}}) as proxy:
        env = os.environ | {"OPENAI_BASE_URL": f"{proxy.url}/v1", "OPENAI_API_KEY": "key", "LANGSMITH_TRACING": "false"}
        command = runner(ROOT / "tests/rig/reviewed_agent.py"), "-P", ROOT / "tests/rig/reviewed_agent.py", library
        agent = await asyncio.create_subprocess_exec(
            *command, *decisions.split(), env=env, stdout=asyncio.subprocess.PIPE
        )
        assert (await agent.communicate())[0].decode().splitlines() == paid and agent.returncode == 0
