"""What a history keeps when it is fitted to a window."""

import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.shortening.dense import densely
from proxy.core.shortening.parts import parts_of
from tests.core.shortening.test_shorten import LOG, results, round_of

RECORDS = [
    {"berth_identifier": f"B-{n * 37:05}", "depth_in_metres": 7000 + n, "harbour_name": f"port{n}"} for n in range(200)
]
WORDS = st.from_regex(r"[a-z]{1,6}[0-9]?", fullmatch=True)
VALUES = st.recursive(
    WORDS | st.integers(), lambda inner: st.lists(inner, max_size=5) | st.dictionaries(WORDS, inner, max_size=4)
)


def leaves(value):
    if isinstance(value, dict | list):
        return [
            leaf
            for inner in ([*value, *value.values()] if isinstance(value, dict) else value)
            for leaf in leaves(inner)
        ]
    return [str(value)]


@given(st.lists(VALUES, max_size=4))
def test_the_dense_form_keeps_every_key_and_value(value):
    dense = densely(json.dumps({"type": "text", "text": json.dumps(value, indent=2)}))
    assert all(leaf in dense for leaf in leaves(value))


@given(st.text('ab1 ,.|-\n\t{}"', max_size=400))
def test_all_the_parts_of_a_workspace_tools_text_are_that_text(text):
    parts = parts_of(text, True)
    assert parts.written(range(len(parts.texts))) == text


def test_a_text_that_looks_like_another_type_keeps_its_quotes():
    assert (
        densely('{"a": "007", "b": 7, "c": "true", "d": "x, y", "e": 1.10}')
        == 'a: "007", b: 7, c: "true", d: "x, y", e: 1.10'
    )


def test_records_become_a_table_unless_they_are_a_workspace_tools():
    history = round_of(LOG * 3) + round_of(text := json.dumps(RECORDS, indent=2), "log", call_id="call_1")
    table = results(history, 55_000)[1]
    assert len(table) < len(text) / 3 and all(str(one) in table for row in RECORDS for one in row.values())
    assert results(history, 55_000, defaults={"workspace": True})[1] == text


def test_an_old_result_refers_to_an_equal_later_one():
    first, second = results(round_of(LOG, "log") + round_of(LOG, "log", call_id="call_1"), len(LOG) * 3 // 2)
    assert (first, second) == ("[The same as the later result call_1]", LOG)


def test_old_results_keep_their_ids_with_their_labels_before_their_prose():
    prose = "The harbour is dredged each spring and the pilots are friendly to those who call. "
    records = [{"name": f"Quay {n}", "about": f"{n} {prose * 4}", "id": f"qy_{n * 7919}x"} for n in range(1, 40)]
    old, _ = results(round_of(json.dumps(records), "log") + round_of("Done."), 5000)
    assert all(f"name: {one['name']}, id: {one['id']}" in old for one in records) and "characters cut" in old


@pytest.mark.parametrize("room", [None, 8000, 30_000])
@pytest.mark.parametrize("later", [[], round_of("Done.")], ids=["newest", "old"])
def test_a_line_brings_the_one_that_reverses_it(room, later):
    lines = (LOG * 9).splitlines()
    lines[1600], lines[2500] = "payment 88213 approved txn=T9X41", "the worker is fine, txn=T9X41 reversed"
    shown = results(round_of("\n".join(lines), "log", '{"payment": 88213}') + later, room)[0]
    assert "approved" in shown and "reversed" in shown


@pytest.mark.parametrize("room", [None, 30_000])
def test_base64_goes_before_any_text(room):
    blob = json.dumps({"saved_as": "a.png", "data": base64.b64encode(random.Random(1).randbytes(100_000)).decode()})
    text, picture = results(round_of(LOG, "log") + round_of(blob, "log", call_id="call_1"), room)
    assert text == LOG and "a.png" in picture and len(picture) < 200


def test_a_large_table_that_is_newest_fills_its_room():
    (shown,) = results(round_of(json.dumps(RECORDS * 20), "log"), 30_000, defaults={"results": {"max_chars": 10**6}})
    assert 20_000 < len(shown) < 30_000 and shown.startswith("| berth_identifier |")
