"""The name of a tool's breaker. Tools that share a name but not their parameters each have their own."""

import re

from proxy.core.calls.schema import Schema
from proxy.core.values import ToolSet

_NO_SCHEMA = Schema({})
_PARAMETERS = re.compile(r"#[0-9a-f]{16}")


def breaker_name(tool: str, toolset: ToolSet) -> str:
    return f"{tool}#{(toolset.tools.get(tool) or _NO_SCHEMA).digest}"


def tool_of(name: str) -> str:
    """The gateway's breakers, and those in records that name no parameters, have the tool's plain name."""
    return name[:-17] if _PARAMETERS.fullmatch(name, len(name) - 17) else name
