"""The coding agents that need more than the libraries' variables. Another agent is a row here.

Their own files are only read. What changes goes into arguments, variables or a file that lasts for one run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from proxy.app.run.agents import claude_code, codex, opencode, qwen_code
from proxy.app.run.apis import ANTHROPIC, OPENAI
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import Configured


@dataclass(frozen=True)
class Agent:
    read: Callable[[Launch, str], Configured]  # it also gets the upstream that a flag or the policy states
    point: Callable[[Launch, Target], Launch]


AGENTS = {
    "claude": Agent(lambda *_: Configured(ANTHROPIC), claude_code.point),
    "codex": Agent(codex.read, codex.point),
    "opencode": Agent(opencode.read, opencode.point),
    "qwen": Agent(
        lambda launch, _: Configured(ANTHROPIC if launch.value_of("--auth-type") == "anthropic" else OPENAI),
        qwen_code.point,
    ),
}
_ANY_PROGRAM = Agent(lambda *_: Configured(), lambda launch, _: launch)


def agent_for(launch: Launch) -> Agent:
    return AGENTS.get(Path(launch.command[0]).stem, _ANY_PROGRAM)
