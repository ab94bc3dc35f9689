"""Which entries match a query, and which stand out from the others."""

import math
import re
from collections import Counter, defaultdict
from itertools import islice

from proxy.core import exact_json

MAX_QUERY = 4000  # characters, half from each end
MAX_PAIRS = 48  # of characters in scripts without spaces, since each costs a pass over the text
CLOSE = 0.8  # an entry matches if it has this share of the best score
RARE = 3  # entries
MAX_ODD = 10
_MAX_IDS, _MAX_LINKED = 4, 6  # of one entry, and entries with one of them

# Thai, Lao, Myanmar, Khmer, kana, Chinese characters and Hangul.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_COMPOUND = re.compile(r"(?<![a-z0-9])[a-z0-9]++(?:[-_./:@][a-z0-9]++)+")
_TOKEN = re.compile(r"\w(?:[\w-]*\w)?", re.ASCII)
_ID = re.compile(r"(?!\d{4}-\d\d-)(?:\d{5,}|(?=.*\d)(?=.*[A-Za-z])[\w-]{4,})", re.ASCII)
_ESCAPE = re.compile(r"\\[nrt]")
_DIGITS = re.compile(r"\b[0-9a-f]*[0-9][0-9a-z]*")
_ALARM = re.compile(
    r"ERROR|FATAL|CRITICAL|FAIL|PANIC|Traceback|Exception\b|Error:|error:|\"(?:error|failed|fatal)\"[,}]"
)
_COMMON_WORDS = (
    "a about all an and any are as at be but by can could did do does for from had has have how i if in is it its me "
    "much my no not of on or our please s should so some tell that the their them then there these they this to us was "
    "we were what when where which who why will with would you your"
)
STOP_WORDS = frozenset(_COMMON_WORDS.split())


def matches(entries: list[str], query: str) -> tuple[list[int], list[int]]:
    """The entries that match well, and then all that match at all. Both lists have the best first.

    An entry scores by the rarity of each term that it shares with the query.
    """
    holders = {
        term: found for term, found in _holders(entries, query).items() if len(found) <= max(len(entries) / 2, 1)
    }
    scores: dict[int, float] = defaultdict(float)
    for term in sorted(holders):
        weight = rarity(len(holders[term]), len(entries))
        for at in holders[term]:
            scores[at] += weight
    ranked = sorted(scores, key=lambda at: (-scores[at], at))
    best = [at for at in ranked if scores[at] >= CLOSE * scores[ranked[0]]]
    # A query may ask for several things, so every rare term gets its best entry.
    covered = set(best)
    rare = [found for _, found in sorted(holders.items()) if len(found) <= RARE and covered.isdisjoint(found)]
    others = sorted({max(found, key=scores.__getitem__) for found in rare}, key=lambda at: (-scores[at], at))
    return best[:RARE] + others + best[RARE:], ranked


def rarity(holders: int, entries: int) -> float:
    return math.log(1 + entries / holders)


def words_in(folded: str) -> list[str]:
    return [word for word in _WORD.findall(folded) if word not in STOP_WORDS]


def pairs_in(text: str) -> list[str]:
    """They stand for words in scripts without spaces."""
    return [run[at : at + 2] for run in _RUN.findall(text) for at in range(max(len(run) - 1, 1))]


def bounded(query: str) -> str:
    return f"{query[: MAX_QUERY // 2]}\n{query[-MAX_QUERY // 2 :]}" if len(query) > MAX_QUERY else query


def _holders(entries: list[str], query: str) -> dict[str, list[int]]:
    """The entries that hold each term of the query."""
    query = _readable(bounded(query))
    words = set(words_in(query))
    words |= {
        form for word in words if len(word) > 3 and word.isalpha() for form in (word.removesuffix("s"), word + "s")
    }
    pairs = list(dict.fromkeys(pairs_in(query)))[-MAX_PAIRS:]
    compounds = set(_COMPOUND.findall(query))
    holders = defaultdict(list)
    for at, entry in enumerate(entries if words or pairs else ()):
        lower = _ESCAPE.sub(" ", entry).casefold() if "\\" in entry else entry.casefold()
        if lower.isascii():
            terms = words.intersection(_ASCII_WORD.findall(lower))
        else:
            terms = words.intersection(_WORD.findall(lower)).union(pair for pair in pairs if pair in lower)
        if compounds and terms:
            terms |= compounds.intersection(_COMPOUND.findall(lower))
        for term in terms:
            holders[term].append(at)
    return holders


def _readable(query: str) -> str:
    """The query with the values of the call's arguments in place of their JSON."""
    first, _, rest = query.partition("\n")
    if arguments := exact_json.as_object(first):
        query = f"{exact_json.dumps(list(arguments.values()))}\n{rest}"
    return _ESCAPE.sub(" ", query).casefold()


def is_id(word: str) -> bool:
    """A short number may be anything, and a date is shared by entries that have nothing to do with each other."""
    return bool(_ID.fullmatch(word))


def linked(entries: list[str], wanted: list[int]) -> list[int]:
    """Each of the first entries is followed by the few that share a rare id with it, since they may reverse it."""
    found: dict[int, None] = {}
    for at in wanted[:MAX_ODD]:
        found[at] = None
        for word in list(filter(is_id, dict.fromkeys(_TOKEN.findall(_ESCAPE.sub(" ", entries[at])))))[:_MAX_IDS]:
            whole = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
            holders = list(
                islice(
                    (one for one, entry in enumerate(entries) if word in entry and whole.search(entry)), _MAX_LINKED + 1
                )
            )
            found |= dict.fromkeys(holders if len(holders) <= _MAX_LINKED else ())
    return list(found | dict.fromkeys(wanted))


def alarms(entries: list[str]) -> list[int]:
    """The entries that report an error, if those are the exception. Each kind of error is given once."""
    found = [at for at, entry in enumerate(entries) if _ALARM.search(entry)]
    if len(found) > max(len(entries) // 10, 1):
        return []
    return list({_pattern(entries[at]): at for at in reversed(found)}.values())[:MAX_ODD]


def oddities(entries: list[str]) -> list[int]:
    """The few entries that differ by more than their numbers, where nearly all the others repeat a pattern."""
    patterns = [hash(_pattern(entry)) for entry in entries]
    counts = Counter(patterns)
    odd = [at for at, pattern in enumerate(patterns) if counts[pattern] <= RARE and 0 < at < len(entries) - 1]
    return odd if len(odd) <= min(MAX_ODD, len(entries) // 20) else []


def _pattern(entry: str) -> str:
    return _DIGITS.sub("0", entry.strip())
