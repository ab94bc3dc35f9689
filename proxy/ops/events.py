"""The latest interventions. Repeats of one are folded into one event, so that it can't push out the rest."""

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, repeat

from proxy.core.frozen import Value
from proxy.core.values import Action

MAX_EVENTS = 1000
MAX_OCCURRENCES = 2000  # that can be found by their request's id
MAX_PER_EVENT = 10  # the latest of each event can be found too, however old they are
FOLD_WITHIN = 900  # seconds since the event last happened
_NEVER_FOLDED = ("breaker",)  # their order is the story of an outage


class Occurrence(Value, frozen=True, order=True):
    number: int
    time: float
    request_id: str
    action: Action
    shadow: bool


class FoldedEvent:
    def __init__(self, first: Occurrence) -> None:
        self.first, self.count = first, 1
        self.latest = deque([first], MAX_PER_EVENT)


class Events:
    def __init__(self) -> None:
        self._events: OrderedDict[int, FoldedEvent] = OrderedDict()  # by first number, and in the order of their latest
        self._newest: dict[tuple[Action, bool], FoldedEvent] = {}  # of each action and mode
        self._occurrences: deque[Occurrence] = deque(maxlen=MAX_OCCURRENCES)
        self._numbers = count(1)

    def add(self, action: Action, shadow: bool, times: Sequence[tuple[str, float]]) -> None:
        """`times` has a request's id and a time for each occurrence, all close together."""
        request_ids, moments = zip(*times, strict=True)
        numbers = islice(self._numbers, len(times))
        occurrences = list(map(Occurrence, numbers, moments, request_ids, repeat(action), repeat(shadow)))
        self._occurrences += occurrences
        event = self._newest.get((action, shadow))
        if action.kind in _NEVER_FOLDED:
            for one in occurrences:
                self._begin(one)
            return
        if not event or occurrences[0].time - event.latest[-1].time >= FOLD_WITHIN:
            event = self._begin(occurrences.pop(0))
        event.count += len(occurrences)
        event.latest += occurrences
        self._events.move_to_end(event.first.number)

    def _begin(self, first: Occurrence) -> FoldedEvent:
        event = self._events[first.number] = self._newest[first.action, first.shadow] = FoldedEvent(first)
        if len(self._events) > MAX_EVENTS:
            oldest = self._events.popitem(last=False)[1]
            if self._newest[key := (oldest.first.action, oldest.first.shadow)] is oldest:
                del self._newest[key]
        return event

    def newest_first(self) -> Iterator[FoldedEvent]:
        return reversed(self._events.values())

    def of_request(self, request_id: str) -> Iterator[FoldedEvent]:
        """Newest first, and not folded."""
        kept = chain(self._occurrences, *(event.latest for event in self._events.values()))
        return map(FoldedEvent, sorted({one for one in kept if one.request_id == request_id}, reverse=True))
