"""What a table that is cut adds up to: exact counts, sums and extremes of the columns and values in a question."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Context, Decimal
from functools import partial, reduce
from itertools import islice, product

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.core.results.workspace import snake_case
from proxy.core.shortening.excerpts.ranking import STOP_WORDS
from proxy.core.shortening.tables import Row, table_in

_MOST_COLUMNS, _MOST_TOTALS, _MAX_QUESTION = 100, 12, 2000
_READ_UNASKED = 1_000_000  # characters of a result whose totals may only be of use
_EXACT = Context(prec=200)  # digits, which are more than any sum of amounts below can have
_AMOUNT = re.compile(r"([-+]?)([$€£¥]?)(-?(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,40})(?:\.\d{1,40})?)( ?[A-Z]{3}| ?[€%])?")
_ID_COLUMN = re.compile(
    r"(?:^|_)(?:u?uid|ids?|no|nr|num|code|key|sku|zip|phone|extension|ref|year|index|isbn|ean|number)$"
)
_UNIT_COLUMN = re.compile(r"(?:^|_)(?:currency|ccy|units?)(?:_code)?$")
# A bare word in such a place narrows the question, as in "are cancelled" or "in March".
_CONDITION = re.compile(r"\b(?:are|were|is|was|been|in|for|from|during|since|before|after|between|per) (?=([^\W_]+))")
_NO_CONDITION = STOP_WORDS | {
    "total",
    "each",
    "every",
    "currently",
    "still",
    "now",
    "listed",
    "here",
    "digits",
    "those",
}
_NEGATION = r"\bnot|n't|\bexcept|\bother than|\bexcluding|\bwithout|\bapart from|\bno"
_GROUPED_BY_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_COUNT = re.compile(r"\bhow many|\bcount\b|\bnumber of")
_MEASURES = {
    "sum": re.compile(r"\btotal|\bsum\b|\bhow much|\baltogether|\bcombined|\boverall|\baverage|\bmean\b"),
    "max": re.compile(r"\b(?:highest|max|maximum|largest|biggest|greatest|most|top|longest)\b"),
    "min": re.compile(r"\b(?:lowest|min|minimum|smallest|least|fewest|cheapest|shortest)\b"),
}
_FIGURES: dict[str, Callable[[list[Decimal]], Decimal]] = {"sum": partial(reduce, _EXACT.add), "max": max, "min": min}
_NAME = re.compile(
    r"(?<![\w-])(?:(?<=[^.?!\s] )[A-Z][\w-]{2,}|(?=[\w-]*\d)[\w-]{3,})"
)  # in a sentence, or with a digit
_COMPARISONS = (
    ("at_least", r"at least|>=", operator.ge),
    ("at_most", r"at most|<=", operator.le),
    ("over", r"over|above|(?:more|greater|higher) than|exceed\w*|>", operator.gt),
    ("under", r"under|below|(?:less|fewer|lower) than|<", operator.lt),
)


class Totals(Value, frozen=True):
    figures: dict[str, int | Decimal | str] = {}
    are_asked_for: bool = False  # the question is about them, and not about one row

    def as_json(self, **more: str) -> str:
        members = (
            f"{exact_json.dumps(key)}: {exact_json.dumps(value)}" for key, value in {**self.figures, **more}.items()
        )
        return f"{{{', '.join(members)}}}"


class _Filter(Value, frozen=True):
    column: str
    words: str
    rows: set[int]  # by identity


def totals_of(text: str, question: str) -> Totals:
    """There are none if the question has a condition that can't be read, since they would answer another one."""
    asked = question[-_MAX_QUESTION:].casefold()
    is_worth_reading = len(text) <= _READ_UNASKED or _asks_for_figure(asked)
    if not question or not is_worth_reading or not (rows := (table := table_in(text, asked)).rows):
        return Totals()
    columns = list(dict.fromkeys(key for row in rows for key in row))[:_MOST_COLUMNS]
    amounts = {one: found for one in columns if _is_named(one, asked, columns) and (found := _amounts(rows, one))}
    named = [one for column in columns for one in _values_named(rows, column, asked)]
    filters = [*named, *_comparisons(amounts, asked)]
    if (by_name := _names_in(question[-_MAX_QUESTION:], rows, columns, filters)) is None:
        return Totals()
    if not _is_understood(asked, rows, columns, filters := [*filters, *by_name]):
        return Totals()
    measures = [name for name, words in _MEASURES.items() if words.search(re.sub("at (?:least|most)", "", asked))]
    counts, figures = bool(_COUNT.search(asked)), dict[str, int | Decimal | str]()
    for where, chosen in _selections(rows, filters):
        if ((where or counts) and not (measures and amounts)) or (where and counts) or "average" in asked:
            figures[f"count{where}" if where else "count_of_all_rows"] = len(chosen)
        for column, amount_of in amounts.items():
            for unit, own in _by_unit(chosen, columns):
                values = [amount_of[id(row)] for row in own if id(row) in amount_of]
                wanted = measures or (
                    ["sum"] if counts and not where.count(_spelt(column)) else [] if counts else _MEASURES
                )
                figures |= {
                    f"{name}_of_{_spelt(column)}{where}{unit}": _FIGURES[name](values) for name in wanted if values
                }
                for name in ("max", "min") if re.search(r"\b(?:which|who|whose|when|where)\b", asked) else ():
                    if name in measures and values:
                        extreme = _FIGURES[name](values)
                        holders = [row for row in own if amount_of.get(id(row)) == extreme]
                        figures[f"rows_with_{name}{where}{unit}"] = _in_words(holders)
    figures = dict(islice(figures.items(), _MOST_TOTALS))
    figures |= {"beside_the_rows": table.beside} if figures and table.beside else {}
    return Totals(figures, bool(figures and (counts or measures)))


