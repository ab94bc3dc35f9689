"""What particular clients need. A new client is a row here."""

from collections.abc import Mapping
from typing import Literal

from proxy.core.policy.settings import Repair
from proxy.core.value import Value


class KnownClient(Value, frozen=True):
    name: str
    signs: Mapping[str, str]  # how one of these headers starts, in lower case


# These size their context from the last reply's usage, and compact their history when they are told of an overflow.
CLIENTS = (
    KnownClient("Codex", {"User-Agent": "codex", "originator": "codex", "x-codex-turn-metadata": ""}),
    KnownClient("opencode", {"User-Agent": "opencode", "x-opencode-session-id": ""}),
    KnownClient("Qwen Code", {"User-Agent": "qwencode"}),
    KnownClient("Claude Code", {"User-Agent": "claude-cli", "x-claude-code-session-id": ""}),
)


def is_coding_agent(headers: Mapping[str, str]) -> bool:
    signs = (sign for client in CLIENTS for sign in client.signs.items())
    return any(name in headers and headers[name].lower().startswith(start) for name, start in signs)


def usage_way(headers: Mapping[str, str], repair: Repair) -> Literal["sum", "last"]:
    if repair.usage != "auto":
        return repair.usage
    return "last" if is_coding_agent(headers) else "sum"
