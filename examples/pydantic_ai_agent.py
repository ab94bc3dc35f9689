"""Pydantic AI. It allows a tool one ModelRetry, so this one raises ToolFailed, which has no such limit."""

import os

from pydantic_ai import Agent, ToolFailed
from weather import QUESTION, forecast

agent = Agent(f"openai:{os.getenv('MODEL', 'gpt-4o-mini')}")


@agent.tool_plain
def get_weather(city: str) -> str:
    """The weather in a city."""
    try:
        return forecast(city)
    except ConnectionError as error:
        raise ToolFailed(str(error)) from error


print(agent.run_sync(QUESTION).output)
