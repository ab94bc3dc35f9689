import json
import random
import re
from decimal import Decimal

import pytest

from proxy.core.shortening.excerpts import excerpt
from proxy.core.shortening.pager import advice_for

MARKER = re.compile(r"\[…\d+ (?:of \d+ items|characters) cut[^…]*…\]")
ROWS = [{"id": 10**20 + n, "name": f"item {n}"} for n in range(2000)]
LOG = [f"2026-03-02 10:00:{n % 60:02} INFO job {n} finished" for n in range(2000)]


def summary(cut, total):
    return f"[…{cut} of {total} items cut as less relevant, so a count or sum would be wrong…]"


def test_what_fits_is_left_alone():
    assert excerpt("a b c", "b", 5) == "a b c"


def test_json_keeps_the_matching_row_and_the_short_members_around_it():
    text = json.dumps({"data": {"rows": ROWS, "next": "abc"}, "ok": True}, indent=2)
    kept = json.loads(excerpt(text, "{}\nWhat is the id of item 1234?", 5000))
    assert kept == {"data": {"rows": [ROWS[1234], summary(1999, 2000)], "next": "abc"}, "ok": True}


@pytest.mark.parametrize("with_ends", [False, True])
def test_the_counts_are_right_where_tiny_items_are_joined(with_ends):
    items = [n % 7 for n in range(400_000)]
    items[123_456], items[300_000] = "needle", "A long item. " * 500
    kept = json.loads(excerpt(json.dumps(items), "{}\nneedle", 3000, with_ends=with_ends))
    markers = [one for one in kept if isinstance(one, str) and one.startswith("[…") and "items cut" in one]
    assert "needle" in kept and f"[…{400_000 - len(kept) + len(markers)} of 400000 items cut" in markers[0]
    if with_ends:
        after = kept[kept.index("needle") :]
        gaps = [int(found[1]) for one in after if (found := re.fullmatch(r"\[…(\d+) items cut here…\]", str(one)))]
        assert len(after) - len(gaps) + sum(gaps) == 400_000 - 123_456


def test_json_numbers_stay_exact():
    text = "[" + ",".join(f'{{"sku":"s{n}","price":0.1000000000000000000{n}}}' for n in range(999)) + "]"
    assert json.loads(excerpt(text, "s77", 900), parse_float=Decimal)[0]["price"] == Decimal("0.100000000000000000077")


@pytest.mark.parametrize("depth", [20, 60])
def test_a_row_is_found_in_deep_json(depth):
    kept = excerpt("[" * depth + json.dumps(ROWS) + "]" * depth, "1234", 5000)
    assert json.loads(kept) and "item 1234" in kept and "item 1500" not in kept


def test_a_long_string_in_json_is_excerpted_as_text():
    kept = json.loads(excerpt(json.dumps({"exit": 0, "out": "\n".join(LOG)}), "job 1234", 5000))
    assert kept == {"exit": 0, "out": f"Found:\n{LOG[1234]}\n{summary(1999, 2000)}"}


def test_the_values_of_the_arguments_are_searched_for_and_their_names_are_not():
    text = "\n".join([*LOG[:900], "2026-03-02 10:00:00 INFO pattern changed", *LOG[900:]])
    assert excerpt(text, '{"pattern": "1234"}\n', 5000) == f"Found:\n{LOG[1234]}\n{summary(2000, 2001)}"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("name,room\n", "p{0},r{0}\n"),
        ("name\troom\n", "p{0}\tr{0}\n"),
        ("name,note\n", 'p{0},"two\nlines"\n'),
        ("| name | room |\n|---|---|\n", "| p{0} | r{0} |\n"),
        ("<tr><th>name</th></tr>\n", "<tr><td>p{0}</td></tr>\n"),
    ],
)
def test_a_table_keeps_its_header(header, row):
    text = header + "".join(map(row.format, range(1000)))
    assert excerpt(text, "Where is p512?", 2000) == "Found:\n" + header + row.format(512) + summary(999, 1000)


def test_each_thing_that_is_asked_for_is_kept():
    assert excerpt("\n".join(LOG), "Compare 1234 with 777", 2000).splitlines()[1:-1] == [LOG[777], LOG[1234]]


@pytest.mark.parametrize("odd", ["ERROR no space\n  at write()", "INFO the disk was replaced"])
def test_the_line_that_stands_out_in_a_log_is_kept(odd):
    odd = f"2026-03-02 10:00:00 {odd}"
    text = "\n".join([*LOG[:900], odd, *LOG[900:]])
    assert excerpt(text, "What happened?", 2000) == f"Found:\n{odd}\n{summary(2000, 2001)}"


