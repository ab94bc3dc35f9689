import pytest

from proxy.core.history.review import AnsweredCall
from proxy.core.values import Action, Outcome, ToolCall, ToolResult
from proxy.ops.evidence import MAX_FAULTS, MAX_LENGTHS, MAX_TOOLS, Evidence

pytestmark = pytest.mark.socket_free


def after(*results):
    evidence = Evidence()
    call = ToolCall("1", "search", "{}")
    for outcome, text in results:
        evidence.answered(AnsweredCall(call, ToolResult("1", text), outcome, 0))
    return evidence.by_tool()["search"]


def test_only_a_success_straight_after_the_tools_own_failure_is_a_recovery():
    order = (Outcome.TOOL_FAILURE, Outcome.OK, Outcome.OK, Outcome.BAD_ARGUMENTS, Outcome.OK)
    seen = after(*((outcome, "") for outcome in order))
    assert (seen.results, seen.errors, seen.failures, seen.recoveries) == (5, 2, 1, 1)


def test_the_usual_size_leaves_out_the_longest_tenth():
    seen = after(*[(Outcome.OK, "x" * 1500)] * 9, (Outcome.OK, "x" * 40_000))
    assert (seen.usual, seen.longest) == (2048, 40_000)


def test_only_short_successes_can_sound_like_an_outage():
    seen = after((Outcome.OK, "Busy, try again"), (Outcome.OK, "Sunny"), (Outcome.OK, "try again " * 50))
    assert (seen.sounded_down, seen.sampled) == (1, 2)


def test_what_is_kept_is_bounded():
    evidence = Evidence()
    for at in range(2 * MAX_TOOLS):
        evidence.report(Action("reprompt", "schema", "search", detail=f"key{at}: required"))
        evidence.delivered(ToolCall("1", f"tool{at}", "{}"))
        evidence.delivered(ToolCall("2", "x" * 300, "{}"))
    seen = evidence.by_tool()
    assert len(seen) == MAX_TOOLS and "x" * 300 not in seen
    assert (seen["search"].schema_misses, len(seen["search"].faults)) == (2 * MAX_TOOLS, MAX_FAULTS)
    assert after(*((Outcome.TOOL_FAILURE, "x" * at) for at in range(99))).error_lengths == MAX_LENGTHS