def _asks_for_figure(sentence: str) -> bool:
    return any(words.search(sentence) for words in (_COUNT, *_MEASURES.values()))


def _in_words(rows: list[Row]) -> str:
    first = ", ".join(f"{key}: {cell}" for key, cell in rows[0].items() if not isinstance(cell, dict | list))[:300]
    return first + f" (and {len(rows) - 1} more)" * (len(rows) > 1)


def _is_understood(asked: str, rows: list[Row], columns: list[str], filters: list[_Filter]) -> bool:
    """Whether the filters account for all that narrows the sentences which ask for a figure."""
    sentences = re.split(r"(?<=[.?!])\s", asked)
    asked = " ".join(one for one in sentences if _asks_for_figure(one))
    known = "_".join([*(one.words for one in filters), *map(_spelt, columns)])
    conditions = set(_CONDITION.findall(asked)) - _NO_CONDITION
    if any(word.removesuffix("s") not in known for word in conditions if not _is_own_word(word)):
        return False
    if len(re.findall(rf"(?:{_NEGATION})\b", asked)) > sum("_is_not_" in one.words for one in filters):
        return False
    if " or " in asked and len({one.column for one in filters}) > 1:
        return False
    words = {word for word in re.findall(r"[^\W_]{3,}", asked) if word not in known} - _NO_CONDITION
    return not any(isinstance(cell, str) and cell.casefold() in words for row in rows for cell in row.values())


def _is_own_word(word: str) -> bool:
    said = (*_MEASURES.values(), *(re.compile(words) for _, words, _ in _COMPARISONS))
    return word in ("more", "less", "greater", "higher", "lower", "fewer") or any(one.fullmatch(word) for one in said)


def _is_named(column: str, asked: str, columns: list[str]) -> bool:
    """By all its words, or by a first word that no other column has, as `amount` names `amount_cents`."""
    words = [word.removesuffix("s") for word in _spelt(column).split("_") if word]
    found = [bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?:e?s)?(?![^\W_])", asked)) for word in words]
    return bool(found) and (all(found) or (found[0] and sum(words[0] in _spelt(one) for one in columns) == 1))


def _amounts(rows: list[Row], column: str) -> dict[int, Decimal]:
    """By the identity of each row that has one. There are none if the column has ids, words or several units."""
    found, units = {}, set()
    for row in () if _ID_COLUMN.search(_spelt(column)) else rows:
        if (cell := row.get(column)) in (None, ""):
            continue
        said = f"{cell:f}" if isinstance(cell, Decimal) and abs(cell.adjusted()) < 40 else str(cell)
        if (
            not (amount := _AMOUNT.fullmatch(said))
            or re.match(r"0\d", amount[3])
            or (amount[1] and amount[3][0] == "-")
        ):
            return {}
        found[id(row)] = Decimal(amount[1] + amount[3].replace(",", ""))
        units.add((amount[2], amount[4]))
    pointed = [cell for row in rows if isinstance(cell := row.get(column), str) and "." in cell]
    is_ambiguous = pointed and all(map(_GROUPED_BY_POINT.fullmatch, pointed))  # 1.200 is a thousand and more in German
    return found if len(units) == 1 and not is_ambiguous else {}


