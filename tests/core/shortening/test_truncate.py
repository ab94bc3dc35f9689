import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.shortening.truncate import shorten_error, shorten_result
from tests.rig.strategies import texts, values

JAVA = (
    "a.ApiException: lookup failed\n"
    + "\tat a.B.c(B.java:1)\n" * 900
    + "Caused by: java.net.ConnectException: refused\n\t... 9 more"
)
PYTHON = "Traceback (most recent call last):\n" + '  File "a.py", line 1, in f\n    f()\n' * 900 + "OSError: HTTP 503"


@st.composite
def documents(draw):
    some = draw(st.lists(values, min_size=1, max_size=12))
    rows = (some * 200)[: draw(st.integers(0, 200))]
    shapes = [rows, {"rows": rows, "log": draw(texts) * 500}, dict(enumerate(rows)), [[rows]], str(rows)]
    return json.dumps(shapes[draw(st.integers(0, len(shapes) - 1))])


@settings(max_examples=200)
@given(documents(), st.sampled_from([100, 150, 500, 3000]) | st.integers(100, 3000))
def test_json_stays_json_within_the_limit(whole, limit):
    for short in (shorten_result(whole, limit), shorten_error(whole, limit)):
        assert len(short) <= limit and type(json.loads(short)) is type(json.loads(whole))
        assert shorten_result(short, limit) == short


def test_small_members_survive_beside_a_large_one():
    rows = [{"id": 10**25 + n} for n in range(5000)]
    kept = json.loads(shorten_result(json.dumps({"rows": rows, "next": "abc"}), 1000))
    assert (kept["rows"][0], kept["rows"][-1], kept["next"]) == (rows[0], rows[-1], "abc")
    assert f"{5001 - len(kept['rows'])} of 5000 items cut from rows" in str(kept)


@pytest.mark.parametrize(
    ("trace", "kept"), [(JAVA, ["lookup failed", "refused"]), (PYTHON, ["OSError: HTTP 503"])], ids=["java", "python"]
)
def test_an_error_keeps_its_cause_and_its_note_and_loses_its_frames(trace, kept):
    for written in (trace, json.dumps({"error": trace})):
        short = shorten_error(written, 300, "Use the archive.")
        assert len(short) <= 300 and all(part in short for part in (*kept, "Use the archive.", "cut"))
        assert "B.java" not in short and "a.py" not in short
    assert json.loads(short)["note"] == "Use the archive."


def test_a_detail_that_begins_like_a_frame_stays_in_an_error():
    details = ["  at least one item is needed", "  at items[3].colour"]
    frames = [f"    at step{n} (/srv/app.js:{n}:3)" for n in range(200)]
    short = shorten_error("\n".join(["Error: invalid order", *details, *frames]), 300)
    assert all(detail in short for detail in details) and "app.js" not in short


def test_frames_of_any_form_give_way_to_the_root_cause():
    frames = [f"   at Mvc.Invoker.<Next>g__Awaited|{n}_0(Invoker invoker, Task task)" for n in range(60)]
    frames += [f"    at chunk.js?v=1:{n}:3" for n in range(60)]
    lines = ["System.Exception: failed", *frames[::2], " ---> IOException: No space left on device", *frames[1::2]]
    assert "No space left on device" in shorten_error("\n".join(lines), 300)
