"""A JSON body, read so that each part keeps its text and is worked on only once.

An agent resends its tools and its whole history in every turn. A part that has been read before is
recognised by its first characters, confirmed by comparing all of them, and not parsed again. A body is
rewritten by joining the parts' own texts, so nothing that we don't edit can change.
"""

import contextlib
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.dialects.base import Json, NotInspected

MAX_FIELDS = 1000
MAX_ENTRIES = 100_000
MAX_STRUCTURE = 4_000_000  # characters outside strings, which cost far more to parse than those inside
CACHE_BYTES = 4_000_000
_KEY_CHARS = 128
_KEPT_AS_TEXT = 256_000  # bytes

_NAME = r'[ \t\r\n]*+"([^"\\]*+)"[ \t\r\n]*+:[ \t\r\n]*+'
_FIRST_FIELD, _NEXT_FIELD = re.compile(r"[ \t\r\n]*+\{" + _NAME), re.compile(r"[ \t\r\n]*+," + _NAME)
_MARK = re.compile(r"[ \t\r\n]*([,\]]?)[ \t\r\n]*")
_GAPS = {',{"': 1, ", {": 2}  # before the next object, as most clients write it
_scan = exact_json.DECODER.raw_decode

Read = Callable[[Any, Verbatim], Any]


class _ReadBefore(defaultdict[Read, dict[str, tuple[Verbatim, Any]]]):
    """It is emptied when it is full. Each history is then parsed once more, which costs less than keeping an order."""

    weight = 0


_read_before = _ReadBefore(dict)


class Document:
    def __init__(self, body: bytes, each: Mapping[str, Read], whole: Mapping[str, Read]) -> None:
        """`each` reads the items of the named lists, and `whole` the named fields. Raises NotInspected."""
        self.fields: Json = {}
        self._spans: dict[str, tuple[int, int]] = {}
        try:
            text = bounded(body.decode())
            self._read(text, each, whole)
        except exact_json.UNREADABLE:
            raise NotInspected("unreadable_body") from None
        # A long history's messages each keep their own text, so one more copy of them all would only take memory.
        self._body, self._text = body, text if len(body) < _KEPT_AS_TEXT else None
        self._short = (
            {} if self._text else {name: text[a:b] for name, (a, b) in self._spans.items() if name not in each}
        )

    def raw(self, name: str) -> Verbatim:
        return Verbatim(self._short.get(name) or (self._text or self._body.decode())[slice(*self._spans[name])])

    def size_beside(self, *names: str) -> int:
        """Of all the other fields, in characters."""
        return sum(end - start for name, (start, end) in self._spans.items() if name not in names)

    def write(self, changes: Json) -> bytes:
        """The body with these fields replaced or added, and those set to None left out."""
        fields = {name: None if name in changes else self.raw(name) for name in self._spans} | changes
        return exact_json.as_bytes({name: value for name, value in fields.items() if value is not None})

    def _read(self, text: str, each: Mapping[str, Read], whole: Mapping[str, Read]) -> None:
        end, field = 0, _FIRST_FIELD.match(text)
        while field and len(self._spans) < MAX_FIELDS:
            name, start = field[1], field.end()
            if text[start : start + 1] != "[":
                self.fields[name], end = _scan(text, start)
            elif name in each:
                self.fields[name], end = _items(text, start, each[name])
            else:
                self.fields[name], end = _part(text, start, whole[name]) if name in whole else _scan(text, start)
            self._spans[name] = start, end
            field = _NEXT_FIELD.match(text, end)
        if not end or text[end:].strip(" \t\r\n") != "}":
            raise ValueError("not a JSON object")


def checksum(raw: str) -> int:
    return zlib.crc32(exact_json.encode(raw))


def read_json(body: bytes) -> Any:
    """The value, or None if there is none."""
    try:
        return exact_json.loads(body if len(body) <= MAX_STRUCTURE else bounded(body.decode()))
    except exact_json.UNREADABLE:
        return None


def read_reply(body: bytes) -> Any:
    """A provider's JSON, or None. Python's SDKs take NaN and Infinity, so a reply that has them must be judged too."""
    if (value := read_json(body)) is None and (b"NaN" in body or b"Infinity" in body):
        with contextlib.suppress(*exact_json.UNREADABLE):
            return json.loads(bounded(body.decode()), parse_float=Decimal, parse_constant=Decimal)
    return value


def bounded(text: str) -> str:
    """Raises ValueError if parsing the text would hold up the process."""
    at = structure = 0
    while len(text) - at + structure > MAX_STRUCTURE:
        quote = text.find('"', at)
        structure += (quote if quote >= 0 else len(text)) - at + 2
        if structure > MAX_STRUCTURE:
            raise ValueError("too many values")
        at = _scan(text, quote)[1] if quote >= 0 else len(text)
    return text


def _items(text: str, start: int, read: Read) -> tuple[list[Any], int]:
    items: list[Any] = []
    mark: Any = _MARK.match(text, start + 1)
    if mark[1] == "]":
        return items, mark.end(1)
    at, known = mark.start(1), _read_before[read]
    # This runs for every message of every request, so one that was read before takes few steps.
    for _ in range(MAX_ENTRIES):
        found = known.get(text[at : at + _KEY_CHARS].partition("}")[0])
        raw, item = found if found and text.startswith(found[0], at) else _new_part(text, at, read)
        items.append(item)
        at += len(raw)
        if gap := _GAPS.get(text[at : at + 3]):
            at += gap
            continue
        mark = _MARK.match(text, at)
        if mark[1] == "]":
            return items, mark.end(1)
        if mark[1] != ",":
            break
        at = mark.end()
    raise ValueError("not a JSON list, or too long a one")


def _value_at(text: str, start: int) -> tuple[Any, int]:
    """An object with no brace inside shows where it ends, and so can go to the quicker parser."""
    end = text.find("}", start) + 1 if text.startswith("{", start) else 0
    if end and text.find("{", start + 1, end) < 0:
        try:
            return exact_json.loads(text[start:end]), end
        except ValueError:  # that brace was in a string
            pass
    return _scan(text, start)


def _part(text: str, start: int, read: Read) -> tuple[Any, int]:
    found = _read_before[read].get(text[start : start + _KEY_CHARS].partition("}")[0])
    raw, part = found if found and text.startswith(found[0], start) else _new_part(text, start, read)
    return part, start + len(raw)


def _new_part(text: str, start: int, read: Read) -> tuple[Verbatim, Any]:
    value, end = _value_at(text, start)
    if not isinstance(value, (dict, list)):
        raise ValueError("not a JSON object")
    raw = Verbatim(text[start:end])
    part = read(value, raw)
    # A parsed schema takes about eight times its text, and a message twice.
    weight = len(raw) * (8 if isinstance(value, list) else 2) + 1000
    if weight <= CACHE_BYTES // 2:
        if _read_before.weight + weight > CACHE_BYTES:
            _read_before.clear()
            _read_before.weight = 0
        _read_before[read][text[start : start + _KEY_CHARS].partition("}")[0]] = raw, part
        _read_before.weight += weight
    return raw, part
