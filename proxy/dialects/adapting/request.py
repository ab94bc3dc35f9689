"""Each adaptation: what in a request calls for it, and how it changes the body."""

from collections.abc import Callable, Iterator
from typing import Any

from proxy.core import exact_json
from proxy.core.request.aliases import aliases
from proxy.core.request.portable import portable_schemas
from proxy.core.request.tool_prompt import has_tools_for_prompt
from proxy.core.values import Adaptation, ModelRequest, Turn
from proxy.dialects.adapting.by_prompt import loses_nothing, with_tools_in_prompt
from proxy.dialects.adapting.layout import Layout, functions_in
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.document import Document

# A tool's name stands only under these keys, and never among a call's arguments.
_LEAD_TO_NAMES = ("tools", "tool_choice", "allowed_tools", "function", "custom", "tool_calls", "content")


def is_changed_by(
    adaptation: Adaptation, body: bytes, document: Document, layout: Layout, request: ModelRequest
) -> bool:
    tools = exact_json.loads(document.raw("tools")) if "tools" in document.fields else None
    match adaptation:
        case Adaptation.PORTABLE_SCHEMAS:
            functions = list(functions_in(tools, layout))
            schemas = [one.get(layout.schema_field) for one in functions]
            return any(one.get("strict") for one in functions) or portable_schemas(schemas) != schemas
        case Adaptation.ALIASES:
            return bool(aliases_for(request))
        case Adaptation.FREE_CHOICE:
            return request.toolset.required
        case Adaptation.WHOLE_CHARACTERS:
            return exact_json.has_half_surrogate(body.decode())
        case Adaptation.TOOLS_BY_PROMPT:
            return has_tools_for_prompt(request) and loses_nothing(exact_json.loads(body), layout)
        case Adaptation.NO_SYSTEM_ROLE:
            return has_tools_for_prompt(request)


def aliases_for(request: ModelRequest) -> dict[str, str]:
    called = (call.name for entry in request.history if isinstance(entry, Turn) for call in entry.calls if call.name)
    return aliases([*request.toolset.tools, *called])


def adapted(written: bytes, adaptations: frozenset[Adaptation], layout: Layout, request: ModelRequest) -> bytes:
    body = exact_json.loads(written)
    if Adaptation.TOOLS_BY_PROMPT in adaptations:
        body = with_tools_in_prompt(body, layout, request.toolset, Adaptation.NO_SYSTEM_ROLE not in adaptations)
    else:
        for adaptation, change in _CHANGES.items():
            if adaptation in adaptations:
                change(body, layout, request)
    text = exact_json.dumps(body)
    whole = Adaptation.WHOLE_CHARACTERS in adaptations
    return exact_json.encode(exact_json.without_half_surrogates(text) if whole else text)


def _make_portable(body: Json, layout: Layout, _request: ModelRequest) -> None:
    functions = list(functions_in(body.get("tools"), layout))
    portable = portable_schemas([function.get(layout.schema_field) for function in functions])
    for function, schema in zip(functions, portable, strict=True):
        function[layout.schema_field] = schema
        if function.get("strict"):  # it demands keywords that the portable subset leaves out
            function["strict"] = False


def _give_aliases(body: Json, layout: Layout, request: ModelRequest) -> None:
    names = aliases_for(request)
    for holder in _holders_of_names([body, *objects_in(body.get(layout.history_field))]):
        if alias := names.get(text_of(holder.get("name"))):
            holder["name"] = alias


def _holders_of_names(nodes: list[Json]) -> Iterator[Json]:
    for node in nodes:
        yield node
        for inner in filter(None, map(node.get, _LEAD_TO_NAMES)):
            nodes += objects_in(inner if isinstance(inner, list) else [inner])


def _free_the_choice(body: Json, layout: Layout, _request: ModelRequest) -> None:
    choice: Any = object_of(body.get("tool_choice"))
    if choice.get("disable_parallel_tool_use"):
        body["tool_choice"] = layout.free_choice | {"disable_parallel_tool_use": True}
    elif "tool_choice" in body:
        body["tool_choice"] = layout.free_choice


_CHANGES: dict[Adaptation, Callable[[Json, Layout, ModelRequest], None]] = {
    Adaptation.PORTABLE_SCHEMAS: _make_portable,
    Adaptation.ALIASES: _give_aliases,
    Adaptation.FREE_CHOICE: _free_the_choice,
}
