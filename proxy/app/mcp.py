"""`toolmend mcp`: the policy as it holds for one stdio server."""

import os
import sys
from collections.abc import Sequence

from proxy.app.terminal import printable
from proxy.core import ids
from proxy.core.errors import CommandError
from proxy.core.policy import mcp_names
from proxy.core.policy.settings import McpServer, Policy

_A_YEAR = 365 * 24 * 3600.0


def name_for(command: Sequence[str], given: str | None) -> str:
    """With no name, servers share their locks only if they have the same command."""
    return given or f"stdio-{ids.digest(*command)[:8]}"


def credential_for(given_name: str | None) -> str:
    """A stored answer goes only to a wrapper with the same credential.

    One command may serve another account in another folder or environment. Only a name says that it doesn't.
    """
    return "" if given_name else ids.digest(os.path.realpath("."), *map("=".join, sorted(os.environ.items())))


def policy_for(name: str, policy: Policy) -> Policy:
    """With the server under `mcp`, and with no limit on a call's time that nobody has stated."""
    if os.name != "posix":
        raise CommandError("mcp needs the process groups of Linux or macOS")
    keys = [key for key in policy.tools if mcp_names.is_qualified(key)]
    if keys and not any(mcp_names.is_for(key, name) for key in keys):
        print(printable(f"toolmend: warning: no key under tools is for mcp:{name}; check --name"), file=sys.stderr)
    limits = policy.limits
    if "max_stream" not in limits.model_fields_set:
        limits = limits.model_copy(update={"max_stream": _A_YEAR})
    return policy.rebuilt(mcp={name: McpServer()} | policy.mcp, limits=limits)
