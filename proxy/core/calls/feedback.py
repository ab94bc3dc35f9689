"""What the model is told about a reply that was rejected."""

from proxy.core import exact_json, ids
from proxy.core.history.heal import legal_name
from proxy.core.values import (
    Entry,
    Message,
    ModelReply,
    Outcome,
    Problem,
    Reject,
    ResultReading,
    ToolCall,
    ToolResult,
    Turn,
)

EXHAUSTED = "I could not make a valid tool call for this step, so the call was not made."
NOT_RUN = "Not run, because another call in the same reply was rejected. Make it again with the others."
MAX_ECHO = 4000
_NEXT_STEP = {
    "cut_off": "Try again with a shorter call.",
    "masked_tool": "Go on without it.",
    "not_allowed": "Go on without it.",
    "silence": "Give your answer now.",
    "several_calls": "Make the first one alone.",
}


def feedback(reply: ModelReply, rejected: Reject, held: bool = False) -> tuple[Entry, ...]:
    """The rejected turn in a form that providers accept, and the answer to it. `held`: to the same tool's schema."""
    if all(call.source is None for call in rejected.calls):  # they were lifted from the text, if there are any
        # Mistral refuses a user's message right after a result, so the model's turn is never left out.
        said = reply.text[-MAX_ECHO:].strip() or "(no call)"
        advice = " ".join(dict.fromkeys(_advice(problem, held) for problem in rejected.problems if problem))
        return Turn((), True, said, reply.source, edited=True), Message("user", advice)
    calls = tuple(map(_acceptable, rejected.calls))
    results = [
        ToolResult(call.id, _advice(problem, held) if problem else NOT_RUN, ResultReading(Outcome.BAD_ARGUMENTS))
        for call, problem in zip(calls, rejected.problems, strict=True)
    ]
    return Turn(calls, source=reply.source, edited=True), *results


def _acceptable(call: ToolCall) -> ToolCall:
    """A provider that parses past arguments would refuse broken ones, and the model would copy them."""
    readable = call.opaque or exact_json.as_object(call.arguments) is not None
    arguments = call.arguments if readable else "{}"
    return call.replace(id=call.id or ids.fresh(), name=legal_name(call.name), arguments=arguments)


def _advice(problem: Problem, held: bool) -> str:
    """It names no other tool, since a weak model may call whichever it is shown."""
    usual = "Call it again, with the values from the request." if held and problem.tool else "Try again."
    return f"Error: {problem.detail.rstrip('.')}. {_NEXT_STEP.get(problem.rule, usual)}"
