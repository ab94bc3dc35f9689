"""The circuit breaker, as one pure function of state, event and time.

closed     A success is a good sample, and `failures_per_sample` failures in a row are a bad one. It opens
           when the last `window` samples number `min_calls` or more and `failure_rate` percent are bad.
open       Nothing counts until `open_for` has passed. That doubles with each failed round of probes, up to
           `max_open_for`, since every change of the tools on offer costs a prompt cache.
half_open  `probes` calls are let through. It opens again once `failure_rate` percent of them have failed,
           and closes, with an empty window, once that can no longer happen. A probe that hasn't reported
           after `open_for` gives its place to another.

A wait with more than the longest open period left shows that the clock has stepped back, and counts as over.
"""

import re
from enum import Enum, StrEnum

from proxy.core.frozen import Value
from proxy.core.policy.settings import BreakerRules
from proxy.core.schemas.schema import Schema
from proxy.core.values import ToolSet

_NO_SCHEMA = Schema({})
_PARAMETERS = re.compile(r"#[0-9a-f]{16}")


class State(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class BreakerEvent(Enum):
    SUCCESS = "success"
    FAILURE = "failure"
    FAILED_SAMPLE = "failed_sample"  # a gateway call, which has had its retries
    REPEATED_FAILURE = "repeated_failure"  # late in one conversation's run: it counts only as a probe
    NEUTRAL = "neutral"  # says nothing of the tool's health
    PROBE = "probe"  # a call was let through


class Breaker(Value, frozen=True, array_like=True):
    samples: str = ""  # oldest first, "x" for a bad one and "." for a good one; when not closed, the probes'
    run: int = 0
    opened_at: float | None = None
    sick_since: float | None = None
    probes: tuple[float, ...] = ()  # when each unreported probe left
    failed_rounds: int = 0  # of probes, since it was last closed


def open_period(breaker: Breaker, rules: BreakerRules) -> float:
    """A `max_open_for` that is not above `open_for` turns the doubling off."""
    return max(min(rules.open_for * 2.0 ** min(breaker.failed_rounds, 64), rules.max_open_for), rules.open_for)


def retry_after(breaker: Breaker, rules: BreakerRules, now: float) -> float:
    """When a call that it has refused is worth making again."""
    return _time_left(breaker.opened_at or 0, open_period(breaker, rules), rules, now) or rules.open_for


def state(breaker: Breaker, rules: BreakerRules, now: float) -> State:
    if breaker.opened_at is None:
        return State.CLOSED
    return State.OPEN if _time_left(breaker.opened_at, open_period(breaker, rules), rules, now) else State.HALF_OPEN


def admits(breaker: Breaker, rules: BreakerRules, now: float) -> bool:
    current = state(breaker, rules, now)
    if current is State.HALF_OPEN:
        return len(breaker.samples) + len(_pending(breaker, rules, now)) < rules.probes
    return current is State.CLOSED


def step(breaker: Breaker, event: BreakerEvent, rules: BreakerRules, now: float) -> Breaker:
    if (
        event is BreakerEvent.SUCCESS
        and breaker.opened_at is None
        and not breaker.run
        and breaker.samples == "." * rules.window
    ):
        return breaker  # the usual case: a healthy tool stays as it is
    match state(breaker, rules, now):
        case State.CLOSED:
            return _while_closed(breaker, event, rules, now)
        case State.HALF_OPEN:
            return _while_probing(breaker, event, rules, now)
        case State.OPEN:
            return breaker


def _time_left(since: float, period: float, rules: BreakerRules, now: float) -> float:
    left = period - (now - since)
    return left if 0 < left <= max(rules.max_open_for, rules.open_for) else 0


def _pending(breaker: Breaker, rules: BreakerRules, now: float) -> tuple[float, ...]:
    return tuple(left for left in breaker.probes if _time_left(left, rules.open_for, rules, now))


def _while_closed(breaker: Breaker, event: BreakerEvent, rules: BreakerRules, now: float) -> Breaker:
    if event is BreakerEvent.FAILURE and breaker.run + 1 < rules.failures_per_sample:
        return Breaker(breaker.samples, breaker.run + 1)
    if event not in (BreakerEvent.SUCCESS, BreakerEvent.FAILURE, BreakerEvent.FAILED_SAMPLE):
        return breaker
    samples = (breaker.samples + ("." if event is BreakerEvent.SUCCESS else "x"))[-rules.window :]
    if len(samples) >= rules.min_calls and samples.count("x") * 100 >= rules.failure_rate * len(samples):
        return Breaker(opened_at=now, sick_since=now)
    return Breaker(samples)


def _while_probing(breaker: Breaker, event: BreakerEvent, rules: BreakerRules, now: float) -> Breaker:
    if event is BreakerEvent.PROBE:
        if not admits(breaker, rules, now):
            return breaker
        return breaker.replace(probes=(*breaker.probes, now)[-rules.probes :])
    if not breaker.probes:
        return breaker  # a late result of a call from before it opened
    if event is BreakerEvent.NEUTRAL:
        return breaker.replace(probes=breaker.probes[1:])
    samples = breaker.samples + ("." if event is BreakerEvent.SUCCESS else "x")
    too_many = rules.failure_rate * rules.probes / 100
    if samples.count("x") >= too_many:
        return Breaker(opened_at=now, sick_since=breaker.sick_since, failed_rounds=breaker.failed_rounds + 1)
    if rules.probes - samples.count(".") < too_many:
        return Breaker()
    return breaker.replace(samples=samples, probes=breaker.probes[1:])


def breaker_name(tool: str, toolset: ToolSet) -> str:
    """Tools that share a name but not their parameters each have their own breaker."""
    return f"{tool}#{(toolset.tools.get(tool) or _NO_SCHEMA).digest}"


def tool_of(name: str) -> str:
    """The gateway's breakers, and those in records that name no parameters, have the tool's plain name."""
    return name[:-17] if _PARAMETERS.fullmatch(name, len(name) - 17) else name
