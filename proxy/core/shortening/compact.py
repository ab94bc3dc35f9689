"""Carrying out one compaction: the text that each result keeps, and the calls whose arguments are shortened."""

from collections.abc import Sequence

from proxy.core.frozen import Value
from proxy.core.memo import bytes_of, for_compactions, for_each_turn
from proxy.core.shortening.budget import Claim, shared
from proxy.core.shortening.excerpts import MIN_LIMIT, excerpt
from proxy.core.shortening.excerpts.notice import ALL_ROWS, WARNING, marker
from proxy.core.shortening.fit import Compaction
from proxy.core.shortening.pager import advice_for
from proxy.core.shortening.parts import Parts, parts_of, values_in
from proxy.core.shortening.totals import Totals, totals_of
from proxy.core.shortening.truncate import size_of, without_blobs

MARKER = 26  # bytes of the shortest
SMALL_ROOM = 20_000  # bytes. A model with such a window loses an answer among other entries.
_MAX_SPLIT = 400_000  # characters of a result that are split into parts
_ROOMY = 1500  # bytes for each result, from which every marker names its result
_SHORT = 300  # bytes
_FALL_WITH_AGE, _FALL_WITH_SIZE = 0.4, 0.6  # powers by which an older or a larger result's parts are worth less


class Result(Value, frozen=True):
    at: int
    whole: str  # as it is shown if it need not be cut
    source: str  # from which it is cut
    keeps_form: bool
    name: str  # for the pager, if that is on offer
    call: str  # its arguments
    question: str


class Call(Value, frozen=True):
    at: int
    arguments: str
    saving: int  # if they are shortened


class Compacted(Value, frozen=True):
    cut: dict[int, str]  # by place
    equal: dict[int, str]  # the results that refer to a later one
    shortened: frozenset[int]  # the places of turns


def same_as(name: str) -> str:
    return f"[The same as the later result{f' {name}' * bool(name)}]"


def _cost(done: Compacted, results: Sequence[Result], calls: Sequence[Call], said: Sequence[str], *_: object) -> int:
    texts = (text for one in results for text in (one.whole, one.source, one.call, one.question))
    return bytes_of(*done.cut.values(), *texts, *(call.arguments for call in calls), *said) + 200 * len(results)


@for_each_turn(_cost)
def compacted(
    results: tuple[Result, ...], calls: tuple[Call, ...], said: tuple[str, ...], plan: Compaction, room: int
) -> Compacted:
    """`said` has the user's messages. Every later turn asks for the same, until the next compaction."""
    last = {one.whole: one for one in results}
    equal = {one.at: same_as(last[one.whole].name) for one in results if last[one.whole] is not one}
    equal = {one.at: equal[one.at] for one in results if one.at in equal and len(equal[one.at]) < len(one.whole)}
    newest, older = (
        [one for one in results if one.at not in equal and (one.at >= plan.start) == is_new] for is_new in (True, False)
    )
    shortened, left = set(), plan.arguments
    for call in reversed(calls):
        shortened |= {call.at} if call.saving > left else set()
        left -= 0 if call.saving > left else call.saving
    used = {value for call in calls for value in _values(call.arguments)}
    shown = {
        value
        for text in (*said, *(call.arguments for call in calls if call.at not in shortened))
        for value in _values(text)
    }
    question = said[-1] if said else ""
    cut = _newest(newest, plan.newest, used, shown, room)
    shown.update(*(_values(cut.get(one.at, one.whole)) for one in newest))
    spare = left + plan.newest - sum(_cuttable(cut.get(one.at, one.whole)) for one in newest)
    cut |= _older(older, plan.older + (max(spare, 0) if room > SMALL_ROOM else left), used, shown, question)
    return Compacted(cut, equal, frozenset(shortened))


