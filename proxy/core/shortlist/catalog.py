"""The tools that may be left out, and how well each matches some words. It is BM25 over the terms of excerpts."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from proxy.core.frozen import Value
from proxy.core.shortening.excerpts import ranking

MOST_RANKED = 256
_MAX_TEXT = 2000  # characters of one tool that are read
_SATURATION, _BY_LENGTH, _FOR_NAME = 1.2, 0.75, 3
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENDING = re.compile(r"(?<=\w{3})(?:ions?|ing|ed|ies|es|e|y|(?<!s)s)\Z")
_NAME = re.compile(r"\w++(?:[./:-]\w++)*+")


class DeclaredTool(Value, frozen=True):
    name: str
    description: str
    parameters: str  # their names and descriptions
    size: int  # of its declaration, in bytes


class Catalog:
    def __init__(self, tools: Sequence[DeclaredTool] = (), others: int = 0, size_of_others: int = 0) -> None:
        """The `others` are always kept, as hosted and deferred tools are."""
        self.tools, self.others, self.size_of_others = {one.name: one for one in tools}, others, size_of_others
        self._names = list(self.tools)
        counts = [
            Counter(
                _terms(one.name) * _FOR_NAME + _terms(f"{one.description[:_MAX_TEXT]} {one.parameters[:_MAX_TEXT]}")
            )
            for one in self.tools.values()
        ]
        mean = max(sum(one.total() for one in counts), 1) / max(len(counts), 1)
        self._holders: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for at, terms in enumerate(counts):
            damping = _SATURATION * (1 - _BY_LENGTH + _BY_LENGTH * terms.total() / mean)
            for term, count in terms.items():
                self._holders[term].append((at, count / (count + damping)))
        self._ranked = lru_cache(maxsize=256)(self._rank)

    def matching(self, query: str) -> tuple[str, ...]:
        """The names of the tools that match at all, with the best first. One that is named in full beats all others."""
        return self._ranked(ranking.bounded(query))

    def _rank(self, query: str) -> tuple[str, ...]:
        scores: defaultdict[int, float] = defaultdict(float)
        for term in dict.fromkeys(_terms(query)):
            if holders := self._holders.get(term):
                rarity = ranking.rarity(len(holders), len(self._names))
                for at, weight in holders:
                    scores[at] += rarity * weight
        best = heapq.nsmallest(MOST_RANKED, scores, key=lambda at: (-scores[at], at))
        named = (word for word in _NAME.findall(query) if word in self.tools and not word.isalpha())
        return tuple(dict.fromkeys((*named, *(self._names[at] for at in best))))


def _terms(text: str) -> list[str]:
    folded = _CASE_CHANGE.sub(" ", text).casefold()
    return [*map(_stem, ranking.words_in(folded)), *(() if folded.isascii() else ranking.pairs_in(folded))]


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return _ENDING.sub("", word)
