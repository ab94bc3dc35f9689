import pytest

from proxy.core.resilience.health import NO_RESULT, STALE_AFTER, Health, Outcomes
from proxy.core.values import Outcome

SIGNS = {".": Outcome.OK, "x": Outcome.TOOL_FAILURE, "b": Outcome.BAD_ARGUMENTS, "?": NO_RESULT}


def after(signs, **options):
    seen = Outcomes(**options)
    for second, sign in enumerate(signs, 1):
        seen.add(SIGNS[sign], second)
    return seen


@pytest.mark.parametrize(
    ("health", "runs"),
    [
        (Health.FAILING, ["x" * 14, ".......xxx", "xx.xx.x", "xx????x????"]),
        (Health.DEGRADED, ["x", "xxx.", "...?", "bbb."]),
        (Health.UNKNOWN, ["", "???"]),
        (Health.HEALTHY, [".", "..b", "x" + "." * 10]),
    ],
)
def test_health_follows_the_latest_outcomes(health, runs):
    assert {after(signs).health(20)[0] for signs in runs} == {health}


def test_an_outage_is_dated_from_its_own_start_and_not_from_an_earlier_blip():
    assert [after(signs).since for signs in ("..x.xxx", "x..x..x...xxx", "xxx.")] == [5, 11, None]


def test_a_long_silence_starts_an_outage_anew_only_after_a_blip():
    for signs, since in (("x", 2 * STALE_AFTER), ("xxx", 1)):
        seen = after(signs)
        seen.add(Outcome.TOOL_FAILURE, 2 * STALE_AFTER)
        assert seen.since == since


def test_replies_that_begin_well_and_break_off_are_one_outage():
    seen = after(".")
    for second in (2, 3, 4):
        seen.add(Outcome.OK, second)
        seen.fail_last_success(second)
    assert (seen.health(5)[0], seen.since) == (Health.FAILING, 2)


def test_only_an_upstream_fails_by_refusing_everything():
    assert after("b" * 10).health(20)[0] is Health.DEGRADED
    shown = [after(signs, refusals_fail=True).health(20)[0] for signs in ("b" * 10, "x" + "b" * 9, "b" * 9 + ".")]
    assert shown == [Health.FAILING, Health.FAILING, Health.DEGRADED]


def test_old_news_is_no_news_unless_a_failing_tool_is_held_back():
    late = STALE_AFTER + 4
    assert after("xxx").health(late)[0] is after("...").health(late, held_back=True)[0] is Health.UNKNOWN
    assert after("xxx").health(late, held_back=True)[0] is Health.FAILING
