"""An MCP server with 200 tools. Its argument is the port."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("archive", log_level="CRITICAL")


def look_up(city: str) -> str:
    return f"{city}: 18°C"


for number in range(199):
    server.add_tool(look_up, f"get_record_{number}", "Gives one record from the archive.")
server.add_tool(look_up, "read_thermometer", "Gives the degrees outdoors.")
server.run("streamable-http", port=int(sys.argv[1]))
