import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.calls.aliases import aliases

LONG = "mcp__library-catalogue-service__find_all_overdue_loans_by_member_and_branch"


def test_names_that_every_provider_takes_get_no_alias():
    assert aliases(["get_weather", "a-b", "x" * 64]) == {}


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("files.read", "files_read"),
        ("3d_print", "tool_3d_print"),
        ("_private", "private"),
        ("météo", "meteo"),
        ("天气", "tool"),
        ("half\ud83c", "half"),
        ("line\n", "line"),
        (LONG, "mcp__library-catal_all_overdue_loans_by_member_and_branch"),
    ],
)
def test_an_alias_stays_readable(name, stem):
    assert re.fullmatch(rf"{stem}_[0-9a-f]{{6}}", aliases([name])[name])


def test_an_alias_does_not_depend_on_similar_names():
    assert aliases(["a/b", "a_b", "a.b"])["a.b"] == aliases(["a.b"])["a.b"]


def test_an_alias_gives_way_to_a_real_name():
    usual = aliases(["a.b"])["a.b"]
    found = aliases(["a.b", usual])
    assert list(found) == ["a.b"]
    assert found["a.b"] != usual


@given(st.lists(st.text(max_size=90) | st.sampled_from([LONG, LONG + "es"]), unique=True))
def test_all_names_end_up_portable_and_distinct_in_any_order(names):
    found = aliases(iter(names))
    sent = {found.get(name, name) for name in names}
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in sent)
    assert found == aliases(reversed(names))
