"""The pager: a tool of the proxy's own, with which the model reads what was cut from a result."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from proxy.core.frozen import Value
from proxy.core.shortening.excerpts import entries_of
from proxy.core.values import ModelRequest

PAGER = "toolmend_read"
DESCRIPTION = (
    "Read the part of a long tool result that was cut. Give `find` to search the whole result for a word or "
    "number and count its matches, or `offset` to read on from there."
)
PARAMETERS = {
    "type": "object",
    "properties": {
        "result": {"type": "string", "description": "The result's id, as its cut marker gives it."},
        "find": {"type": "string", "description": "Plain text to look for, in any case."},
        "offset": {"type": "integer", "description": "The character to start at."},
    },
    "required": ["result"],
}
MAX_PAGE = 20_000  # characters
MAX_MATCHES = 10
MAX_FIND = 200
SEARCH_PIECE = 100_000  # characters
_MAX_SPLIT = 2_000_000  # characters
_AROUND = 300  # characters on each side of a match


class WholeResult(Value, frozen=True):
    text: str
    max_chars: int


def may_offer_pager(request: ModelRequest) -> bool:
    tools = request.toolset.tools
    return bool(tools) and request.toolset.allowed is None and PAGER not in tools and request.can_be_asked_again


def advice_for(name: str) -> str:
    return f"To search or read it, call {PAGER} with result {name}"


def read_page(results: Mapping[str, WholeResult], arguments: Mapping[str, Any], page_size: int = MAX_PAGE) -> str:
    """Whatever is asked, the answer is text for the model."""
    name = str(arguments.get("result") or "")
    whole = results.get(name) or (next(iter(results.values())) if len(results) == 1 and not name else None)
    if whole is None:
        return f"There is no cut result with that id. These can be read: {', '.join(list(results)[-10:])[:600]}"
    offset = str(arguments.get("offset") or 0).removesuffix(".0")
    find, room = arguments.get("find"), min(whole.max_chars, page_size)
    if not re.fullmatch(r"[0-9]{1,15}", offset) or int(offset) >= len(whole.text):
        return f"Give an offset from 0 to {len(whole.text) - 1}."
    if find in (None, ""):
        return _from_offset(whole.text, int(offset), room)
    return _matches(whole.text, str(find)[:MAX_FIND], int(offset), room)[:room]


def _from_offset(text: str, start: int, room: int) -> str:
    end = min(start + room - len(_place(len(text), len(text), len(text))), len(text))
    return _place(start, end, len(text)) + text[start:end]


def _place(start: int, end: int, length: int) -> str:
    return f"[Characters {start} to {end} of {length}]\n"


def _matches(text: str, find: str, start: int, room: int) -> str:
    found = list(islice(_places(text, find, start), MAX_MATCHES + 1))
    if not found:
        return "No match. Try a shorter word, or give an offset."
    page, end = _count(text, find, len(found) if len(found) <= MAX_MATCHES and not start else None), 0
    around = min(_AROUND, room // 8)
    for number, at in enumerate(found):
        if at + len(find) <= end:
            continue
        begin, until = max(at - around, end), min(at + len(find) + around, len(text))
        part = f"[Match at offset {at} of {len(text)}]\n{text[begin:until]}\n"
        more = f"[More matches: give offset {at} with find]"
        if end and (number == MAX_MATCHES or len(page) + len(part) + len(more) + 10 > room):
            return page + more
        page, end = page + part, until
    return page


def _count(text: str, find: str, known: int | None) -> str:
    """Splitting a huge text into entries would cost many times the search, so there the places are counted."""
    if len(text) > _MAX_SPLIT:
        return f"[Matches in all: {known or sum(1 for _ in _places(text, find, 0))}]\n"
    compact = find.replace('": ', '":').replace(', "', ',"')  # as the entries of JSON are written
    entries, pattern = entries_of(text), _pattern(find, compact)[0]
    return f"[{sum(bool(pattern.search(_lower(one))) for one in entries)} of {len(entries)} entries match]\n"


def _places(text: str, find: str, start: int) -> Iterator[int]:
    """In order."""
    pattern, overlap = _pattern(find)
    # `re.IGNORECASE` would be up to fifty times slower. The text is lowered piece by piece, to need little memory.
    for begin in range(start, len(text), SEARCH_PIECE):
        piece = _lower(text[begin : begin + SEARCH_PIECE + overlap])
        yield from (begin + found.start() for found in pattern.finditer(piece) if found.start() < SEARCH_PIECE)


def _pattern(find: str, *others: str) -> tuple[re.Pattern[str], int]:
    """For a text in lower case, with the length of its longest match. A result in JSON may spell it with escapes."""
    escaped = (json.dumps(find, ensure_ascii=False), *map(json.dumps, (find, find.lower(), find.title())))
    spellings = dict.fromkeys(map(_lower, (find, *others, *(one[1:-1] for one in escaped))))
    return re.compile("|".join(map(re.escape, spellings))), max(map(len, spellings))


def _lower(text: str) -> str:
    """Every character keeps its offset. Turkish and Greek letters with two lower-case forms get one."""
    return text.replace("İ", "i").lower().replace("ı", "i").replace("ς", "σ").replace("\N{MICRO SIGN}", "μ")
