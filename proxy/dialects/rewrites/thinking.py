"""The rewrites of a model's past reasoning.

Their amount is the length of the refused history. So the reasoning of later turns stays, since it was made without
what has gone.
"""

from collections.abc import Iterator
from itertools import pairwise

from proxy.core.values import Rewrite
from proxy.dialects.anthropic.blocks import is_thinking
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import CALLS, is_result
from proxy.dialects.quirks import SIGNED_REASONING_FIELDS
from proxy.dialects.rewrites.history import Messages, of_history
from proxy.dialects.rewrites.refusal import Refusal, Variant


def whole_history(refusal: Refusal) -> Iterator[Variant]:
    yield "", len(refusal.history)


def without_old_thinking(body: Json, wire: WireRequest, row: Rewrite) -> Json:
    history = body.get(field := wire.layout.history_field)
    if not isinstance(history, list):
        return body
    kept = [one for one in map(_without_thoughts, history[: row.amount]) if one]
    if kept == history[: row.amount]:
        return body
    opening = next((one for one in history[_turn_start(history) :] if one.get("role") == "assistant"), None)
    changed = body | {field: [*kept, *history[row.amount :]]}
    return _turned_off(changed) if opening and _turn_start(history) < row.amount else changed


def turned_off_for_the_turn(body: Json, wire: WireRequest, row: Rewrite) -> Json:
    return _turned_off(body) if _turn_start(objects_in(body.get(wire.layout.history_field))) <= row.amount else body


def without_old_reasoning(body: Json, wire: WireRequest, row: Rewrite) -> Json:
    """A call or a message that keeps its item's id would demand the reasoning that led to it."""
    items = body.get(field := wire.layout.history_field)
    if not isinstance(items, list):
        return body
    old = items[: row.amount]
    is_output = (one.get("type") in CALLS or one.get("role") == "assistant" for one in old)
    bare = ({key: one[key] for key in one if key != "id" or not it} for one, it in zip(old, is_output, strict=True))
    return body | {field: [*(one for one in bare if not _is_reasoning(one)), *items[row.amount :]]}


@of_history
def without_lone_reasoning(items: Messages) -> Messages:
    """Reasoning that had streamed before its call was rejected is in the client's history without that call."""

    def kind(item: Json) -> str:
        is_reasoning = text_of(item.get("id")).startswith("rs_")
        return "reasoning" if is_reasoning else text_of(item.get("role") or item.get("type")) or "user"

    following = pairwise([*map(kind, items), "user"])
    lone = [own == "reasoning" and after in ("reasoning", "user", "developer") for own, after in following]
    return [item for item, drop in zip(items, lone, strict=True) if not drop]


def _is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning" or text_of(item.get("id")).startswith("rs_")


def _turn_start(history: Messages) -> int:
    """Where the model's latest turn begins, which lasts from the user's words through any number of calls."""
    is_words = (
        one.get("role") == "user" and not any(map(is_result, objects_in(one.get("content")))) for one in history
    )
    return max((at + 1 for at, found in enumerate(is_words) if found), default=0)


def _turned_off(body: Json) -> Json:
    """Only thinking that is `enabled` demands a block, and `context_management` may demand thinking."""
    if object_of(body.get("thinking")).get("type") != "enabled":
        return body
    return {name: value for name, value in body.items() if name not in ("thinking", "context_management")}


def _without_thoughts(given: Json) -> Json | None:
    message = {name: value for name, value in given.items() if name not in SIGNED_REASONING_FIELDS}
    if not any(map(is_thinking, blocks := objects_in(message.get("content")))):
        return message
    rest = [block for block in blocks if not is_thinking(block)]
    return message | {"content": rest or ""} if rest or message.get("tool_calls") else None
