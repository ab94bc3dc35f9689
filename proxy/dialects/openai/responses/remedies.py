"""Changes to a request's items, each made only after a provider's own complaint."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from proxy.core import exact_json
from proxy.core.values import Entry, Remedy, ToolResult
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, text_of
from proxy.dialects.openai.responses.items import write_items


def remedied_items(history: list[Entry], remedies: Collection[Remedy]) -> list[Any]:
    items = write_items(map(_with_output, history) if Remedy.EMPTY_RESULT in remedies else history)
    return _without_lone_reasoning(items) if Remedy.LONE_REASONING in remedies else items


def _with_output(entry: Entry) -> Entry:
    if (
        isinstance(entry, ToolResult)
        and entry.source
        and content.is_empty(exact_json.loads(entry.source).get("output"))
    ):
        return entry.replace(text=content.NO_OUTPUT, edited=True)
    return entry


def _without_lone_reasoning(items: list[Any]) -> list[Any]:
    """Reasoning that had streamed before its call was rejected is in the client's history without that call."""

    def kind(item: Json | str | None) -> str:
        item = object_of(exact_json.loads(item) if isinstance(item, str) else item)
        if text_of(item.get("id")).startswith("rs_"):
            return "reasoning"
        return text_of(item.get("role") or item.get("type")) or "user"

    following = pairwise([*map(kind, items), "user"])
    lone = [own == "reasoning" and after in ("reasoning", "user", "developer") for own, after in following]
    return [item for item, drop in zip(items, lone, strict=True) if not drop]
