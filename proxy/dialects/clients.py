"""What particular clients need. A new client is a row here."""

from collections.abc import Mapping
from typing import Literal

from proxy.core.history.rounds import NO_LIMITS, AgentLimits
from proxy.core.policy.settings import Repair

# These size their context from the last reply's usage, and compact their history when they are told of an overflow.
# Each is known by how any one of these headers starts, in lower case.
CODING_AGENTS = {
    "Codex": {"User-Agent": "codex", "originator": "codex", "x-codex-turn-metadata": ""},
    "opencode": {"User-Agent": "opencode", "x-opencode-session-id": ""},
    "Qwen Code": {"User-Agent": "qwencode"},
    "Claude Code": {"User-Agent": "claude-cli", "x-claude-code-session-id": ""},
}


# What a replay must heed, by how the User-Agent starts.
_LIBRARIES = {"agents/": AgentLimits(turns=10), "pydantic-ai/": AgentLimits(counts_errors=True)}


def limits_of(headers: Mapping[str, str]) -> AgentLimits:
    library, slash, _ = headers.get("User-Agent", "").partition("/")
    return _LIBRARIES.get(library.lower() + slash, NO_LIMITS)


def is_coding_agent(headers: Mapping[str, str]) -> bool:
    signs = (sign for agent in CODING_AGENTS.values() for sign in agent.items())
    return any(name in headers and headers[name].lower().startswith(start) for name, start in signs)


def usage_setting(headers: Mapping[str, str], repair: Repair) -> Literal["sum", "last"]:
    if repair.usage != "auto":
        return repair.usage
    return "last" if is_coding_agent(headers) else "sum"
