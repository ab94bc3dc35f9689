"""Sharing one budget among the parts of several results. The part that is worth most for its bytes goes first."""

import heapq
from collections.abc import Sequence, Set

from proxy.core.frozen import Value
from proxy.core.shortening.parts import LONGEST_REPEATED, Parts
from proxy.core.shortening.truncate import size_of

_TRIES, _FULL, _MAX_MISSES = 12, 0.93, 50
# Factors of a part's worth: if its text is shown elsewhere or all its values are, and if the model has used a value
# of its group, or else one of its result or of its kind.
_IF_SAID, _IF_SHOWN, _IF_SIBLING, _IF_DRAWN_ON = 0.02, 0.05, 3, 1.5
_FOR_MATCHES = 0.33  # of the budget, at most


class Claim(Value, frozen=True):
    """One result's claim on the budget."""

    parts: Parts
    weight: float
    most: int  # bytes
    asked_for: Sequence[int] = ()  # the parts that go before all others


def shared(claims: Sequence[Claim], budget: int, used: Set[str], shown: set[str]) -> list[str]:
    """The text that each result keeps. The model has `used` some values in calls, and others are `shown` elsewhere."""
    order = _in_order(claims, budget, used, shown)
    # Gaps and headers take room too, so the most that fits is found by writing it.
    best, fitting, too_many, count = [""] * len(claims), 0, len(order) + 1, len(order)
    for _ in range(_TRIES):
        kept: list[set[int]] = [set() for _ in claims]
        for at, parts in order[:count]:
            kept[at].update(parts)
        texts = [claim.parts.written(own) if own else "" for claim, own in zip(claims, kept, strict=True)]
        if (size := sum(map(size_of, texts))) > budget:
            too_many = count
        else:
            best, fitting = texts, count
        if budget * _FULL <= size <= budget or too_many - fitting < 2:
            break
        count = min(max(int(count * budget / max(size, 1) * 0.98), fitting + 1), too_many - 1)
        count = (fitting + too_many) // 2 if fitting else count
    return best


def _in_order(claims: Sequence[Claim], budget: int, used: Set[str], shown: set[str]) -> list[tuple[int, list[int]]]:
    order: list[tuple[int, list[int]]] = []
    kept: list[set[int]] = [set() for _ in claims]
    room, said = [claim.most for claim in claims], set[str]()

    def take(at: int, part: int, left: int) -> int:
        parts = claims[at].parts
        new = list({one for one in parts.with_context(part) if one not in kept[at]})
        if (size := parts.size_of(new)) > min(left, room[at]):
            return 0
        room[at] -= size
        kept[at].update(new)
        for one in new:
            shown.update(parts.values[one])
        said.add(parts.texts[part])
        order.append((at, new))
        return size

    left, for_matches = budget, int(budget * _FOR_MATCHES)
    for at, claim in reversed(list(enumerate(claims))):
        for part in claim.asked_for:
            if not (size := take(at, part, for_matches)) and part not in kept[at]:
                break
            left, for_matches = left - size, for_matches - size
    queue, misses = _groups(claims, used), 0
    while queue and misses < _MAX_MISSES:
        worth, at, weight, rank, group = heapq.heappop(queue)
        part, parts = group[rank][1], claims[at].parts
        if weight and rank + 1 < len(group):
            heapq.heappush(queue, (-weight * group[rank + 1][0], at, weight, rank + 1, group))
        if part in kept[at]:
            continue
        values = parts.values[part]
        if weight and (
            (is_said := parts.texts[part] in said and len(parts.texts[part]) > LONGEST_REPEATED)
            or (values and shown.issuperset(values))
        ):
            # It would show nothing new, so it waits for room that nothing else wants.
            heapq.heappush(queue, (worth * (_IF_SAID if is_said else _IF_SHOWN), at, 0, rank, group))
        elif size := take(at, part, left):
            left -= size
        else:
            misses += left < room[at]
    return order


def _groups(claims: Sequence[Claim], used: Set[str]) -> list[tuple[float, int, float, int, list[tuple[float, int]]]]:
    """A queue with the best part of each group. A model that has used one value of a group often wants its siblings."""
    drawn_on = [
        {one.parts.kinds[one.parts.holders[value][0]] for value in one.parts.holders.keys() & used} for one in claims
    ]
    anywhere, queue = set[str]().union(*drawn_on), []
    for at, (claim, kinds) in enumerate(zip(claims, drawn_on, strict=True)):
        for kind, group in claim.parts.groups.items():
            weight = claim.weight * (_IF_DRAWN_ON if kinds else 1)
            if kind in anywhere and kind:
                weight *= _IF_SIBLING if kind in kinds else _IF_DRAWN_ON
            queue.append((-weight * group[0][0], at, weight, 0, group))
    heapq.heapify(queue)
    return queue
