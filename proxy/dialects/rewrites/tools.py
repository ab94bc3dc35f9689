"""The rewrites of a request's tools, and undoing aliases in its reply."""

from collections.abc import Mapping
from copy import deepcopy

from proxy.core.calls import names
from proxy.core.calls.aliases import ALIAS, aliases
from proxy.core.calls.sameness import canonical
from proxy.core.schemas.portable import portable_schemas
from proxy.core.values import ModelReply, ModelRequest, ToolCall, ToolSet, Turn
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import TOOL_FIELDS, changed_within, functions_in

# A tool's name stands only under these fields, and never among a call's arguments.
_LEAD_TO_NAMES = ("tools", "tool_choice", "allowed_tools", "function", "custom", "tool_calls", "content")


def with_portable_schemas(body: Json, wire: WireRequest) -> Json:
    tools, field = deepcopy(body.get("tools")), wire.layout.schema_field
    functions = list(functions_in(tools, wire.layout))
    for function, schema in zip(functions, portable_schemas([one.get(field) for one in functions]), strict=True):
        function[field] = schema
        if function.get("strict"):  # it demands keywords that the portable subset leaves out
            function["strict"] = False
    return body | {"tools": tools} if functions else body


def with_aliases(body: Json, wire: WireRequest) -> Json:
    alias_of = aliases_for(wire.request)

    def renamed(node: Json) -> Json:
        return node | {"name": alias} if (alias := alias_of.get(text_of(node.get("name")))) else node

    fields = body.keys() & ("tools", "tool_choice", wire.layout.history_field)
    return body | {name: changed_within(body[name], _LEAD_TO_NAMES, renamed) for name in fields}


def with_free_choice(body: Json, wire: WireRequest) -> Json:
    if "tool_choice" not in body or not wire.request.toolset.required:
        return body
    free = wire.layout.free_choice
    one_call = object_of(body["tool_choice"]).get("disable_parallel_tool_use")
    return body | {"tool_choice": free | {"disable_parallel_tool_use": True} if one_call else free}


def with_tools_kept(body: Json, wire: WireRequest) -> Json:
    """Masking has taken every tool away, and the provider wants some. A call to a masked one is still turned back."""
    return body if "tools" in body else body | {name: wire.given(name) for name in TOOL_FIELDS if name in wire.fields}


def aliases_for(request: ModelRequest) -> dict[str, str]:
    called = (call.name for entry in request.history if isinstance(entry, Turn) for call in entry.calls if call.name)
    return aliases([*request.toolset.tools, *called])


def under_aliases_too(toolset: ToolSet, request: ModelRequest) -> ToolSet:
    """So that a call in the text is recognised under its alias."""
    known = {alias: toolset.tools[name] for name, alias in aliases_for(request).items() if name in toolset.tools}
    return toolset.replace(tools={**toolset.tools, **known})


def with_own_names(reply: ModelReply, request: ModelRequest) -> ModelReply:
    own = {alias: name for name, alias in aliases_for(request).items()}
    calls, in_text = _renamed(reply.calls, own), reply.text_calls
    return reply.replace(
        calls=calls,
        text_calls=in_text and in_text.replace(calls=_renamed(in_text.calls, own)),
        mended=reply.mended + (ALIAS,) * (calls != reply.calls),
    )


def _renamed(calls: tuple[ToolCall, ...], own: Mapping[str, str]) -> tuple[ToolCall, ...]:
    return tuple(call.replace(name=own.get(names.resolve(call.name, own) or "", call.name)) for call in calls)


def without_duplicates(body: Json, _wire: WireRequest) -> Json:
    """Two tools that differ under one name both stay, since nothing says which the agent would run."""
    tools = objects_in(body.get("tools"))
    unique = {canonical({key: one[key] for key in one if key != "cache_control"}): one for one in tools}
    return body | {"tools": list(unique.values())} if len(unique) < len(tools) else body


def without_empty_parameters(body: Json, wire: WireRequest) -> Json:
    """OpenAI wants `properties` in a schema and Gemini wants them not empty, but both take a tool with no schema."""
    tools, field = deepcopy(body.get("tools")), wire.layout.schema_field
    for function in functions_in(tools, wire.layout):
        schema = object_of(function.get(field))
        if schema.keys() <= {"type", "properties", "required"} and schema.get("properties") == {}:
            del function[field]
    return body | {"tools": tools} if tools else body
