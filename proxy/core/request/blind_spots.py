"""Signs that an agent's results are beyond the proxy's sight, so that its operator can be told."""

from proxy.core.values import ModelRequest, ToolResult, Turn


def has_plain_text_history(request: ModelRequest) -> bool:
    """Each reply had to be a call, yet the history holds replies and no call or result."""
    if not request.toolset.required or request.toolset.forced or request.stored:
        return False
    turns = [entry for entry in request.history if isinstance(entry, Turn)]
    results = any(isinstance(entry, ToolResult) for entry in request.history)
    return bool(turns) and not results and not any(turn.calls for turn in turns)
