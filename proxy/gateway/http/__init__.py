"""The gateway for tools that are HTTP services."""
