"""The way from an agent to a tool's HTTP service."""
