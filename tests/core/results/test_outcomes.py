import pytest

from proxy.core.policy.settings import ToolRules
from proxy.core.results.outcomes import clearly_succeeded, outcome_of, read_error, retry_after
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
        "'refund_id'",
        "'success'",
        '"refund_id"',
        "0",
        "('A1', 2)",
        "pop from empty list",
        "too many values to unpack (expected 2)",
        "[<class 'decimal.ConversionSyntax'>]",
    ],
)
def test_a_result_in_doubt_is_no_clear_success(text):
    assert not clearly_succeeded(text, Outcome.OK)


@pytest.mark.parametrize(
    "text",
    [
        "Paid.",
        "re_1",
        "Refunded order 'A1'",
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


SMOLAGENTS = (
    "Error:\nError executing tool 'find' with arguments {'q': 'invalid timeout 503'}: %s\n"
    "Please try again or use another tool\nNow let's retry: take care not to repeat previous errors!\n"
)
WRAPPINGS = [
    SMOLAGENTS % "Exception: %s",
    "Error executing tool: Error executing MCP tool find: %s",
    "MCP tool 'find' failed: %s. The MCP server may be unreachable or the request timed out.",
    "Error from MCP tool 'find': [TextContent(type='text', text='Error executing tool find: %s', meta=None)]",
    "meta=None content=[TextContent(type='text', text='%s', meta=None)] structuredContent=None isError=True",
    '{"content": [{"type": "text", "text": "Error executing tool find: %s"}], "isError": true}',
    '{"error": "Unexpected error during MCP tool execution: %s"}',
    '{"result": "Error: %s"}',
    '{"response_type": "ERROR_HANDLED_BY_REFLECT_AND_RETRY_PLUGIN", "error_type": "Exception", "error_details": "%s",'
    ' "reflection_guidance": "' + "Invalid parameters? " * 500 + '"}',
]


@pytest.mark.parametrize("wrapping", WRAPPINGS, ids=range(len(WRAPPINGS)))
def test_a_librarys_wrapping_does_not_change_whose_fault_it_is(wrapping):
    for text in ("connection refused", "Session terminated", "carrier returned 503"):
        assert outcome(wrapping % text) is Outcome.TOOL_FAILURE, text
    for text in ("no order with that number", "we only ship to Spain and Portugal", "404 Not Found"):
        assert outcome(wrapping % text) is Outcome.BAD_ARGUMENTS, text


@pytest.mark.parametrize(
    "text",
    [
        "Session terminated",
        "Session not found",
        "Error: Error POSTing to endpoint (HTTP 404): Session not found",
        "Error: Bad Request: No valid session ID provided",
        "MCP error -32600: Session terminated",
        "MCP error -32000: Connection closed",
        "ClosedResourceError: ",
        "Error: the client session is not running",
    ],
)
def test_a_lost_mcp_session_is_the_tools_failure(text):
    assert outcome(text) is Outcome.TOOL_FAILURE


def test_a_wrapped_success_is_a_success():
    assert (
        outcome("meta=None content=[TextContent(type='text', text='Set is_error=True')] is_error=False") is Outcome.OK
    )


@pytest.mark.parametrize(
    "text", ["[Request interrupted by user for tool use]", "The user doesn't want to proceed with this tool use."]
)
def test_a_call_that_a_person_stopped_is_not_the_tools_failure(text):
    assert read_error(text).outcome is Outcome.BAD_ARGUMENTS
