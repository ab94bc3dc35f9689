"""The OpenAI Agents SDK with the tools of the MCP server at MCP_URL, such as mcp_weather.py."""

import asyncio
import os

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from weather import QUESTION


async def main() -> None:
    async with MCPServerStreamableHttp({"url": os.environ["MCP_URL"]}) as server:
        agent = Agent(name="Weather", model=os.getenv("MODEL", "gpt-4o-mini"), mcp_servers=[server])
        print((await Runner.run(agent, QUESTION)).final_output)


set_tracing_disabled(True)  # its traces would go to OpenAI directly, whatever the provider
asyncio.run(main())
