"""The name of a tool's breaker. Tools that share a name but not their parameters each have their own."""

import re

from proxy.core import ids
from proxy.core.values import ToolSet

_PARAMETERS = re.compile(r"#[0-9a-f]{16}\Z")


def breaker_name(tool: str, toolset: ToolSet) -> str:
    """Only the parameters' names and types count, since descriptions and enums often vary between requests."""
    schema = toolset.tools.get(tool)
    names = sorted(schema.shape.declared) if schema else []
    properties = schema.root.get("properties") if schema else None
    described = properties.items() if isinstance(properties, dict) else ()
    types = sorted(f"{name}:{one.get('type')}" for name, one in described if isinstance(one, dict))
    return f"{tool}#{ids.digest(*names, *types)[:16]}"


def tool_of(name: str) -> str:
    """The gateway's breakers, and those in records that name no parameters, have the tool's plain name."""
    return _PARAMETERS.sub("", name)
