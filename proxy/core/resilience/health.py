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


class Health(StrEnum):
    """Worst first."""

    FAILING = "failing"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    HEALTHY = "healthy"


class Outcomes:
    def __init__(self, refusals_fail: bool = False) -> None:
        """A tool that refuses every call is being misused, but an upstream that does so serves nobody."""
        self.latest: deque[str] = deque(maxlen=KEPT)
        self.last_at = 0.0
        self.since: float | None = None  # the first of the failures that have come in a row up to now
        self._before_success: float | None = None  # the same, before the latest outcome if that was no failure
        self._refusals_fail = refusals_fail
        self._failures = (*_FAILURES, Outcome.BAD_ARGUMENTS) if refusals_fail else _FAILURES

    def add(self, outcome: str, now: float) -> None:
        if outcome not in self._failures:
            self._before_success, self.since = self.since, None
        elif self.since is None or (now - self.last_at > STALE_AFTER and self._judge()[0] is not Health.FAILING):
            self._before_success, self.since = None, now
        self.latest.append(outcome)
        self.last_at = now

    def fail_last_success(self, now: float) -> None:
        """One that began well has broken off."""
        if successes := [at for at, one in enumerate(self.latest) if one == Outcome.OK]:
            del self.latest[successes[-1]]
        self.since = (self._before_success or self.since) if self.latest else None
        self.add(Outcome.TOOL_FAILURE, now)

    def health(self, now: float, held_back: bool = False) -> tuple[Health, str]:
        """And why, in words. A tool that its breaker has `held_back` gets few calls, so silence doesn't clear it."""
        if not self.latest:
            return Health.UNKNOWN, "No result has been seen yet."
        if now - self.last_at <= STALE_AFTER:
            return self._judge()
        if held_back and self._judge()[0] is Health.FAILING:
            return Health.FAILING, f"It was failing, and has not been tried for over {STALE_AFTER // 60} minutes."
        return Health.UNKNOWN, f"No result has been seen for over {STALE_AFTER // 60} minutes."

    def _judge(self) -> tuple[Health, str]:
        last = list(islice(reversed(self.latest), JUDGED))
        failed, lost, seen = last.count(Outcome.TOOL_FAILURE), last.count(NO_RESULT), len(last)
        if self._refusals_fail and seen == JUDGED > failed and Outcome.OK not in last:
            return Health.FAILING, f"All of the last {seen} {'failed or ' if failed else ''}were refused."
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


def with_open_breaker(health: tuple[Health, str]) -> tuple[Health, str]:
    """A breaker may be one caller's, so it never says more than the outcomes do."""
    if health[0] is Health.UNKNOWN:
        return Health.FAILING, "Its breaker is open."
    if health[0] is Health.HEALTHY:
        return Health.DEGRADED, "Its breaker is open for some callers."
    return health
