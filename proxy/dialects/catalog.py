"""A request's tools as a catalog to choose from, and the same tools with some left out."""

from collections.abc import Iterator, Set
from typing import Any

from proxy.core import exact_json
from proxy.core.memo import bytes_of, for_each_turn
from proxy.core.shortening.truncate import size_of
from proxy.core.shortlist.catalog import Catalog, DeclaredTool
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.layout import Layout, functions_in

_WRAPPING = 35  # bytes around a function


@for_each_turn(lambda catalog, raw, _layout: 2 * bytes_of(raw) + catalog.size_of_index)
def catalog_of(raw: str, layout: Layout) -> Catalog:
    """Every turn of a conversation sends the same tools, so they are indexed once."""
    tools = objects_in(exact_json.loads(raw))
    declared = [
        DeclaredTool(
            text_of(one.get("name")),
            text_of(one.get("description")),
            " ".join(_words_of(one.get(layout.schema_field))),
            size_of(exact_json.dumps(one)) + _WRAPPING,
        )
        for one in functions_in(tools, layout)
        if not one.get("defer_loading")
    ]
    others = without(tools, {one.name for one in declared})
    return Catalog(declared, len(others), size_of(exact_json.dumps(others)))


def without(tools: list[Json], names: Set[str]) -> list[Json]:
    """A mark for the prompt cache moves to the last tool that stays."""
    kept: list[Json] = []
    for tool in tools:
        if tool.get("type") == "namespace":
            kept += [tool | {"tools": inner}] if (inner := without(objects_in(tool.get("tools")), names)) else []
        elif name_of(tool) not in names:
            kept.append(tool)
        elif "cache_control" in tool and kept and not kept[-1].get("defer_loading"):
            kept[-1] = kept[-1] | {"cache_control": tool["cache_control"]}
    return kept


def name_of(tool: Json) -> str:
    """Empty for a tool that the provider runs."""
    kind = text_of(tool.get("type")) or "function"
    return text_of((object_of(tool.get(kind)) or tool).get("name")) if kind in ("function", "custom") else ""


def _words_of(schema: Any) -> Iterator[str]:
    for name, inner in object_of(object_of(schema).get("properties")).items():
        yield f"{name} {text_of(object_of(inner).get('description'))}"
