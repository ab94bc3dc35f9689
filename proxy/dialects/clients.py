"""What particular clients need. A new client is a row here."""

from collections.abc import Mapping
from typing import Literal

from proxy.core.policy.settings import Repair
from proxy.core.value import Value


class KnownClient(Value, frozen=True):
    name: str
    signs: Mapping[str, str]  # how one of these headers starts, in lower case
    usage: Literal["sum", "last"]  # `last` for those that size their context from it


CLIENTS = (
    KnownClient("Codex", {"User-Agent": "codex", "originator": "codex", "x-codex-turn-metadata": ""}, "last"),
    KnownClient("opencode", {"User-Agent": "opencode", "x-opencode-session-id": ""}, "last"),
    KnownClient("Qwen Code", {"User-Agent": "qwencode"}, "last"),
    KnownClient("Claude Code", {"User-Agent": "claude-cli", "x-claude-code-session-id": ""}, "last"),
)


def usage_way(headers: Mapping[str, str], repair: Repair) -> Literal["sum", "last"]:
    if repair.usage != "auto":
        return repair.usage
    for client in CLIENTS:
        if any(name in headers and headers[name].lower().startswith(start) for name, start in client.signs.items()):
            return client.usage
    return "sum"
