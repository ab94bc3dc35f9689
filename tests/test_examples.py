"""The example agents, on their real libraries. EXAMPLES_PYTHON is a Python with examples/requirements.txt."""

import asyncio
import os
import sys

import pytest

from proxy.app import policy_file as policy
from tests.rig import ROOT, missing, program, wire
from tests.rig.talk import results_in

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
