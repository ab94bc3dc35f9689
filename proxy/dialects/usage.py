"""The usage that the client is told of. In every API it is a tree of counts."""

from collections.abc import Sequence
from decimal import Decimal
from functools import reduce
from typing import Any, Literal

from proxy.core.loop.commands import Attempt
from proxy.dialects.base import Json, object_of

# Chat Completions has the first two, which include any others that a provider adds.
_COUNTS = (
    *("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
)


def total_usage(attempts: Sequence[Attempt], delivered: Attempt, setting: Literal["sum", "last"]) -> Json | None:
    """None if the delivered attempt's own report stands."""
    if setting == "last" or not any(attempt.usage for attempt in attempts if attempt is not delivered):
        return None
    return object_of(reduce(_summed, [attempt.usage for attempt in attempts])) or None


def _summed(total: Any, more: Any) -> Any:
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {key: _summed(total.get(key), value) for key, value in more.items()}
    if all(type(one) in (int, Decimal) for one in (total, more)):
        return total + more
    return total if more is None else more


def prompt_tokens_in(usage: Any) -> int:
    return tokens_in({name: count for name, count in object_of(usage).items() if "input" in name or "prompt" in name})


def tokens_in(usage: Any) -> int:
    given = object_of(usage)
    counts = map(given.get, _COUNTS[:2] if _COUNTS[0] in given else _COUNTS[2:])
    return sum(count for count in counts if type(count) is int and 0 < count < 10**9)
