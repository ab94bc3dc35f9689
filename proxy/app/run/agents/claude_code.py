"""Claude Code reads the variables of Anthropic's SDK, and one more for its window."""

from proxy.app.run.launch import Launch, Target

_WINDOW = "CLAUDE_CODE_MAX_CONTEXT_TOKENS"


def point(launch: Launch, target: Target) -> Launch:
    return launch.with_variables({_WINDOW: str(target.context_window)} if target.context_window else {})
