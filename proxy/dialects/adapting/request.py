"""Each adaptation: what in a request calls for it, and how it changes the body."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from proxy.core import exact_json, ids
from proxy.core.exact_json import Verbatim
from proxy.core.request.aliases import aliases
from proxy.core.request.portable import portable_schema
from proxy.core.request.tool_prompt import has_tools_for_prompt
from proxy.core.values import Adaptation, ModelRequest, Turn
from proxy.dialects.adapting.by_prompt import with_tools_in_prompt
from proxy.dialects.adapting.layout import Layout, functions_in
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.document import Document
from proxy.dialects.quirks import THINKING_FIELDS

SCHEMA_CACHE_CHARS = 2_000_000
# A tool's name stands only under these keys, and never among a call's arguments.
_LEAD_TO_NAMES = ("tools", "tool_choice", "allowed_tools", "function", "custom", "tool_calls", "content")


def cause_for(
    adaptation: Adaptation, body: bytes, document: Document, layout: Layout, request: ModelRequest
) -> frozenset[str]:
    found: list[str] = []
    match adaptation:
        case Adaptation.PORTABLE_SCHEMAS if "tools" in document.fields:
            for function in functions_in(exact_json.loads(document.raw("tools")), layout):
                schema = exact_json.dumps(function.get(layout.schema_field))
                found += [schema] * bool(function.get("strict") or _portable(schema)[0])
        case Adaptation.ALIASES:
            found = list(aliases_for(request))
        case Adaptation.FREE_CHOICE if request.toolset.required:
            # Most providers refuse it only while the model thinks, and some refuse only a named tool.
            thinking = [document.fields.get(field) for field in THINKING_FIELDS]
            found = [exact_json.dumps([bool(request.toolset.forced), thinking])]
        case Adaptation.WHOLE_CHARACTERS:
            found = ["half"] * exact_json.has_half_surrogate(body.decode())
        case Adaptation.TOOLS_BY_PROMPT | Adaptation.NO_SYSTEM_ROLE:
            found = ["tools"] * has_tools_for_prompt(request)
    return frozenset(map(ids.digest, found))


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


@cached(LRUCache(SCHEMA_CACHE_CHARS, itemgetter(1)), lock=Lock())
def _portable(text: str) -> tuple[Verbatim | None, int]:
    """The portable schema, unless this one is that already, and its weight in the cache."""
    schema = exact_json.loads(text)
    portable = portable_schema(schema)
    written = None if portable == schema else Verbatim(exact_json.dumps(portable))
    return written, len(text) + len(written or "") + 200


def _make_portable(body: Json, layout: Layout, _request: ModelRequest) -> None:
    for function in functions_in(body.get("tools"), layout):
        if portable := _portable(exact_json.dumps(function.get(layout.schema_field)))[0]:
            function[layout.schema_field] = portable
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
