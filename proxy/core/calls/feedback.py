"""What the model is told about a reply that was rejected."""

from proxy.core import exact_json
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
MAY_BE_A_REPEAT = "I did not make the tool call for this step, because it may already have been made."
NOT_RUN = "Not run, because another call in the same reply was rejected. Make it again with the others."
MAX_ECHO = 4000
_NEXT_STEP = {
    "cut_off": "Try again with a shorter call.",
    "masked_tool": "Go on without it.",
    "not_allowed": "Go on without it.",
    "silence": "Give your answer now.",
    "unconfirmed": "If it should run, make the call again now. If it was only an example, say so in words.",
    "already_done": "Otherwise tell the user that it was already done.",
    "repeat": "Do not call it again. Check the outcome with another tool if you have one, or else tell the user.",
    "same_key": "Make one call for it.",
    "undeclared": "Do not call it again. Tell the user.",
    "store_unavailable": "Tell the user to try again later.",
    "repeated_calls": "Make each call once, and then stop.",
    "cut_marker": "Leave that text as it is, or change only the part that you have read.",
    "overwrite": "Change it in place, with a tool that edits or appends. If you have none, tell the user.",
    "output": "Give your answer again, as JSON alone.",
    "several_calls": "Make the first one alone.",
}


def feedback(reply: ModelReply, rejected: Reject, constrained: bool = False) -> tuple[Entry, ...]:
    """The rejected turn in a form that providers accept, and the answer to it.

    `constrained` says that the next reply will be held to the same tool's schema.
    """
    if all(call.source is None for call in rejected.calls):  # they were lifted from the text, if there are any
        # Mistral refuses a user's message right after a result, so the model's turn is never left out.
        said = reply.text[-MAX_ECHO:].strip() or "(no call)"
        advice = " ".join(dict.fromkeys(_advice(problem, constrained) for problem in rejected.problems if problem))
        return Turn((), True, said, reply.source, edited=True), Message("user", advice)
    calls = tuple(map(_acceptable, rejected.calls))
    results = [
        ToolResult(call.id, _advice(problem, constrained) if problem else NOT_RUN, ResultReading(Outcome.BAD_ARGUMENTS))
        for call, problem in zip(calls, rejected.problems, strict=True)
    ]
    return Turn(calls, source=reply.source, edited=True), *results


def explanation(problems: tuple[Problem | None, ...]) -> str:
    """What the agent gets in place of a reply whose calls are withheld."""
    said = dict.fromkeys(f"{problem.detail}." for problem in problems if problem)
    return " ".join([*said, *["The other calls of this step were not run either."] * (not all(problems))])


def _acceptable(call: ToolCall) -> ToolCall:
    """A provider that parses past arguments would refuse broken ones, and the model would copy them."""
    readable = call.opaque or exact_json.as_object(call.arguments) is not None
    arguments = call.arguments if readable and not exact_json.has_half_surrogate(call.arguments) else "{}"
    return call.replace(name=legal_name(call.name), arguments=arguments)


def _advice(problem: Problem, constrained: bool) -> str:
    """It names no other tool, since a weak model may call whichever it is shown."""
    usual = "Call it again, with the values from the request." if constrained and problem.tool else "Try again."
    return f"Error: {problem.detail.rstrip('.')}. {_NEXT_STEP.get(problem.rule, usual)}"
