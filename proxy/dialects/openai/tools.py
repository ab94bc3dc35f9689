"""`tools` and `tool_choice`. The two APIs differ only in that Chat Completions nests each under its type."""

from collections.abc import Mapping
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.schema import Schema
from proxy.core.exact_json import Verbatim
from proxy.core.request.mask import Mask
from proxy.core.value import Value
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.document import Document
from proxy.dialects.quirks import REQUIRED_CHOICES

_OURS = ("function", "custom")
_HIDING = ("tool_search", "namespace")  # they give the model tools that the list doesn't show


class Declared(Value, frozen=True):
    tools: Mapping[str, Schema | None]
    partial: bool


def read_tools(value: Any, _raw: Verbatim) -> Declared:
    tools: dict[str, Schema | None] = {}
    for tool in objects_in(value):
        if name := _name(tool):
            tools[name] = None if tool.get("type") == "custom" else Schema(_inner(tool).get("parameters"))
        elif name := text_of(object_of(tool.get("function")).get("name")):
            tools[name] = None  # a provider's own kind, such as Kimi's builtin_function
    return Declared(tools, any(tool.get("type") in _HIDING for tool in objects_in(value)))


def read_toolset(fields: Json, wants_format: bool, partial: bool = False) -> ToolSet:
    declared = fields.get("tools") or Declared({}, False)
    if not isinstance(declared, Declared):
        raise NotInspected("unreadable_body")
    choice = fields.get("tool_choice")
    allowed, forced, required = None, None, choice in REQUIRED_CHOICES
    if choice == "none":
        allowed = frozenset[str]()
    elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = frozenset(map(_name, objects_in(_inner(choice).get("tools"))))
        required = _inner(choice).get("mode") == "required"
    elif isinstance(choice, dict) and (forced := _name(choice) or None):
        allowed, required = frozenset((forced,)), True
    return ToolSet(declared.tools, allowed, required, forced, declared.partial or partial, wants_format)


def masked(document: Document, mask: Mask, nested: bool) -> Json:
    """The fields that change when tools are hidden."""
    if not mask.tools:
        return {}
    kept = [tool for tool in objects_in(exact_json.loads(document.raw("tools"))) if _name(tool) not in mask.tools]
    changes: Json = {} if mask.narrow else {"tools": kept}
    choice = document.fields.get("tool_choice")
    if not kept and not mask.narrow:
        return {"tools": None, "tool_choice": None, "parallel_tool_calls": None}
    if object_of(choice).get("type") == "allowed_tools":
        limit = _inner(object_of(choice))
        entries = [one for one in objects_in(limit.get("tools")) if _name(one) not in mask.tools]
    elif mask.narrow and not isinstance(choice, dict):
        limit = {"mode": "required" if choice == "required" else "auto"}
        entries = [_reference(tool, nested) for tool in kept]
    else:
        return changes
    limit = limit | {"tools": entries}
    narrowed = {"type": "allowed_tools"} | ({"allowed_tools": limit} if nested else limit)
    return changes | {"tool_choice": narrowed if entries else "none"}


def _inner(value: Json) -> Json:
    inner = value.get(text_of(value.get("type")) or "function")
    return inner if isinstance(inner, dict) else value


def _name(tool: Json) -> str:
    return text_of(_inner(tool).get("name")) if tool.get("type", "function") in _OURS else ""


def _reference(tool: Json, nested: bool) -> Json:
    kind = tool.get("type", "function")
    if nested and _name(tool):
        return {"type": kind, kind: {"name": _name(tool)}}
    return {"type": kind} | {key: tool[key] for key in ("name", "server_label") if key in tool}
