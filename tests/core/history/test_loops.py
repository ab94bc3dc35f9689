from proxy.core import ids
from proxy.core.history.loops import NOTE
from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.values import Action, ModelRequest, ToolCall, ToolResult, ToolSet, Turn


def run(call_id, arguments='{"a": 1, "b": 2}', text="a page", **rest):
    return [Turn((ToolCall(call_id, "search", arguments),), source=b""), ToolResult(call_id, text, source=b"", **rest)]


def runs(names, **rest):
    return [entry for name in names for entry in run(name, **rest)]


def seen(history):
    prepared = prepare_history(ModelRequest(history, ToolSet({})), Policy(), HistorySummary())
    return [entry.text for entry in prepared.shown.history if isinstance(entry, ToolResult)], prepared.actions


def test_results_are_noted_from_the_fourth_and_only_the_fresh_one_is_reported():
    history = runs("abcd") + run("e", '{"b":2,"a":1}')
    assert seen(history) == (["a page"] * 3 + ["a page" + NOTE] * 2, [Action("truncate", "loop", "search")])


def test_a_note_stays_when_the_model_moves_on():
    assert seen(runs("abcd") + run("e", "{}")) == ([*seen(runs("abcd"))[0], "a page"], [])


def test_another_call_another_result_or_an_answer_ends_the_row():
    for between in (run("x", "{}"), run("x", text="news"), [Turn(has_content=True, source=b"")]):
        assert NOTE not in "".join(seen(runs("abc") + between + runs("def"))[0])


def test_results_that_differ_only_in_what_is_cut_are_no_loop():
    history = [entry for name in "abcd" for entry in run(name, text="x" * 300_000 + name + "x" * 300_000)]
    assert NOTE not in "".join(seen(history)[0])


def test_a_result_for_a_program_is_left_alone():
    assert seen(runs("abcde", for_program=True)) == (["a page"] * 5, [])


def test_replays_do_not_count():
    replays = [ids.replay_id(ids.origin("c"), attempt, "") for attempt in (2, 3)]
    assert seen(runs(["a", "b", "c", *replays])) == (["a page"] * 3, [])
