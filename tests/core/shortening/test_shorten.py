"""The one pass, with a tool's own limit and a window together."""

import pytest

from proxy.core.history.loops import NOTE
from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.results.outcomes import read_result
from proxy.core.schemas.schema import Schema
from proxy.core.shortening.fit import Room
from proxy.core.shortening.shorten import MAY_HAVE_HAPPENED
from proxy.core.values import Message, ModelRequest, ToolCall, ToolResult, ToolSet, Turn

LOG = "".join(f"line {n}: the worker for shard{n} is fine\n" for n in range(400))


def round_of(text, name="pay", arguments="{}", call_id="call_0"):
    return [Turn((ToolCall(call_id, name, arguments),)), ToolResult(call_id, text, read_result(text), source="")]


def results(history, room=None, **policy):
    request = ModelRequest(
        [Message("user", user_text="Go."), *history], ToolSet({"pay": Schema({}), "log": Schema({})})
    )
    shortener = prepare_history(request, Policy.model_validate(policy), HistorySummary()).shortener
    shown = shortener.shorten(room=room and Room(room, room, 0, 0, lambda _entry: 100))
    assert shown.fits
    return [entry.text for entry in shown.history if isinstance(entry, ToolResult)]


@pytest.mark.parametrize("room", [None, 30_000, 8000, 4000])
def test_no_cut_loses_the_warning_or_the_hint(room):
    history = round_of(f"Error: timed out after 30s\n{LOG}") + round_of(LOG, "log") + round_of(LOG + "!", "log")
    failed = results(history, room, tools={"pay": {"hint": "Ask the bank.", "results": {"max_error_chars": 9000}}})[0]
    assert failed.endswith(f"{MAY_HAVE_HAPPENED} Ask the bank.")


@pytest.mark.parametrize("room", range(4500, 40_000, 1500))
def test_the_window_never_lengthens_a_result(room):
    history = [entry for n in range(6) for entry in round_of(f"{n} {LOG}", "log" if n % 2 else "pay")]
    policy = {"tools": {"pay": {"results": {"max_chars": 400}}}}
    pairs = zip(results(history, room, **policy), results(history, **policy), strict=True)
    assert all(len(fitted) <= len(alone) for fitted, alone in pairs)


def test_equal_results_under_one_id_each_keep_the_excerpt_for_their_own_call():
    first, second = (round_of(LOG, "log", f'{{"of": "shard{n}"}}') for n in (170, 230))
    policy = {"defaults": {"results": {"max_chars": 900}}}
    [alone], both = results(first, **policy), results(first + second, **policy)
    assert both[0] == alone and "shard170" in both[0] and "shard230" in both[1]


@pytest.mark.parametrize("length", [300, 2000])
def test_notes_count_towards_the_window_and_the_latest_loop_note_is_enough(length):
    history = [entry for _ in range(30) for entry in round_of(LOG[:length], "log")]
    shown = results(history, 12_000 + length * 2)
    assert sum(map(len, shown)) + 30 * len(shown) + 100 * (len(shown) + 1) <= 12_000 + length * 2
    assert shown[-1].endswith(NOTE) and not shown[4].endswith(NOTE)
