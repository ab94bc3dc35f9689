import json
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.shortening.pager import SEARCH_PIECE, WholeResult, read_page
from proxy.core.shortening.truncate import shorten_result

TEXT = "\n".join(f"order {n} is packed" for n in range(5000))


def page(text=TEXT, limit=2000, **arguments):
    return read_page({"c": WholeResult(text, limit)}, {"result": "c"} | arguments)


@given(st.text(min_size=1, max_size=600), st.integers(100, 200))
def test_pages_join_to_the_whole_and_none_is_over_the_limit(text, limit):
    joined = ""
    while len(joined) < len(text):
        place, _, part = (got := page(text, limit, offset=len(joined))).partition("\n")
        assert len(got) <= limit and place == f"[Characters {len(joined)} to {len(joined) + len(part)} of {len(text)}]"
        joined += part
    assert joined == text


@pytest.mark.parametrize("text", [TEXT, "İ😀" + TEXT])
def test_a_search_ignores_case_gives_offsets_and_goes_on_from_one(text):
    assert f"offset {text.index('order 4321')} " in page(text, find="ORDER 4321")
    first = page(text, find="99 is")
    more = int(re.search(r"give offset (\d+)", first)[1])
    assert (
        first.count("[Match at") > 1
        and len(first) <= 2000
        and f"Match at offset {more} " in page(text, find="99 is", offset=more)
    )


@pytest.mark.parametrize("before", range(SEARCH_PIECE - 8, SEARCH_PIECE + 2))
def test_a_match_is_found_once_wherever_it_lies_in_a_long_result(before):
    found = page("я" * before + "Москва" + "\ud83d" * 1000, find="мОСКВА")
    assert re.findall(r"Match at offset (\d+)", found) == [str(before)]


@pytest.mark.parametrize(
    ("word", "find"),
    [("İzmir", "izmir"), ("ısı", "ISI"), ("οδόσημο", "ΟΔΌΣ"), ("οδός", "οδόσ"), ("\N{MICRO SIGN}g", "μg")],
)
def test_a_search_ignores_case_where_a_letter_has_two_lower_case_forms(word, find):
    assert page(f"İİ {word}.", find=find).startswith("[1 of 1 entries match]\n[Match at offset 3 ")


def test_a_search_is_for_plain_text_also_where_json_escapes_it():
    assert "No match" in page(find="order .*") and "Match at" in page(json.dumps(["José"]), find="josé")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"result": "x"}, "can be read: c"),
        ({"offset": 10**7}, "from 0 to"),
        ({"offset": -1}, "from 0 to"),
        ({"offset": {"a": 1}}, "from 0 to"),
    ],
)
def test_a_wrong_argument_gets_advice(arguments, advice):
    assert advice in page(**arguments)


def test_the_marker_gives_the_range_that_is_gone():
    short = shorten_result(TEXT, 1000, "Ask.")
    head, start, end, tail = re.fullmatch(r"(?s)(.*) \[….* from offset (\d+) to (\d+)\. Ask\.…\] (.*)", short).groups()
    assert (head, tail) == (TEXT[: int(start)], TEXT[int(end) :]) and len(short) <= 1000


def test_cut_json_says_which_array_lost_how_many_items():
    short = shorten_result(json.dumps({"data": {"rows": TEXT.split("\n")}}), 1000, 'Ask "me".')
    rows = json.loads(short)["data"]["rows"]
    assert f'[…{5001 - len(rows)} of 5000 items cut from data.rows. Ask "me".…]' in rows and len(short) <= 1000


def test_a_whole_offset_may_be_written_as_a_fraction():
    assert page(offset=Decimal("1000.0")) == page(offset=1000)


def test_a_search_counts_the_rows_that_match():
    rows = json.dumps(
        [
            {"id": number, "state": "paid" if number % 4 else "open", "was": "open"[: number % 8 * 4]}
            for number in range(400)
        ]
    )
    assert page(rows, find='"state": "paid"').startswith("[300 of 400 entries match]")
