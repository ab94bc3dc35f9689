"""LangChain. A tool's exception would end the run, so this one raises a ToolException that is handled."""

import os

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from weather import QUESTION, forecast


@tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    try:
        return forecast(city)
    except ConnectionError as error:
        raise ToolException(f"Error: {error}") from error


get_weather.handle_tool_error = True
agent = create_agent(ChatOpenAI(model=os.getenv("MODEL", "gpt-4o-mini")), [get_weather])
print(agent.invoke({"messages": [{"role": "user", "content": QUESTION}]})["messages"][-1].text)
