"""Answering the calls to hidden tools, in hidden turns and from one budget for the whole request."""

from proxy.core import exact_json
from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.hidden_tools.table import HIDDEN_TOOLS
from proxy.core.loop.commands import Attempt, Deliver, Steps
from proxy.core.loop.model import Model
from proxy.core.loop.verdicts import JudgedReply
from proxy.core.values import Accept, Action, Entry, ToolResult, Turn

MAX_SERVED = 8  # calls, for one request
NO_MORE = "No more can be read for this reply. Answer now, from what you have."


def is_only_for_hidden_tools(judged: JudgedReply) -> bool:
    hidden, calls = judged.judging.toolset.hidden, judged.verdict.calls
    return bool(hidden and calls) and hidden.issuperset(call.name for call in calls)


def serve(model: Model, judged: JudgedReply, live: bool) -> Steps[Attempt | None]:
    """Ask the model again, with the answers. None if it has been told to stop, or can't be asked."""
    verdict = judged.verdict
    assert isinstance(verdict, Accept)
    if model.served > MAX_SERVED or not model.may_ask:
        return None
    source = None if verdict.lifted or verdict.replaces_text else judged.reply.source
    turns: list[Entry] = [Turn(verdict.calls, source=source, edited=True)]
    actions: dict[Action, None] = {}
    for call in verdict.calls:
        model.served += 1
        tool, arguments = HIDDEN_TOOLS[call.name], exact_json.as_object(call.arguments) or {}
        text, rule = (NO_MORE, "limit") if model.served > MAX_SERVED else tool.answer(arguments, model.shown)
        turns.append(ToolResult(call.id, text))
        actions[Action(tool.kind, rule)] = None
    attempt = yield from model.ask(turns, list(actions), live=live)
    error = attempt.failure
    # Without the hidden turn, a provider that runs tools itself would run them again.
    if not (error and error.blames_request and error.is_refusal) or model.context.request.acts:
        return attempt
    # The provider refuses our hidden turn. The model gets the results as the agent sent them, as with no proxy.
    model.take_back(turns)
    refused = [Action(tool.kind, "refused")]
    return (yield from model.ask_with_whole(model.shown.places, (), refused, live, must_fit=True)) or attempt


def stop_serving(judged: JudgedReply) -> Deliver:
    """The model has been told to answer and still calls a hidden tool. It has done nothing, so the agent is told so."""
    actions = (Action(HIDDEN_TOOLS[judged.verdict.calls[0].name].kind, "given_up"),)
    return Deliver(judged.attempt, (Accept((), actions, True, text=EXHAUSTED),), actions, is_apology=True)
