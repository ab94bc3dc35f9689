"""Splitting text into entries: rows, log records, paragraphs or elements, and smaller pieces where those are long."""

import csv
import re
from collections.abc import Iterator, Sequence

from proxy.core.frozen import Value

MAX_ENTRIES = 200_000  # past about this many, neighbours are joined
_SAMPLE = 20_000  # characters by which a shape is recognised

# An entry ends where a match of its boundary ends.
_PARAGRAPH = re.compile(r"\n\r?\n[\r\n]*")
_BLOCK = re.compile(r"\n(?=[^\s)}\]])")  # a line, with the indented lines below it
_LINE = re.compile(r"\n[\r\n]*")
_CSV_FIELD_OR_ROW = re.compile(r'(?<![^,;\t\n])"[^"]{0,5000}(?:""[^"]{0,5000}){0,50}"|(?P<end>\n[\r\n]*)')
_OBJECT = re.compile(r"\},")
_HTML_RECORD = re.compile(r"(?=<(?:li|tr|article|dt|item|entry)[\s>])|</(?:ul|ol|table|dl|head)>", re.IGNORECASE)
_HTML_BLOCK = re.compile(r"(?=<(?:p|div|h[1-6]|section|script|style)[\s>])", re.IGNORECASE)
_SENTENCE = re.compile(r"[.!?]\s+|[。！？।]|\},")
_CLAUSE = re.compile(r"[;,>，、；]")
_SPACE = re.compile(r"\s+")
_FINER = (_BLOCK, _LINE, _SENTENCE, _CLAUSE, _SPACE)

_LOG_LINE = re.compile(r"\[?(?:\d{2,4}[-/:.]\d|[A-Z][a-z]{2} +\d|INFO|DEBUG|WARN|ERROR)|\{\"")
_MARKDOWN_RULE = re.compile(r"\|? *+:?--[-: ]*+\|[-:| ]*+\r?")
_HTML = re.compile(r"\s*<[!?a-zA-Z]")


class Split(Value, frozen=True):
    ends: list[int]  # the offset at which each entry ends
    fragments: set[int]  # the entries that need their neighbours to make sense
    countable: bool  # each entry is one row, line or paragraph
    headers: list[int]  # the entries that are a table's header


def split(text: str, max_entry: int) -> Split:
    boundaries, are_records, is_csv = _shape(text)
    least = min(len(text) // MAX_ENTRIES, max_entry // 2)
    ends: list[int] = []
    fragments: set[int] = set()
    countable = True
    start = 0
    for end in _ends(text, 0, len(text), boundaries[0]):
        if end - start < least and end < len(text):
            countable = False
            continue
        if end - start <= max_entry:
            ends.append(end)
        else:
            first, countable = len(ends), False
            ends.extend(_pieces(text, start, end, boundaries[1:], max(least, max_entry // 8), max_entry))
            fragments.update(range(first, len(ends)))
        start = end
    headers = [0] if is_csv else list(_table_headers(text, ends))
    return Split(ends, fragments if are_records else set(range(len(ends))), countable, headers)


def _shape(text: str) -> tuple[Sequence[re.Pattern[str]], bool, bool]:
    """The boundaries from coarse to fine, whether the first gives entries that stand alone, and whether it is CSV."""
    sample = text[:_SAMPLE]
    lines = sample.split("\n")[:-1][:40]
    if _HTML.match(sample) and (_HTML_RECORD.search(text) or _HTML_BLOCK.search(text)):
        return (_HTML_RECORD, _HTML_BLOCK, *_FINER), True, False
    if 2 * sum(bool(_LOG_LINE.match(line)) for line in lines) > len(lines) and _LOG_LINE.match(sample):
        return _FINER, True, False
    if sample.lstrip().startswith(("{", "[")) and sample.count("},") > 3:
        return (_OBJECT, *_FINER), True, False
    if _is_csv(lines):
        return (_CSV_FIELD_OR_ROW, *_FINER), True, True
    if sample.count("\n\n") + sample.count("\n\r\n") > 2 and not any(map(_MARKDOWN_RULE.fullmatch, lines)):
        return (_PARAGRAPH, *_FINER), True, False
    return _FINER, 2 * sum(line.startswith("|") for line in lines) > len(lines), False


def _is_csv(lines: list[str]) -> bool:
    for delimiter in ",\t;":
        try:
            widths = [len(row) for row in csv.reader((line + "\n" for line in lines), delimiter=delimiter)]
        except csv.Error:
            return False
        if len(widths) > 3 and widths[0] > 1 and widths.count(widths[0]) >= 0.8 * len(widths):
            return True
    return False


def _ends(text: str, start: int, stop: int, boundary: re.Pattern[str]) -> Iterator[int]:
    for found in boundary.finditer(text, start, stop):
        if start < found.end() < stop and (found.lastgroup or not boundary.groupindex):
            start = found.end()
            yield start
    yield stop


def _pieces(
    text: str, start: int, stop: int, boundaries: Sequence[re.Pattern[str]], least: int, most: int
) -> Iterator[int]:
    """The ends of pieces of at most `most` characters. Short pieces are joined until they reach `least`."""
    if not boundaries:
        yield from range(start + most // 2, stop, most // 2)
        yield stop
        return
    for end in _ends(text, start, stop, boundaries[0]):
        if end - start > most:
            yield from _pieces(text, start, end, boundaries[1:], least, most)
        elif end - start >= least or end == stop:
            yield end
        else:
            continue
        start = end


def _table_headers(text: str, ends: list[int]) -> Iterator[int]:
    if "--" not in text and "<th" not in text:
        return
    start = 0
    for at, end in enumerate(ends):
        entry, start = text[start:end], end
        if "<th>" in entry or "<th " in entry:
            if "<td" not in entry:
                yield at
        elif "|" in entry and "--" in entry and any(map(_MARKDOWN_RULE.fullmatch, entry.split("\n"))):
            if at and _MARKDOWN_RULE.match(entry):
                yield at - 1
            yield at
