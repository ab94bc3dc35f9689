import random

import pytest

from proxy.core.policy.settings import BreakerRules, Retry
from proxy.core.resilience.backoff import backoff
from proxy.core.resilience.breaker import Breaker, BreakerEvent, State, admits, state, step

RULES = BreakerRules()


def after(events, breaker=None, now=0):
    breaker = breaker or Breaker()
    for event in events:
        breaker = step(breaker, event, RULES, now)
    return breaker


OPENED = after([BreakerEvent.FAILURE] * 15)
PROBING = after([BreakerEvent.PROBE] * 3, OPENED, 10)


def test_it_opens_at_the_fifteenth_failure_and_half_opens_in_time():
    assert state(after([BreakerEvent.FAILURE] * 14), RULES, 0) is State.CLOSED
    assert [state(OPENED, RULES, now) for now in (9.9, 10)] == [State.OPEN, State.HALF_OPEN]


def test_a_flaky_tool_stays_closed():
    dice = random.Random(1)
    assert (
        after(BreakerEvent.FAILURE if dice.random() < 0.3 else BreakerEvent.SUCCESS for _ in range(5000)).opened_at
        is None
    )


@pytest.mark.parametrize("event", [BreakerEvent.NEUTRAL, BreakerEvent.REPEATED_FAILURE, BreakerEvent.PROBE])
def test_other_events_are_no_samples(event):
    assert after([event] * 50) == Breaker()


def test_probes_are_limited_and_expire():
    assert [admits(PROBING, RULES, now) for now in (19, 20)] == [False, True]
    assert admits(after([BreakerEvent.NEUTRAL], PROBING, 11), RULES, 11)


def test_probes_close_or_reopen_it():
    assert after([BreakerEvent.SUCCESS, BreakerEvent.FAILURE, BreakerEvent.SUCCESS], PROBING, 11) == Breaker()
    assert after([BreakerEvent.SUCCESS, BreakerEvent.FAILURE, BreakerEvent.REPEATED_FAILURE], PROBING, 11) == Breaker(
        opened_at=11, sick_since=0
    )


def test_a_late_result_is_no_probe():
    assert after([BreakerEvent.SUCCESS] * 5, OPENED, 11) == OPENED


def test_backoff_doubles_keeps_half_and_honours_a_capped_wait():
    assert [backoff(Retry(), failed, jitter) for failed in (1, 2) for jitter in (0, 1)] == [0.25, 0.5, 0.5, 1]
    assert [backoff(Retry(), 1, 0, asked) for asked in (7, 3600)] == [7, 30]