def _values_named(rows: list[Row], column: str, asked: str) -> Iterator[_Filter]:
    """Only a value that several rows share is worth a count."""

    def said_in(row: Row) -> str:
        cell = row.get(column)
        return cell.casefold() if isinstance(cell, str) else str(cell).lower() if isinstance(cell, int) else ""

    names_column = _is_named(column, asked, [])
    for value, count in Counter(map(said_in, rows)).items():
        is_clear = (len(value) > 2 and not value.isdigit()) or (
            value and names_column and not re.search(r"than|over|under|above|below|at (?:least|most)", asked)
        )
        if count > 1 and is_clear and len(value) <= 60 and value in asked:
            found = re.search(
                rf"((?:{_NEGATION})(?: \w+){{0,2}}? )?(?<![\w-]){re.escape(value)}s?(?![\w-])",
                asked,
            )
            if found:
                words = f"{_spelt(column)}_is_{'not_' * bool(found[1])}{_spelt(value)}"
                holders = {id(row) for row in rows if (said_in(row) == value) != bool(found[1])}
                yield _Filter(column, words, holders)


def _names_in(question: str, rows: list[Row], columns: list[str], known: list[_Filter]) -> list[_Filter] | None:
    """For the names and ids that are only a part of their cells. None if one of them picks out a single row."""
    found, taken = [], "_".join([*(one.words for one in known), *map(_spelt, columns)])
    for name in list(dict.fromkeys(_NAME.findall(question)))[:_MOST_TOTALS]:
        word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
        for column in () if _spelt(name) in taken else columns:
            holders = {
                id(row) for row in rows if isinstance(cell := row.get(column), str | int) and word.search(str(cell))
            }
            if len(holders) == 1:
                return None
            if holders:
                found.append(_Filter(f"{column} {name}", f"{_spelt(column)}_has_{_spelt(name)}", holders))
                break
    return found


def _comparisons(amounts: dict[str, dict[int, Decimal]], asked: str) -> Iterator[_Filter]:
    for name, words, compare in _COMPARISONS if len(amounts) == 1 else ():
        if found := re.search(rf"(?<!\w)(?:{words}) ?[$€£¥]?(\d[\d,]{{0,20}}(?:\.\d{{1,20}})?)", asked):
            ((column, amount_of),), bound = amounts.items(), Decimal(found[1].replace(",", ""))
            holds = {key for key, amount in amount_of.items() if compare(amount, bound)}
            yield _Filter(name, f"{_spelt(column)}_is_{name}_{bound}", holds)


def _selections(rows: list[Row], filters: list[_Filter]) -> list[tuple[str, list[Row]]]:
    """Values of different columns narrow each other, and values of one column are alternatives."""
    by_column: dict[str, list[_Filter]] = {}
    for one in filters[:_MOST_TOTALS]:
        by_column.setdefault(one.column, []).append(one)
    return [
        (
            "_where_" * bool(mix) + "_and_".join(one.words for one in mix),
            [row for row in rows if all(id(row) in one.rows for one in mix)],
        )
        for mix in islice(product(*by_column.values()), _MOST_TOTALS)
    ]


def _by_unit(rows: list[Row], columns: list[str]) -> list[tuple[str, list[Row]]]:
    """Amounts in two currencies have no sum."""
    column = next((one for one in columns if _UNIT_COLUMN.search(_spelt(one))), "")
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(str(row.get(column) or "") if column else "", []).append(row)
    if len(groups) == 1 or ("unit" in _spelt(column) and any(map(_AMOUNT.fullmatch, groups))):
        return [("", rows)]
    return [(f"_in_{_spelt(unit)}", own) for unit, own in groups.items()]


def _spelt(name: str) -> str:
    return snake_case(name[:60]).strip("_")
