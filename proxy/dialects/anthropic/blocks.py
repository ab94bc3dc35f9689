"""Content blocks, as both histories and replies hold them."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.values import ToolCall
from proxy.dialects import content
from proxy.dialects.base import Json, by_program, object_of, objects_in, text_of
from proxy.dialects.quirks import RANDOM_SIGNATURE

THINKING = ("thinking", "redacted_thinking")


def blocks_of(given: Any) -> list[Json]:
    return [text_block(given)] if isinstance(given, str) else objects_in(given)


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def is_thinking(block: Json) -> bool:
    return block.get("type") in THINKING


def is_signed(block: Json) -> bool:
    signature = text_of(block.get("signature") or block.get("data"))
    return is_thinking(block) and bool(signature) and not RANDOM_SIGNATURE.fullmatch(signature)


def leading_thinking(blocks: Sequence[Json]) -> list[Json]:
    return list(takewhile(is_thinking, blocks))


def providers_own(blocks: Sequence[Json]) -> list[Json]:
    """What the provider has done by itself, such as a search and its results. No rejection undoes that."""
    return [block for block in blocks if block.get("type") not in ("text", "tool_use", *THINKING)]


def read_call(block: Json) -> ToolCall:
    unseen = by_program(block) or bool(block.get("toolset_name"))
    arguments = str(content.argument_text(block.get("input", {})))
    return ToolCall(text_of(block.get("id")), text_of(block.get("name")), arguments, block, unseen)


def write_call(call: ToolCall) -> Json:
    """A call that was cut off keeps the input that the server gave it."""
    source = object_of(call.source)
    cut_off = source and call.arguments and exact_json.as_object(call.arguments) is None
    given = source.get("input") if cut_off else Verbatim(call.arguments or "{}")
    return source | {"type": "tool_use", "id": call.id, "name": call.name, "input": given}