def _newest(results: Sequence[Result], budget: int, used: set[str], shown: set[str], room: int) -> dict[int, str]:
    """The small ones stay whole."""
    pending = sorted(results, key=lambda one: -len(one.whole))
    while pending and _cuttable(pending[-1].whole) <= budget // len(pending):
        budget -= _cuttable(pending.pop().whole)
    cut: dict[int, str] = {}
    claims, frames = {}, {}
    share = budget // max(len(pending), 1)
    for one in pending:
        if room <= SMALL_ROOM and (answer := answer_alone(one, share)):
            cut[one.at], budget = answer, budget - _cuttable(answer)
            continue
        head, advice = _frame(one, totals_of(one.source, one.question))
        parts = _parts_of(one)
        claims[one] = Claim(parts, 1, size_of(one.whole), parts.asked_for(f"{one.call}\n{one.question}"))
        frames[one] = (head, f" {WARNING}. {advice}".rstrip()) if _has_room(share, head, advice) else ("", "")
    return cut | _shared(claims, frames, budget, used, set(shown))


def answer_alone(result: Result, size: int) -> str:
    """Only the totals or the few entries that the question asks for, if there are such."""
    head, advice = _frame(result, totals := totals_of(result.source, result.question))
    if not _has_room(size, head, advice):
        return ""
    if totals.are_asked_for:
        return totals.as_json(rows=marker(ALL_ROWS))  # any other number would be taken for the answer
    found = _matches(result, f"{result.call}\n{result.question}", size - size_of(head), advice)
    return f"{found}\n{head}".rstrip() if head and found else found


def _frame(result: Result, totals: Totals) -> tuple[str, str]:
    return f"{totals.as_json()}\n" if totals.figures else "", advice_for(result.name) if result.name else ""


def _has_room(size: int, head: str, advice: str) -> bool:
    return size >= MIN_LIMIT + 2 * size_of(head + advice)


def _older(results: Sequence[Result], budget: int, used: set[str], shown: set[str], question: str) -> dict[int, str]:
    if sum(_cuttable(one.whole) for one in results) <= budget:
        return {}
    claims, frames = {}, {}
    is_roomy, long = budget >= _ROOMY * len(results), [one for one in results if _cuttable(one.whole)]
    for age, one in enumerate(reversed(long), 1):
        parts, size = _parts_of(one), size_of(one.whole)
        claims[one] = Claim(parts, (age + 1) ** -_FALL_WITH_AGE * max(size, _SHORT) ** -_FALL_WITH_SIZE, size)
        totals = totals_of(one.source, question) if is_roomy and age <= 3 else None
        head = f"{totals.as_json()}\n" if totals and totals.are_asked_for else ""
        named = (
            f". {advice_for(one.name)}"
            if age == len(long) and budget > 1000
            else f", from result {one.name}" * is_roomy
        )
        frames[one] = head, named if one.name else ""
    return _shared(dict(reversed(claims.items())), frames, budget, used, shown)


def _shared(
    claims: dict[Result, Claim], frames: dict[Result, tuple[str, str]], budget: int, used: set[str], shown: set[str]
) -> dict[int, str]:
    """A frame is what stands before a result's parts, and what its marker adds."""
    budget -= sum(size_of(head + words) for head, words in frames.values())
    cut: dict[int, str] = {}
    for one, kept in zip(claims, shared(list(claims.values()), max(budget, 0), used, shown), strict=True):
        head, words = frames[one]
        text = f"{head}{kept}{' ' * bool(kept)}{marker(f'{max(len(one.source) - len(kept), 1)} characters cut{words}')}"
        cut |= {one.at: text} if size_of(text) < size_of(one.whole) else {}
    return cut


def _matches(result: Result, query: str, size: int, advice: str) -> str:
    """Only the entries that match or stand out. Empty if those are not few, as when the query names none."""
    text = without_blobs(result.source)
    found = excerpt(text, query, min(size * len(text) // size_of(text), len(result.whole)), advice)
    return found if size_of(found) < size * 0.5 else ""


def _parts_of(result: Result) -> Parts:
    text = result.source
    if len(text) > _MAX_SPLIT:
        text = excerpt(without_blobs(text), f"{result.call}\n{result.question}", _MAX_SPLIT)
    return parts_of(text, result.keeps_form)


def _cuttable(text: str) -> int:
    return max(size_of(text) - MARKER, 0)


@for_compactions(lambda values, text: bytes_of(text) + 120 * len(values))
def _values(text: str) -> frozenset[str]:
    return frozenset(values_in(text))
