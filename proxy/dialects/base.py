"""What every dialect builds on: JSON that may have any shape, and what is kept of a stored conversation."""

from collections.abc import Sequence
from typing import Any

from proxy.core.frozen import Value
from proxy.core.history.review import HistorySummary
from proxy.core.values import ToolCall

Json = dict[str, Any]
SEPARATOR = "\n\n"  # between the texts of two attempts


class NotInspected(Exception):
    """The body is relayed as it is. The message is a fixed word, fit for a metric label."""


class ConversationRecord(Value, frozen=True):
    """How a conversation that the provider stores goes on from one reply."""

    summary: HistorySummary = HistorySummary()
    parent: str | None = None
    items: tuple[str, ...] = ()  # to send again, where the provider's copy differs from what the client saw


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def object_of(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def by_program(item: Json) -> bool:
    """Whether the model's code made the call, and so reads its result."""
    return object_of(item.get("caller")).get("type") not in (None, "direct")


def calls_by_source(calls: Sequence[ToolCall]) -> dict[int | None, list[ToolCall]]:
    """By the identity of the wire form that they take the place of. A call with none follows the one before it."""
    groups: dict[int | None, list[ToolCall]] = {}
    owner = None
    for call in calls:
        owner = owner if call.source is None else id(call.source)
        groups.setdefault(owner, []).append(call)
    return groups
