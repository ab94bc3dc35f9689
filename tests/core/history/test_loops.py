from proxy.core import ids
from proxy.core.history.loops import CYCLE_NOTE, NOTE, WRITE_NOTE
from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.values import Action, ModelRequest, ToolCall, ToolResult, ToolSet, Turn


def run(call_id, arguments='{"a": 1, "b": 2}', text="a page", **rest):
    return [Turn((ToolCall(call_id, "search", arguments),), source=b""), ToolResult(call_id, text, source=b"", **rest)]


def runs(names, **rest):
    return [entry for name in names for entry in run(name, **rest)]


def seen(history, **rules):
    prepared = prepare_history(ModelRequest(history, ToolSet({})), Policy(defaults=rules), HistorySummary())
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


def test_a_cycle_is_noted_from_its_fourth_round_unless_a_result_changes():
    for length in (2, 3):
        history = [entry for at in range(4 * length) for entry in run(f"c{at}", f'{{"q": {at % length}}}')]
        assert seen(history)[0] == ["a page"] * (4 * length - 1) + ["a page" + CYCLE_NOTE]
        assert not seen(history[:-1] + run(f"c{4 * length - 1}", text="news")[1:])[1]


def test_the_fourth_equal_write_is_noted_whatever_its_results_unless_its_tool_reads_or_is_a_workspace():
    history = [entry for name in "abcd" for entry in run(name, text=f"Sent, id {name}")]
    assert seen(history)[0][-1] == "Sent, id d" + WRITE_NOTE
    assert not seen(history, effect="read")[1] and not seen(history, workspace=True)[1]
