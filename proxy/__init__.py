"""toolmend: a sidecar proxy that makes an agent's tool calls dependable."""

__version__ = "0.3.0"
