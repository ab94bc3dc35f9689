"""Excerpts: the whole entries of a long result that the model is looking for.

A result is split into entries, the entries are put in order of worth, and as many as fit are written out in their
own order, with markers for the rest. The same arguments always give the same text.
"""

from bisect import bisect_right
from itertools import accumulate

from proxy.core import exact_json
from proxy.core.shortening.excerpts.json_document import JsonDocument
from proxy.core.shortening.excerpts.notice import Notice
from proxy.core.shortening.excerpts.selection import select
from proxy.core.shortening.excerpts.splitting import MAX_ENTRIES
from proxy.core.shortening.excerpts.text_document import TextDocument
from proxy.core.shortening.truncate import MAX_JSON_CHARS, clip, is_bracketed, shorten_result

MIN_LIMIT = 250  # below this there is no room for both an entry and the notice
MAX_ENTRY = 1500  # characters


def excerpt(text: str, query: str, limit: int, advice: str = "", with_ends: bool = False) -> str:
    """The text if it fits, and else at most `limit` characters of it. JSON stays JSON.

    With `with_ends` or a large limit, the head and the tail fill the room that the matches leave.
    """
    if len(text) <= limit:
        return text
    short = _excerpt(text, query, limit, advice, with_ends) if limit >= MIN_LIMIT else None
    return short or clip(shorten_result(text, limit, advice), limit)


def entries_of(text: str) -> list[str]:
    return _read(text, MAX_ENTRY).entries


def _excerpt(text: str, query: str, limit: int, advice: str, with_ends: bool) -> str | None:
    document = _read(text, min(limit // 3, MAX_ENTRY))
    order, filled = select(document, query, limit, with_ends)
    lengths = list(accumulate(len(document.entries[at]) for at in order))
    advice = advice if 4 * len(advice) <= limit else ""

    def written(count: int) -> str:
        return document.write(sorted(order[:count]), Notice(advice, filled))

    low, high = 0, bisect_right(lengths, limit)
    best = None
    count = high  # all of them are tried first, since that needs the fewest markers
    while low < high:
        if len(short := written(count)) <= limit:
            low, best = count, short
        else:
            high = count - 1
        count = (low + high + 1) // 2
    return best


def _read(text: str, max_entry: int) -> JsonDocument | TextDocument:
    if not is_bracketed(text):
        return TextDocument(text, max_entry)
    try:
        # JSON that would take too much memory to parse is treated as one long string.
        value = exact_json.loads(text) if len(text) <= MAX_JSON_CHARS else text
        return JsonDocument(value, len(text) // MAX_ENTRIES, max_entry)
    except exact_json.UNREADABLE:
        return TextDocument(text, max_entry)
