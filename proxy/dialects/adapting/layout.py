"""Where an API keeps the things that adapting changes. In all else the three are alike enough to share the code."""

from collections.abc import Iterator
from typing import Any

from proxy.core.value import Value
from proxy.dialects.base import Json, object_of, objects_in


class Layout(Value, frozen=True):
    history_field: str
    system_field: str = ""  # none if the system prompt is a message
    schema_field: str = "parameters"
    text_type: str = "text"  # of a part of a user's message
    stop_field: str = ""
    free_choice: Any = "auto"


def functions_in(tools: Any, layout: Layout) -> Iterator[Json]:
    """The object that holds the name and the schema of each tool that takes JSON."""
    for tool in objects_in(tools):
        if tool.get("type") == "namespace":
            yield from functions_in(tool.get("tools"), layout)
        elif tool.get("type", "function") == "function" or layout.schema_field in tool:
            yield object_of(tool.get("function")) or tool
