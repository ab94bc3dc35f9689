"""The coding agents that need more than the libraries' variables. Another agent is a row here.

Each is asked for its resolved settings where it can give them, and its files are never edited. What changes goes into
arguments, variables or a file that lasts for one run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from proxy.app.run.agents import claude_code, codex, opencode, qwen_code
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import AgentSettings


@dataclass(frozen=True)
class CodingAgent:
    read: Callable[[Launch, str], AgentSettings]  # it also gets the upstream that a flag or the policy states
    point: Callable[[Launch, AgentSettings, Target], Launch]
    may_load_env: bool = True  # a `.env` file can give it a base URL


AGENTS = {
    "claude": CodingAgent(claude_code.read, claude_code.point, may_load_env=False),
    "codex": CodingAgent(codex.read, codex.point, may_load_env=False),
    "opencode": CodingAgent(opencode.read, opencode.point),
    "qwen": CodingAgent(qwen_code.read, qwen_code.point),
}
_ANY_PROGRAM = CodingAgent(lambda *_: AgentSettings(), lambda launch, *_: launch)


def agent_for(launch: Launch) -> CodingAgent:
    return AGENTS.get(Path(launch.command[0]).stem, _ANY_PROGRAM)
