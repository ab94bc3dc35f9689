"""`tools` and `tool_choice`. The two APIs differ only in that Chat Completions nests each under its type."""

from collections.abc import Mapping
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.frozen import Value
from proxy.core.loop.commands import OfferedTools
from proxy.core.resilience.mask import Mask
from proxy.core.schemas.schema import Schema
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.catalog import name_of, without
from proxy.dialects.content import output_schema
from proxy.dialects.document import Document
from proxy.dialects.quirks import REQUIRED_CHOICES


class Declared(Value, frozen=True):
    tools: Mapping[str, Schema | None] = {}
    partial: bool = False
    namespaces: Mapping[str, str] = {}


def read_tools(value: Any, _raw: Verbatim) -> Declared:
    """A tool in a namespace goes by its own name, unless another tool has that."""
    tools: dict[str, Schema | None] = {}
    namespaces: dict[str, str] = {}
    for tool in objects_in(value):
        if name := name_of(tool):
            tools[name] = _schema(tool)
        elif name := text_of(object_of(tool.get("function")).get("name")):
            tools[name] = None  # a provider's own kind, such as Kimi's builtin_function
    for group in objects_in(value):
        for tool in objects_in(group.get("tools")) if group.get("type") == "namespace" else ():
            if (name := name_of(tool)) and name not in tools:
                tools[name], namespaces[name] = _schema(tool), text_of(group.get("name"))
            elif namespaces.pop(name, None) is not None:
                tools[name] = None  # two namespaces have it, so its calls pass as they are
    return Declared(tools, any(tool.get("type") == "tool_search" for tool in objects_in(value)), namespaces)


def read_toolset(fields: Json, form: Any, partial: bool = False) -> ToolSet:
    """`form` is the response format."""
    declared = fields.get("tools") or Declared()
    if not isinstance(declared, Declared):
        raise NotInspected("unreadable_body")
    if not form and fields.keys().isdisjoint(("tool_choice", "parallel_tool_calls")):
        return ToolSet(declared.tools, partial=declared.partial or partial, namespaces=declared.namespaces)
    choice = _spelled_out(fields.get("tool_choice"))
    allowed, forced, required = None, None, choice in REQUIRED_CHOICES
    if choice == "none":
        allowed = frozenset[str]()
    elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = frozenset(map(name_of, objects_in(_inner(choice).get("tools"))))
        required = _inner(choice).get("mode") in REQUIRED_CHOICES
    elif isinstance(choice, dict) and (forced := name_of(choice) or None):
        allowed, required = frozenset((forced,)), True
    one_call, unseen = fields.get("parallel_tool_calls") is False, declared.partial or partial
    toolset = ToolSet(declared.tools, allowed, required, forced, unseen, False, declared.namespaces, one_call)
    if form and object_of(form).get("type", "text") != "text":
        return toolset.replace(wants_format=True, output=output_schema(form))
    return toolset


def tool_changes(document: Document, offered: OfferedTools, nested: bool) -> Json:
    """The fields that differ from the request's own."""
    if not (offered.mask.tools or offered.hidden or offered.left_out) or not document.fields.get("tools"):
        return {}
    tools = objects_in(exact_json.loads(document.raw("tools")))
    tools = without(tools, offered.left_out) if offered.left_out else tools
    for one in offered.hidden:
        function = {"name": one.name, "description": one.description, "parameters": one.parameters}
        tools.append({"type": "function"} | ({"function": function} if nested else function | {"strict": False}))
    changes: Json = {"tools": tools} if offered.hidden or offered.left_out else {}
    if offered.mask.tools:
        changes |= _masked(tools, offered.mask, _spelled_out(document.fields.get("tool_choice")), nested)
    return changes


def _masked(tools: list[Json], mask: Mask, choice: Any, nested: bool) -> Json:
    kept = without(tools, mask.tools)
    changes: Json = {} if mask.narrow else {"tools": kept}
    if not kept and not mask.narrow:
        return {"tools": None, "tool_choice": None, "parallel_tool_calls": None}
    if object_of(choice).get("type") == "allowed_tools":
        limit = _inner(object_of(choice))
        entries = [one for one in objects_in(limit.get("tools")) if name_of(one) not in mask.tools]
    elif mask.narrow and not isinstance(choice, dict):
        limit = {"mode": "required" if choice in REQUIRED_CHOICES else "auto"}
        entries = [_reference(tool, nested) for tool in kept]
    else:
        return changes
    limit = limit | {"tools": entries}
    narrowed = {"type": "allowed_tools"} | ({"allowed_tools": limit} if nested else limit)
    return changes | {"tool_choice": narrowed if entries else "none"}


def _spelled_out(choice: Any) -> Any:
    """Some servers take {"type": "any"} for the plain word."""
    kind = object_of(choice).get("type")
    return kind if kind in ("auto", "none", *REQUIRED_CHOICES) else choice


def _schema(tool: Json) -> Schema | None:
    return None if tool.get("type") == "custom" else Schema(_inner(tool).get("parameters"))


def _inner(value: Json) -> Json:
    inner = value.get(text_of(value.get("type")) or "function")
    return inner if isinstance(inner, dict) else value


def _reference(tool: Json, nested: bool) -> Json:
    kind = tool.get("type", "function")
    if nested and name_of(tool):
        return {"type": kind, kind: {"name": name_of(tool)}}
    return {"type": kind} | {key: tool[key] for key in ("name", "server_label") if key in tool}
