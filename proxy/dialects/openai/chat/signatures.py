"""Signed reasoning, as routers pass it on: lists of parts, which clients merge by their index.

A signature that is bound to all that came before it is void if that includes a hidden turn.
"""

from typing import Any

from proxy.dialects.base import Json, objects_in, text_of
from proxy.dialects.quirks import SIGNED_REASONING_FIELDS, UNBOUND_REASONING_FORMATS

_JOINED = ("text", "thinking", "summary", "data", "signature")


def whole_parts(parts: list[Any]) -> list[Json]:
    """A stream's parts as the whole ones that a client would send back."""
    groups: dict[object, list[Json]] = {}
    unnumbered = 0
    for part in objects_in(parts):
        index = part.get("index")
        groups.setdefault((index if isinstance(index, int) else -1 - unnumbered, str(part.get("type"))), []).append(
            part
        )
        unnumbered += not isinstance(index, int) and bool(part.get("signature") or part.get("data"))
    return [
        {key: value for part in group for key, value in part.items() if value is not None}
        | {key: text for key in _JOINED if (text := "".join(text_of(part.get(key)) for part in group))}
        for group in groups.values()
    ]


def is_bound(part: Json) -> bool:
    return not text_of(part.get("format")).startswith(UNBOUND_REASONING_FORMATS)


def after_hidden_turns(parts: Any, first_index: int) -> list[Json]:
    """The parts of a later attempt that may be delivered, numbered apart from those that the client has."""
    kept = [part for part in objects_in(parts) if not is_bound(part)]
    return [one | {"index": one["index"] + first_index} if isinstance(one.get("index"), int) else one for one in kept]


def with_first_signatures(message: Json, first: Json) -> Json:
    """A later attempt's message, with the first attempt's bound reasoning, which is still valid, for its own."""
    rest = {key: value for key, value in message.items() if key not in SIGNED_REASONING_FIELDS}
    for field in SIGNED_REASONING_FIELDS:
        valid = list(filter(is_bound, objects_in(first.get(field))))
        if parts := valid + after_hidden_turns(message.get(field), len(valid)):
            rest[field] = parts
    return rest
