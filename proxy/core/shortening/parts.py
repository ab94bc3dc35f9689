"""What each part of a result is worth for its bytes, and writing a result with only some of its parts.

A model's later calls mostly need a value that it can't make up, such as an id, a path or a name. So a part is worth
most if it holds one. The weights were tuned on published runs of agents; docs/figures.md has the method.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from proxy.core.memo import bytes_of, for_compactions
from proxy.core.shortening.dense import Line, lines_of
from proxy.core.shortening.excerpts.ranking import RARE, alarms, is_id, linked, matches
from proxy.core.shortening.truncate import size_of, without_blobs

GAP = "…"
LONGEST_REPEATED = 12  # characters. A longer sentence says nothing new the second time.
_VALUE = re.compile(r"(?<![\w./@-])[\w./@-]*[\d_/@][\w./@-]*+", re.ASCII)
_NOT_REUSED = re.compile(r"\d{4}-\d\d-\d\d(?:T.*)?|-?\d*\.\d+(?:e-?\d+)?|\d\d\.\d+Z")  # times and measurements
_RUNS = re.compile(r"[A-Za-z\d]+")
_LABEL_KEY = re.compile(r"name|title|subject|label", re.IGNORECASE)
_ID_KEY = re.compile(r"(?:id|key|number|code|path|email|slug)s?\Z", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"(?:[\w-]+: )?(?:null|false|true|0|\"\"|\[\]|\{\})?\Z|[\W_]*\Z")
_FOR_A_VALUE, _FOR_A_LABEL = 70, 40  # as many bytes of prose as it is worth
_MOST_VALUES = 3  # that count in one part
_FOR_A_MEASUREMENT, _FOR_A_SHORT_ID = 10, 35
# Each further value of one kind is less likely to be the one that is needed, and so is each later sentence.
_FALL_OF_VALUES, _FALL_OF_PROSE = 0.4, 0.3  # powers of its rank
_LEVELS_OF_LABELS = 2


def values_in(text: str) -> list[str]:
    """The ids, paths, names and long numbers."""
    found = (one.strip("./-") for one in _VALUE.findall(text.replace("\\n", " ")))
    return [one for one in found if len(one) > 4]


class Parts:
    """The parts of one result, by number. A group has those of one kind: with one key, or one form of value."""

    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self.texts: list[str] = []
        self.values: list[tuple[str, ...]] = []
        self.holders: dict[str, list[int]] = {}  # of each value
        self.kinds: list[str] = []
        self._line_of: list[int] = []
        self._starts: list[int] = []
        self._labels: dict[int, int] = {}
        worths: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        sentences: set[str] = set()
        for at, line in enumerate(lines):
            self._starts.append(len(self.texts))
            for place, text in enumerate(line.parts):
                key = line.keys[place] if line.keys else ""
                worth = self._add(text, key, at)
                if not line.is_header and (line.keys or len(text) <= LONGEST_REPEATED or text not in sentences):
                    sentences.add(text)
                    worths[self.kinds[-1]].append((worth, len(self.texts) - 1))
        self._starts.append(len(self.texts))
        self.groups = {kind: _ranked(own, _FALL_OF_VALUES if kind else _FALL_OF_PROSE) for kind, own in worths.items()}

    def _add(self, text: str, key: str, line: int) -> float:
        number, values = len(self.texts), values_in(text.removeprefix(f"{key}: ") if key else text)
        self.texts.append(text)
        self.values.append(tuple(values))
        self._line_of.append(line)
        worth, kind = float(len(text)), key
        for value in values:
            self.holders.setdefault(value, []).append(number)
        if reusable := [one for one in values[:8] if not _NOT_REUSED.fullmatch(one)]:
            worth += _FOR_A_VALUE * min(len(reusable), _MOST_VALUES)
            kind = key or _RUNS.sub("a", max(reusable, key=len))[:8]
        elif values:
            worth += _FOR_A_MEASUREMENT
        elif _SAYS_NOTHING.match(text):
            worth /= 10
        elif key and _ID_KEY.search(key):
            worth += _FOR_A_SHORT_ID
        if key and _LABEL_KEY.search(key):
            self._labels.setdefault(line, number)
            worth += _FOR_A_LABEL
        self.kinds.append(kind)
        return worth / (len(text) + 4)

    def with_context(self, part: int) -> list[int]:
        """With the lines that share its rare id, since they may reverse it, and with the labels of all those."""
        found, line = [part], self._line_of[part]
        for value in self.values[part]:
            if 1 < len(holders := self.holders[value]) <= RARE and is_id(value):
                found += (one for one in holders if self._line_of[one] != line)
        for one in found[:]:
            at = self._line_of[one]
            for _ in range(_LEVELS_OF_LABELS):
                if (
                    not self._lines[at].is_header
                    and self._lines[at].parts
                    and (self._lines[at].keys or at != self._line_of[one])
                ):
                    found.append(self._labels.get(at, self._starts[at]))
                if (at := self._lines[at].parent) < 0:
                    break
        return found

    def asked_for(self, query: str) -> list[int]:
        """The parts of the lines that match the query best, or that report an error, with the best first."""
        spans = [range(start, end) for start, end in zip(self._starts, self._starts[1:], strict=False)]
        # A record is matched whole, and a long line of prose by its sentences.
        spans = [
            one
            for span, line in zip(spans, self._lines, strict=True)
            for one in ([span] if line.keys and line.keys[0] else [range(part, part + 1) for part in span])
        ]
        entries = [" ".join(self.texts[span.start : span.stop]) for span in spans]
        best, errors = matches(entries, query)[0], alarms(entries)
        return [part for at in linked(entries, [*best[:1], *errors[:3], *best[1:]]) for part in spans[at]]

    def written(self, kept: Collection[int]) -> str:
        by_line: dict[int, list[int]] = {}
        columns: defaultdict[int, set[int]] = defaultdict(set)
        for part in sorted(kept):
            by_line.setdefault(at := self._line_of[part], []).append(place := part - self._starts[at])
            if self._lines[at].is_row:
                columns[self._lines[at].parent].add(place)
        shown = {header: sorted(places) for header, places in columns.items()}
        out, following = [], 0
        for at, places in sorted((by_line | shown).items()):
            line = self._lines[at]
            if line.is_row or line.is_header:
                said = [line.parts[one] if one in places else GAP for one in shown[line.parent if line.is_row else at]]
            elif line.keys is not None:
                said = [*(line.parts[one] for one in places), *[GAP] * (len(places) < len(line.parts))]
            else:
                said = [_with_gaps(line.parts, places)]
            out.append(GAP * (at > following and not (line.is_row or line.is_header)) + line.written(said))
            following = at + 1
        return "\n".join(out)

    def size_of(self, parts: Iterable[int]) -> int:
        return sum([size_of(self.texts[one]) + 2 for one in parts])


def _ranked(worths: list[tuple[float, int]], fall: float) -> list[tuple[float, int]]:
    return sorted(((worth * (rank + 4) ** -fall, part) for rank, (worth, part) in enumerate(worths)), reverse=True)


def _with_gaps(sentences: list[str], places: list[int]) -> str:
    said = [GAP * (place > before + 1) + sentences[place] for before, place in zip([-1, *places], places, strict=False)]
    return "".join(said) + GAP * (places[-1] < len(sentences) - 1)


def _cost(parts: Parts, text: str, _keeps_form: bool) -> int:
    return 3 * bytes_of(text) + 300 * len(parts.texts) + 250 * len(parts.holders)


@for_compactions(_cost)
def parts_of(text: str, keeps_form: bool) -> Parts:
    return Parts(lines_of(without_blobs(text), keeps_form))
