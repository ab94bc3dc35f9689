"""How a tool or an upstream is doing, from its latest outcomes."""

from collections import deque
from enum import StrEnum
from itertools import islice

from proxy.core.values import Outcome

KEPT = 40  # outcomes
JUDGED = 10  # the latest of them
IN_A_ROW = 3  # failures that make it failing
STALE_AFTER = 900  # seconds without an outcome
NO_RESULT = "no_result"  # the outcome of a call whose result never came
_FAILURES = (Outcome.TOOL_FAILURE, NO_RESULT)
_WORDS: dict[str, str] = {one: str(one) for one in (*Outcome, NO_RESULT)}  # which are quicker to write than enums


class Health(StrEnum):
    """Worst first."""

    FAILING = "failing"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    HEALTHY = "healthy"


class Outcomes:
    def __init__(self) -> None:
        self.latest: deque[str] = deque(maxlen=KEPT)
        self.last_at = 0.0
        self.since: float | None = None  # the first failure of the present trouble
        self._fine = 0  # outcomes since the last failure
        self._judged: tuple[Health, str] | None = None

    def add(self, outcome: str, now: float) -> None:
        self.latest.append(_WORDS[outcome])
        if outcome in _FAILURES:
            is_new = self.since is None or now - self.last_at > STALE_AFTER
            self.since, self._fine = now if is_new else self.since, 0
        else:
            self._fine += 1
            self.since = self.since if self._fine < JUDGED else None
        self.last_at, self._judged = now, None

    def fail_last_success(self, now: float) -> None:
        """One that began well has broken off."""
        if successes := [at for at, one in enumerate(self.latest) if one == Outcome.OK]:
            del self.latest[successes[-1]]
        self.add(Outcome.TOOL_FAILURE, now)

    def health(self, now: float) -> tuple[Health, str]:
        """And why, in words."""
        if not self.latest:
            return Health.UNKNOWN, "No result has been seen yet."
        if now - self.last_at > STALE_AFTER:
            return Health.UNKNOWN, f"No result has been seen for over {STALE_AFTER // 60} minutes."
        self._judged = self._judged or self._judge()
        return self._judged

    def _judge(self) -> tuple[Health, str]:
        last = list(islice(reversed(self.latest), JUDGED))
        failed, lost, seen = last.count(Outcome.TOOL_FAILURE), last.count(NO_RESULT), len(last)
        if failed:
            answered = [one for one in reversed(self.latest) if one != NO_RESULT]
            in_a_row = answered[:IN_A_ROW].count(Outcome.TOOL_FAILURE) == IN_A_ROW
            mostly = failed >= IN_A_ROW and 2 * failed > seen - lost and answered[0] == Outcome.TOOL_FAILURE
            why = f"{failed} of the last {seen} failed" + (f", and {lost} got no result." if lost else ".")
            return Health.FAILING if in_a_row or mostly else Health.DEGRADED, why
        if lost:
            return Health.UNKNOWN if lost == seen else Health.DEGRADED, f"{lost} of the last {seen} got no result."
        if 2 * (refused := last.count(Outcome.BAD_ARGUMENTS)) > seen:
            return Health.DEGRADED, f"{refused} of the last {seen} were refused."
        return Health.HEALTHY, f"None of the last {seen} failed." if seen > 1 else "The only one so far did not fail."


def with_breaker(health: tuple[Health, str], is_open: bool, idle: bool) -> tuple[Health, str]:
    """A breaker may be one caller's, so it never says more than the outcomes do. `idle`: it would let a probe
    through, and none has come."""
    if is_open and health[0] is Health.UNKNOWN:
        return Health.FAILING, "Its breaker is open."
    if is_open and health[0] is Health.HEALTHY:
        return Health.DEGRADED, "Its breaker is open for some callers."
    if idle and health[0] is Health.FAILING:
        return Health.UNKNOWN, "It was failing, and has not been tried since."
    return health
