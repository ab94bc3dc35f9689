"""The one table in a result that a question can be about, be it JSON records, JSON Lines, CSV or Markdown."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.core.results.workspace import snake_case
from proxy.core.shortening.dense import TABLE_RULE, value_in

Row = dict[str, Any]
_FEWEST_ROWS, _MOST_BESIDE = 5, 300
_COLUMN = re.compile(r"(?![-+$€£¥]?\d).{0,60}")
_TOTAL = re.compile(r"\W*(?:grand |sub-?)?(?:total|sum)s?\b\W*", re.IGNORECASE)
_CUT_SHORT = re.compile(r"\W*(?:\.\.\.|…|truncated)")


class Table(Value, frozen=True):
    rows: list[Row] = []
    name: str = ""  # its key, in JSON
    beside: str = ""  # what else the result says, which may be that it has more pages


def table_in(text: str, question: str) -> Table:
    """It has no rows if there are several that the question doesn't choose among, or if its last row is in doubt."""
    tables = [one for one in _tables(value_in(text), "", "", 0) if one.rows]
    asked = set(re.findall(r"[^\W_]+", question))
    named = [one for one in tables if one.name and asked.issuperset(snake_case(one.name[:60]).split("_"))]
    largest = max(tables, key=lambda one: len(one.rows), default=Table())
    chosen = named or [
        one for one in tables if len(one.rows) >= _FEWEST_ROWS or one.rows[0].keys() == largest.rows[0].keys()
    ]
    if len(chosen) != 1:
        return Table()
    rows = [row for row in chosen[0].rows if not _TOTAL.fullmatch(_first_text(row))]
    if len(rows) < _FEWEST_ROWS or _TOTAL.match(last := _first_text(rows[-1])) or _CUT_SHORT.match(last):
        return Table()
    return chosen[0].replace(rows=rows, beside=chosen[0].beside.strip()[-_MOST_BESIDE:])


def _first_text(row: Row) -> str:
    return next((cell[:100] for cell in row.values() if cell and isinstance(cell, str)), "")


def _tables(value: Any, name: str, beside: str, depth: int) -> Iterator[Table]:
    if isinstance(value, str):
        for table in _tables_in_text(value) if value.count("\n") >= _FEWEST_ROWS else ():
            yield Table(table.rows, name, f"{beside} {table.beside}")
    elif isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
        yield Table([_flat(one) for one in value], name, beside)
    elif isinstance(value, list) and depth < 4:
        for inner in value:
            yield from _tables(inner, name, beside, depth + 1)
    elif isinstance(value, dict) and depth < 4:
        short = (
            f"{key}: {said}"
            for key, inner in _flat(value).items()
            if not isinstance(inner, dict | list) and len(said := exact_json.dumps(inner)) < 100
        )
        beside = f"{beside} {', '.join(short)}"[:_MOST_BESIDE]
        for key, inner in value.items():
            yield from _tables(inner, key, beside, depth + 1)


def _flat(record: Row) -> Row:
    nested = ((key, inner) for key, inner in record.items() if isinstance(inner, dict))
    return record | {f"{key}_{name}": value for key, inner in nested for name, value in inner.items()}


def _tables_in_text(text: str) -> Iterator[Table]:
    lines = text.strip().split("\n")
    rules = [
        at
        for at, line in enumerate(lines)
        if at and "--" in line and "|" in lines[at - 1] and TABLE_RULE.fullmatch(line)
    ]
    for rule, stop in zip(rules, [*rules[1:], len(lines)], strict=False):
        end = next((at for at in range(rule + 1, stop) if "|" not in lines[at]), stop)
        cut = (
            re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
            for line in (lines[rule - 1], *lines[rule + 1 : end])
        )
        around = (*lines[max(rule - 4, 0) : rule - 1], *lines[end : end + 3])
        yield Table(_records(list(cut)), "", " ".join(filter(None, around)))
    if not rules and (delimiter := max(",\t;", key=lines[0].count)) in lines[0]:
        try:
            read = csv.reader(io.StringIO(text.strip(), newline=""), delimiter=delimiter)
            yield Table(_records([row for row in read if row]))
        except csv.Error:
            return


def _records(table: list[list[str]]) -> list[Row]:
    """A table with a row that doesn't fit its header has none, since its totals would not be exact."""
    header = [name.strip(" \ufeff") for name in table[0]]
    is_header = len(set(header)) == len(header) and all(map(_COLUMN.fullmatch, header))
    if not is_header or any(len(row) != len(header) for row in table):
        return []
    return [dict(zip(header, map(str.strip, row), strict=True)) for row in table[1:]]
