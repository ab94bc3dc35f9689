"""The gateway for MCP servers, over Streamable HTTP. Start at route.py."""
