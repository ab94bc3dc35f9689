import pytest

from proxy.core.resilience.health import NO_RESULT, STALE_AFTER, Health, Outcomes, with_breaker
from proxy.core.values import Outcome

SIGNS = {".": Outcome.OK, "x": Outcome.TOOL_FAILURE, "b": Outcome.BAD_ARGUMENTS, "?": NO_RESULT}


def after(signs):
    seen = Outcomes()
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


def test_trouble_is_dated_from_its_first_failure():
    assert [after(signs).since for signs in ("..x.xxx", "x" + "." * 10, "x" + "." * 10 + "x")] == [3, None, 12]


def test_old_news_is_no_news():
    assert after("...").health(STALE_AFTER + 4)[0] is Health.UNKNOWN
    assert with_breaker(after("xxx").health(4), is_open=False, idle=True)[0] is Health.UNKNOWN
    assert with_breaker(after("...").health(4), is_open=False, idle=True)[0] is Health.HEALTHY
