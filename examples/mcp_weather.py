"""The examples' tool as an MCP server, at http://127.0.0.1:PORT/mcp. Its argument is the port, by default 8000."""

import sys

from mcp.server.mcpserver import MCPServer
from weather import forecast

server = MCPServer("weather", log_level="CRITICAL")


@server.tool()
def get_weather(city: str) -> str:
    """The weather in a city."""
    return forecast(city)


server.run("streamable-http", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