def test_prose_keeps_whole_paragraphs():
    paragraphs = [f"Town{n} lies on a river.\nIts bridge dates from {1000 + n}.\n\n" for n in range(500)]
    kept = excerpt("".join(paragraphs), "How old is the bridge of Town42?", 2000)
    assert kept == "Found:\n" + paragraphs[42] + summary(499, 500)


def test_html_keeps_whole_elements():
    cards = [f"<li><div>lamp{n}</div><div>{n + 100} euros</div></li>" for n in range(500)]
    assert excerpt(f"<ul>{''.join(cards)}</ul>", "lamp42", 2000).splitlines()[1] == cards[42]


@pytest.mark.parametrize(
    ("filler", "fact", "query"),
    [
        ("今天的天气很好。", "仓库的密码是七三一。", "仓库密码是什么"),
        ("今日は晴れです。", "倉庫の番号は七です。", "倉庫の番号は"),
        ("วันนี้อากาศดี", "รหัสคลังสินค้าคือเจ็ด", "รหัสคลังสินค้า"),
        ("a=b(c);", "retryLimit=17;", "What is retryLimit?"),
    ],
)
def test_text_without_spaces_is_searched(filler, fact, query):
    assert fact in excerpt(filler * 3000 + fact + filler * 3000, query, 3000)


def test_a_query_that_matches_nothing_gets_the_head_and_the_tail():
    kept = excerpt("\n".join(LOG), "zebra", 2000)
    assert kept.startswith(LOG[0]) and kept.endswith(LOG[-1]) and "of 2000 items cut" in kept


def test_with_ends_fills_the_limit_around_the_match():
    text = "\n".join(LOG)
    kept = excerpt(text, "job 1234", 5000, advice_for("c1"), with_ends=True)
    assert kept.startswith(LOG[0]) and kept.endswith(LOG[-1]) and LOG[1234] in kept and len(kept) > 4800
    assert kept.count(advice_for("c1")) == 1
    assert f" to {text.index(LOG[1234])}" in kept


def test_a_large_limit_is_filled():
    kept = excerpt("\n".join(LOG), "job 1234", 20_000)
    assert kept.startswith(LOG[0]) and LOG[1234] in kept and len(kept) > 19_800


def test_with_ends_json_keeps_every_key_and_its_first_rows():
    text = json.dumps({"a": ROWS, "b": ROWS, "c": ROWS, "next": "abc"})
    kept = json.loads(excerpt(text, "zebra", 5000, with_ends=True))
    assert [kept[key][0] for key in "abc"] == [ROWS[0]] * 3 and kept["c"][-1] == ROWS[-1] and kept["next"] == "abc"


PIECES = [
    "ab",
    "x1",
    " ",
    "\n",
    "\n\n",
    ",",
    '"',
    "\\",
    "数据",
    "😀",
    "\ud800",
    "<li>",
    "|--|",
    "ERROR",
    ". ",
    "\t",
    "},",
]


def random_text(rng, most):
    return "".join(rng.choices(rng.sample(PIECES, rng.randint(1, 8)), k=rng.randint(0, most)))


def random_json(rng, depth):
    if not depth:
        return rng.choice([None, 1.5, 10**30, [], {}, random_text(rng, 9), random_text(rng, 400)])
    values = [random_json(rng, rng.randrange(depth)) for _ in range(rng.choice([1, 3, 12]))]
    return rng.choice([values, {f"{random_text(rng, 5)}{n}": one for n, one in enumerate(values)}])


@pytest.mark.parametrize("seed", range(6))
def test_any_excerpt_is_within_its_limit_marked_repeatable_and_json_if_the_result_was(seed):
    rng = random.Random(seed)
    for _ in range(50):
        value = random_json(rng, 3) if rng.random() < 0.5 else None
        text = "x" + random_text(rng, 3000) if value is None else json.dumps(value)
        limit = rng.choice([10, 100, 250, 400, 1000, 3000])
        arguments = (text, random_text(rng, 6), limit, rng.choice(["", advice_for('c"1')]), rng.random() < 0.5)
        kept = excerpt(*arguments)
        assert len(kept) <= limit and kept == excerpt(*arguments)
        is_whole = kept == text if value is None else json.loads(kept) == value
        assert is_whole or limit < 250 or MARKER.search(kept)
