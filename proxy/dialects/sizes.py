"""How much of a model's window a request takes, in bytes of text."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from proxy.core.loop.context import Sizing
from proxy.core.values import Entry, Message, ToolResult, Turn
from proxy.dialects.base import object_of, objects_in, text_of
from proxy.dialects.clients import is_coding_agent
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import REPLY_LIMITS

# An image, a file or encrypted reasoning takes far fewer tokens than its encoding has bytes.
_ENCODED = re.compile(r"[\",][A-Za-z0-9+/=_-]{2000,}")
_PER_ENCODED = 2000


class RequestSizing(Sizing):
    def __init__(self, wire: WireRequest, headers: Mapping[str, str]) -> None:
        self._wire, self._headers = wire, headers

    @cached_property
    def max_tokens(self) -> int:
        return next(
            (count for count in map(self._wire.fields.get, REPLY_LIMITS) if type(count) is int and count > 0), 0
        )

    @cached_property
    def agent_compacts(self) -> bool:
        return is_coding_agent(self._headers)

    def size_without_results(self, history: Sequence[Entry]) -> int:
        return self._wire.size_beside_history() + _size_of_messages(history)


def _size_of_messages(history: Sequence[Entry]) -> int:
    size = 0
    for entry in history:
        if isinstance(entry, ToolResult):
            continue
        if isinstance(source := entry.source, str):
            size += len(source) if len(source) < _PER_ENCODED else _size(source)
        elif isinstance(source, tuple):  # a turn of several items
            size += sum(_size(item) for item, _ in source)
        elif isinstance(entry, Turn):  # a hidden one
            size += len(entry.text) + sum(len(call.arguments) + 100 for call in entry.calls)
        elif isinstance(entry, Message):
            size += len(entry.text) + len(entry.user_text)
    return size


def window_of_loaded(listed: object, model: str) -> int | None:
    """From Ollama's list of the models that it has loaded."""
    for loaded in objects_in(object_of(listed).get("models")):
        names = {text_of(loaded.get(field)).lower() for field in ("name", "model")}
        tokens = loaded.get("context_length")
        if not names.isdisjoint((model.lower(), f"{model.lower()}:latest")) and type(tokens) is int and tokens > 0:
            return tokens
    return None


def _size(raw: str) -> int:
    return len(raw) - sum(found.end() - found.start() - _PER_ENCODED for found in _ENCODED.finditer(raw))
