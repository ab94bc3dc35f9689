"""Tools, calls and results as text, for a model whose server has no support for tools."""

import re
from collections.abc import Sequence
from typing import Any

from proxy.core import exact_json
from proxy.core.schemas.portable import portable_schemas
from proxy.core.values import ModelRequest, ToolSet, Turn

RESULT_START = "<tool_response>"
OPENING = "Begin."  # for a history that starts with the model, which strict templates refuse
# A model that reads the results' tag here opens its call with that tag, so only the calls' tag is named.
_HOW_TO_CALL = """To call a tool, reply with its name and arguments as JSON inside <tool_call></tool_call> tags:
<tool_call>
{"name": "tool_name", "arguments": {"argument_name": "value"}}
</tool_call>
For several calls, write one <tool_call> block for each."""
# What could end a result's block or its turn. In JSON these stand only inside strings, where they can be escaped.
_MARKUP = re.compile(r"<|\[(?=/?[A-Z_]{3,}\])")


def has_tools_for_prompt(request: ModelRequest) -> bool:
    """No call is lifted in a conversation that the provider keeps, so there a call in text would pass for an answer."""
    if request.provider_appends:
        return False
    return bool(request.toolset.tools) or any(isinstance(entry, Turn) and entry.calls for entry in request.history)


def instructions(tools: Sequence[tuple[str, str, Any]], toolset: ToolSet) -> str:
    """Each tool is a name, a description and a schema."""
    allowed = [tool for tool in tools if toolset.allowed is None or tool[0] in toolset.allowed]
    schemas = portable_schemas([schema for _, _, schema in allowed])
    offered = [_described(name, said, schema) for (name, said, _), schema in zip(allowed, schemas, strict=True)]
    if not offered:
        return ""
    when = "You must call a tool now." if toolset.required else "If no tool is needed, answer in plain text."
    return "You have these tools:\n\n" + "\n\n".join(offered) + f"\n\n{_HOW_TO_CALL} {when}"


def call_text(name: str, arguments: str) -> str:
    return f'<tool_call>\n{{"name": {exact_json.dumps(name)}, "arguments": {_sealed(arguments or "{}")}}}\n</tool_call>'


def result_text(text: str, failed: bool) -> str:
    said = f'{{"error": {_sealed(text)}}}' if failed else _sealed(text)
    return f"{RESULT_START}\n{said}\n</tool_response>"


def _sealed(text: str) -> str:
    """As JSON with no markup in it, which loses nothing and which nothing can break out of."""
    try:
        exact_json.loads(text)
    except exact_json.UNREADABLE:
        text = exact_json.dumps(text)
    return _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _described(name: str, description: str, root: dict[str, Any]) -> str:
    notes = [f"  {path}: {note}" for path, note in _notes(root, "") if path]
    heading = f"{name}: {description}" if description else name
    return "\n".join([heading, f"  arguments: {{{_fields(root)}}}", *notes])


def _fields(node: dict[str, Any]) -> str:
    required = node.get("required", ())
    return ", ".join(
        f"{exact_json.dumps(key)}: {_type(one)}{'' if key in required else ' (optional)'}"
        for key, one in node["properties"].items()
    )


def _type(node: dict[str, Any]) -> str:
    if "enum" in node:
        return " | ".join(map(exact_json.dumps, node["enum"]))
    if "anyOf" in node:
        return " | ".join(map(_type, node["anyOf"]))
    if node.get("properties"):
        return f"{{{_fields(node)}}}"
    return f"[{_type(node['items'])}]" if "items" in node else str(node.get("type", "any"))


def _notes(node: dict[str, Any], path: str) -> list[tuple[str, str]]:
    said = node.get("description", "").strip()
    notes = [(path, said)] if said else []
    for key, inner in node.get("properties", {}).items():
        notes += _notes(inner, f"{path}.{key}".lstrip("."))
    for inner in (*node.get("anyOf", ()), *([node["items"]] if "items" in node else ())):
        notes += _notes(inner, path)
    return notes
