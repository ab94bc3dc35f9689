import pytest

from proxy.core.policy.settings import ToolRules
from proxy.core.results.outcomes import clearly_succeeded, outcome_of, retry_after
from proxy.core.values import Outcome, ToolSet
from proxy.dialects.content import result
from tests.rig import cases

# What the classifier says in place of the label. A result that it learns to read must leave this table.
KNOWN_MISSES = {
    "c-fresh2-openai-agents-exception-02": Outcome.BAD_ARGUMENTS,
    "c-fresh2-semantic-kernel-01": Outcome.BAD_ARGUMENTS,
    "c-fresh2-service-json-12": Outcome.OK,
}


def outcome(content, tool="lookup", **rules):
    return outcome_of(result("id", content, ""), tool, ToolRules.model_validate(rules), ToolSet({}))


def test_every_labelled_result_gets_its_label_but_for_the_known_misses():
    found = [(case, outcome(case["content"], case["tool"])) for case in cases("outcomes")]
    assert {case["id"]: got for case, got in found if got != case["outcome"]} == KNOWN_MISSES


def test_the_policy_overrides_the_classifier():
    assert outcome("Error: HTTP 503", classify=False) is Outcome.OK
    assert outcome("Error: HTTP 503", patterns={"ok": ["503"]}) is Outcome.OK
    assert outcome("E17", patterns={"tool_failure": [r"^E\d+"]}) is Outcome.TOOL_FAILURE


@pytest.mark.parametrize(
    "text",
    [
        "",
        "null",
        "[]",
        '{"status": "pending"}',
        "Gateway did not confirm",
        '{"code": 13, "message": "internal"}',
        "<h1>Oops</h1>",
        '{"status": "in_progress"}',
        '{"ok": false}',
    ],
)
def test_a_result_in_doubt_is_no_clear_success(text):
    assert not clearly_succeeded(text, Outcome.OK)


@pytest.mark.parametrize(
    "text",
    [
        "Paid.",
        '{"status": "paid", "customer": "Jerry"}',
        '{"message": "Payment created"}',
        '{"id": "ch_1", "refunded": false, "failure_code": null}',
    ],
)
def test_a_clear_success(text):
    assert clearly_succeeded(text, Outcome.OK)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [('{"retry-after": "12"}', 12), ("Try again in 250ms", 0.25), ("retry after 2 minutes", 120), ("x", 0)],
)
def test_a_stated_wait_is_read(text, seconds):
    assert retry_after(text) == seconds
