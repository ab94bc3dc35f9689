"""Pydantic AI. A second error in a row that it reports may end its run, so this tool returns its error."""

import os

from pydantic_ai import Agent
from weather import QUESTION, forecast

agent = Agent(f"openai:{os.getenv('MODEL', 'gpt-4o-mini')}")


@agent.tool_plain
def get_weather(city: str) -> str:
    """The weather in a city."""
    try:
        return forecast(city)
    except ConnectionError as error:
        return f"Error: {error}"


print(agent.run_sync(QUESTION).output)
