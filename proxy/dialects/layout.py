"""Where each API keeps the parts of a request. In all else the three are alike enough to share every rewrite."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from proxy.core.frozen import Value
from proxy.dialects.base import Json, object_of, objects_in, text_of

CALLS = ("function_call", "custom_tool_call", "tool_use")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_result")
REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls", "max_tool_calls")


class Layout(Value, frozen=True, eq=False):
    history_field: str
    system_field: str = ""  # none if the system prompt is a message
    schema_field: str = "parameters"
    text_type: str = "text"  # of a part of a user's message
    stop_field: str = ""
    free_choice: Any = "auto"


CHAT = Layout("messages", stop_field="stop")
RESPONSES = Layout("input", system_field="instructions", text_type="input_text")
MESSAGES = Layout("messages", "system", "input_schema", stop_field="stop_sequences", free_choice={"type": "auto"})


def functions_in(tools: Any, layout: Layout) -> Iterator[Json]:
    """The object that holds the name and the schema of each tool that takes JSON."""
    for tool in objects_in(tools):
        if tool.get("type") == "namespace":
            yield from functions_in(tool.get("tools"), layout)
        elif tool.get("type", "function") == "function" or layout.schema_field in tool:
            yield object_of(tool.get("function")) or tool


def is_result(node: Json) -> bool:
    return node.get("type") in RESULTS or node.get("role") == "tool"


def call_id_field(node: Json) -> str:
    """The field by which a call or a result of the agent's tools is paired. Any other node has none."""
    if not (is_result(node) or node.get("type") in CALLS or "function" in node or "custom" in node):
        return ""
    return next((name for name in ("tool_call_id", "call_id", "tool_use_id", "id") if text_of(node.get(name))), "")


def changed_within(node: Any, fields: Collection[str], change: Callable[[Json], Json]) -> Any:
    """A copy in which the node, and every object that these fields lead to, has been changed."""
    if isinstance(node, list):
        return [changed_within(one, fields, change) for one in node]
    if not isinstance(node, dict):
        return node
    return change(node | {name: changed_within(node[name], fields, change) for name in fields if name in node})


def parts_within(node: Any, fields: Collection[str]) -> Iterator[Json]:
    """The objects that `changed_within` would change, in the order in which they stand."""
    for one in [node] if isinstance(node, dict) else objects_in(node):
        yield one
        for name in fields:
            yield from parts_within(one.get(name), fields)
