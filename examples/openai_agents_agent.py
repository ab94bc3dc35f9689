"""The OpenAI Agents SDK. It reports a tool's exception by itself."""

import os

from agents import Agent, Runner, function_tool, set_tracing_disabled
from weather import QUESTION, forecast


@function_tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    return forecast(city)


set_tracing_disabled(True)  # its traces would go to OpenAI directly, whatever the provider
agent = Agent(name="Weather", model=os.getenv("MODEL", "gpt-4o-mini"), tools=[get_weather])
print(Runner.run_sync(agent, QUESTION).final_output)
