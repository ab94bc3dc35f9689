"""What the model is told about a reply that was rejected."""

from proxy.core import exact, ids
from proxy.core.calls.judge import Case
from proxy.core.history.heal import legal_name
from proxy.core.model import Entry, Message, Problem, Reject, ToolCall, ToolResult, Turn

EXHAUSTED = "I could not make a valid tool call for this step, so the call was not made."
NOT_RUN = "Not run, because another call in the same reply was rejected. Make it again with the others."
MAX_NAMES = 40
MAX_ECHO = 4000
MAX_SCHEMA = 1200


def feedback(rejected: Reject, turn: Turn, case: Case) -> list[Entry]:
    """The rejected turn in a form that providers accept, and the answer to it."""
    if not turn.calls:
        # Mistral refuses a user's message right after a result, so the model's turn is never left out.
        said = turn.text[-MAX_ECHO:].strip() or "(no call)"
        advice = " ".join(dict.fromkeys(_advice(problem, case) for problem in rejected.problems if problem))
        return [turn._replace(text=said, said=True, edited=True), Message("user", advice)]
    problems = rejected.problems if rejected.calls else rejected.problems * len(turn.calls)
    calls = tuple(map(_acceptable, turn.calls))
    results = [
        ToolResult(call.id, _advice(problem, case) if problem else NOT_RUN)
        for call, problem in zip(calls, problems, strict=True)
    ]
    return [turn._replace(calls=calls, edited=True), *results]


def _acceptable(call: ToolCall) -> ToolCall:
    """A provider that parses past arguments would refuse broken ones, and the model would copy them."""
    readable = call.opaque or exact.as_object(call.arguments) is not None
    arguments = call.arguments if readable else "{}"
    return call._replace(id=call.id or ids.fresh(), name=legal_name(call.name), arguments=arguments)


def _advice(problem: Problem, case: Case) -> str:
    tool = problem.tool or "the tool"
    match problem.rule:
        case "cut_off":
            return f"Error: the call to {tool} was cut off and did not run. Call it again with shorter arguments."
        case "schema":
            schema = case.offer.tools[problem.tool]
            expected = exact.dumps(schema.root) if schema else ""
            shown = f" Its parameters are {expected}." if len(expected) <= MAX_SCHEMA else ""
            return f"Error: {tool} did not run: {problem.detail}.{shown} Call {tool} again with corrected arguments."
        case "unknown_tool" | "masked_tool" | "not_allowed":
            return f"Error: {problem.detail.rstrip('.')}. {_alternatives(case)}"
        case _:
            return f"Error: the call to {tool} did not run: {problem.detail}. Call it again with valid JSON arguments."


def _alternatives(case: Case) -> str:
    allowed = case.offer.tools if case.offer.allowed is None else case.offer.allowed
    usable = [name for name in case.offer.tools if name in allowed and name not in case.masked]
    if not usable:
        return "Answer without calling a tool."
    if len(usable) > MAX_NAMES:
        return "Call one of the tools that you were given, by its exact name."
    return f"Call one of these tools by its exact name: {', '.join(usable)}."
