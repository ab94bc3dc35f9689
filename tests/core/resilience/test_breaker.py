import random

import pytest

from proxy.core.policy.settings import BreakerRules, Retry
from proxy.core.resilience.breaker import Breaker, BreakerEvent, State, admits, open_period, retry_after, state, step
from proxy.core.resilience.pacing import backoff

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
        opened_at=11, sick_since=0, failed_rounds=1
    )


@pytest.mark.parametrize(("most", "periods"), [(300, [10, 20, 40, 80, 160, 300, 300]), (10, [10] * 7), (1, [10] * 7)])
def test_each_failed_round_of_probes_doubles_the_wait_up_to_its_cap(most, periods):
    rules, breaker, now = BreakerRules(max_open_for=most), OPENED, 0
    for period in periods:
        assert retry_after(breaker, rules, now + 1) == period - 1
        now += period
        assert [state(breaker, rules, at) for at in (now - 0.1, now)] == [State.OPEN, State.HALF_OPEN]
        for event in [BreakerEvent.PROBE, BreakerEvent.FAILURE] * 2:
            breaker = step(breaker, event, rules, now)


def test_closing_forgets_the_failed_rounds():
    long_dead = OPENED.replace(failed_rounds=5000)
    assert open_period(long_dead, RULES) == 300
    assert after([BreakerEvent.PROBE, BreakerEvent.SUCCESS] * 2, long_dead, 300) == Breaker()


def test_a_late_result_is_no_probe():
    assert after([BreakerEvent.SUCCESS] * 5, OPENED, 11) == OPENED


def test_backoff_doubles_keeps_half_and_honours_a_capped_wait():
    assert [backoff(Retry(), failed, jitter) for failed in (1, 2) for jitter in (0, 1)] == [0.25, 0.5, 0.5, 1]
    assert [backoff(Retry(), 1, 0, asked) for asked in (7, 3600)] == [7, 30]


def test_a_clock_that_steps_back_adds_no_more_than_the_longest_open_period():
    assert [state(OPENED, RULES, now) for now in (-290, -291, -3600)] == [State.OPEN, *[State.HALF_OPEN] * 2]
    assert retry_after(OPENED, RULES, -290) == RULES.max_open_for
    assert not admits(PROBING, RULES, 10) and admits(PROBING, RULES, -3600)
    assert after([BreakerEvent.PROBE, BreakerEvent.SUCCESS] * 2, OPENED, -3600) == Breaker()
