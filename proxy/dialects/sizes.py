"""How much of a model's window a request takes, in bytes of text."""

import re
from collections.abc import Mapping
from functools import cached_property

from proxy.core.loop.context import Sizing
from proxy.core.shortening.truncate import size_of
from proxy.core.shortlist.catalog import Catalog
from proxy.core.values import Entry, Message, Turn
from proxy.dialects.base import object_of, objects_in, text_of
from proxy.dialects.catalog import catalog_of
from proxy.dialects.clients import is_coding_agent
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import REPLY_LIMITS

# An image, a file or encrypted reasoning takes far fewer tokens than its encoding has bytes.
_ENCODED = re.compile(r"[\",][A-Za-z0-9+/=_-]{2000,}")
_PER_ENCODED = 2000
_UNSEEN_IN_CALL = 80  # bytes of keys and ids, which no chat template shows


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

    @cached_property
    def beside_history(self) -> int:
        return self._wire.size_beside_history() - len(self._wire.raw_tools()) + self.of_tools

    @cached_property
    def of_tools(self) -> int:
        raw = self._wire.raw_tools()
        return _size(raw) - (2 * raw.count("  ") + raw.count("\n") if "\n" in raw else 0)  # no model sees the indents

    @cached_property
    def catalog(self) -> Catalog:
        return catalog_of(self._wire.raw_tools(), self._wire.layout)

    def size_of(self, entry: Entry) -> int:
        if isinstance(source := entry.source, str):
            size = _size(source)
        elif isinstance(source, tuple):  # a turn of several items
            size = sum(_size(item) for item, _ in source)
        elif isinstance(entry, Turn):  # a hidden one
            return len(entry.text) + sum(len(call.arguments) + 100 for call in entry.calls)
        else:
            return len(entry.text) + len(entry.user_text) if isinstance(entry, Message) else 0
        if type(entry) is not Turn:
            return size
        for own, shown in zip(entry.whole, entry.calls, strict=False):
            size -= _size(own.arguments) - _size(shown.arguments)
        return max(size - _UNSEEN_IN_CALL * len(entry.calls), 0)


def window_of_loaded(listed: object, model: str) -> int | None:
    """From Ollama's list of the models that it has loaded."""
    for loaded in objects_in(object_of(listed).get("models")):
        names = {text_of(loaded.get(field)).lower() for field in ("name", "model")}
        tokens = loaded.get("context_length")
        if not names.isdisjoint((model.lower(), f"{model.lower()}:latest")) and type(tokens) is int and tokens > 0:
            return tokens
    return None


def _size(raw: str) -> int:
    """As the model reads it, without the escapes of JSON."""
    size = size_of(raw) - raw.count("\\") - 2 * raw.count("\\u") if "\\" in raw else size_of(raw)
    if len(raw) < _PER_ENCODED:
        return size
    return size - sum(found.end() - found.start() - _PER_ENCODED for found in _ENCODED.finditer(raw))
