"""Answering the calls to hidden tools, in hidden turns and from one budget for the whole request."""

from proxy.core import exact_json
from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.errors import ProxyError
from proxy.core.hidden_tools.table import HIDDEN_TOOLS
from proxy.core.loop.commands import Attempt, Deliver, Fail, Steps
from proxy.core.loop.model import Model
from proxy.core.loop.verdicts import JudgedReply
from proxy.core.values import Accept, Action, Entry, ToolResult, Turn

MAX_SERVED = 8  # calls, for one request
NO_MORE = "No more can be read or searched for this reply. Answer now, from what you have."
_ONLY_SEARCHED = "The request has more tools than the model can take, and it did not choose among those that it found."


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
        text, rule = (NO_MORE, "limit") if model.served > MAX_SERVED else tool.answer(arguments, model.view)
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
    if again := (yield from model.ask_with_whole(model.shown.places, (), refused, live, must_fit=True)):
        return again
    return (model.shortlist and model.first_too_large) or attempt


def stop_serving(model: Model, judged: JudgedReply) -> Deliver | Fail:
    """The model has been told to answer and still calls a hidden tool. It has done nothing, so the agent is told so."""
    actions = (Action(HIDDEN_TOOLS[judged.verdict.calls[0].name].kind, "given_up"),)
    if not judged.attempt.prompt.tools.left_out:
        return Deliver(judged.attempt, (Accept((), actions, True, text=EXHAUSTED),), actions, is_apology=True)
    # With no proxy the agent would have got an error, and an apology would pass for a finished task.
    if model.first_too_large:
        return Fail(model.first_too_large, None, actions)
    return Fail(judged.attempt, ProxyError(422, "too_many_tools", _ONLY_SEARCHED), actions)
