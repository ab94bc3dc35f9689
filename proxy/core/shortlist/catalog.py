"""The tools that may be left out, and how well each matches some words. It is BM25 over the terms of excerpts."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from proxy.core.frozen import Value
from proxy.core.shortening.excerpts import ranking

MOST_RANKED = 256
_QUERIES = 256  # whose rankings are remembered
_MAX_TEXT = 2000  # characters of one tool that are read
_SATURATION, _BY_LENGTH, _FOR_NAME = 1.2, 0.75, 3
_CLOSE, _FOR_THE_REST = 0.75, 0.5  # of the best score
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
        self._holders: defaultdict[str, list[int]] = defaultdict(list)  # a tool stands once for each use of the term
        lengths = []
        for at, one in enumerate(self.tools.values()):
            said = f"{one.description[:_MAX_TEXT]} {one.parameters[:_MAX_TEXT]}"
            lengths.append(len(terms := _terms(one.name) * _FOR_NAME + _terms(said)))
            for term in terms:
                self._holders[term].append(at)
        mean = max(sum(lengths), 1) / max(len(lengths), 1)
        self._dampings = [_SATURATION * (1 - _BY_LENGTH + _BY_LENGTH * length / mean) for length in lengths]
        rankings = _QUERIES * (1000 + 8 * min(len(lengths), MOST_RANKED))
        self.size_of_index = 300 * len(lengths) + 200 * len(self._holders) + 10 * sum(lengths) + rankings  # in bytes
        self._ranked = lru_cache(maxsize=_QUERIES)(self._rank)
        self._clearest = lru_cache(maxsize=_QUERIES)(self._without_lookalikes)

    def matching(self, query: str) -> tuple[str, ...]:
        """The names of the tools that match at all, with the best first. One that is named in full beats all others."""
        return self._ranked(ranking.bounded(query))

    def clearest(self, query: str, count: int) -> tuple[str, ...]:
        """Of the best matches, those that are close to the very best or that match other words than the better ones."""
        return self._clearest(ranking.bounded(query), count)

    def _rank(self, query: str) -> tuple[str, ...]:
        scores: defaultdict[int, float] = defaultdict(float)
        for _, at, score in self._scores(query):
            scores[at] += score
        best = heapq.nsmallest(MOST_RANKED, scores, key=lambda at: (-scores[at], at))
        return tuple(dict.fromkeys((*self._named_in(query), *(self._names[at] for at in best))))

    def _without_lookalikes(self, query: str, count: int) -> tuple[str, ...]:
        by_term: dict[str, dict[str, float]] = {name: {} for name in self._ranked(query)[:count]}
        for term, at, score in self._scores(query):
            by_term.get(self._names[at], {})[term] = score
        best, covered = max((sum(one.values()) for one in by_term.values()), default=0), set[str]()
        kept = dict.fromkeys(self._named_in(query))
        for name, scores in by_term.items():
            rest = sum(score for term, score in scores.items() if term not in covered)
            if sum(scores.values()) >= best * _CLOSE or rest >= best * _FOR_THE_REST:
                kept[name] = None
                covered.update(scores)
        return tuple(kept)

    def _scores(self, query: str) -> Iterator[tuple[str, int, float]]:
        for term in dict.fromkeys(_terms(query)):
            if uses := Counter(self._holders.get(term, ())):
                rarity = ranking.rarity(len(uses), len(self._names))
                yield from ((term, at, rarity * (count / (count + self._dampings[at]))) for at, count in uses.items())

    def _named_in(self, query: str) -> Iterator[str]:
        return (word for word in _NAME.findall(query) if word in self.tools and not word.isalpha())


def _terms(text: str) -> list[str]:
    folded = _CASE_CHANGE.sub(" ", text).casefold()
    return [*map(_stem, ranking.words_in(folded)), *(() if folded.isascii() else ranking.pairs_in(folded))]


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return _ENDING.sub("", word)
