"""Answering the pager's calls in hidden turns. The agent never gets one, and loses none of its own."""

from proxy.core import exact_json
from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.loop.commands import Attempt, Deliver, Steps
from proxy.core.loop.context import LoopContext
from proxy.core.loop.model import Model
from proxy.core.loop.verdicts import JudgedReply
from proxy.core.results.pages import PAGER, read_page
from proxy.core.values import Accept, Action, Entry, ToolResult, Turn

MAX_PAGES = 8  # for one request
NO_MORE = "No more can be read for this reply. Answer now, from what you have."


def is_ours(context: LoopContext) -> bool:
    """Whether a call under the pager's name is to the proxy, and not to a tool of the agent's."""
    return PAGER not in context.request.toolset.tools


def only_asks_for_pages(verdict: Accept) -> bool:
    return bool(verdict.calls) and all(call.name == PAGER for call in verdict.calls)


def without_pager_calls(verdict: Accept) -> Accept:
    """The agent's own calls don't wait for a page. The model can ask for it again in its next turn."""
    own = tuple(call for call in verdict.calls if call.name != PAGER)
    if len(own) == len(verdict.calls):
        return verdict
    return verdict.replace(calls=own, actions=(*verdict.actions, Action("page", "dropped")))


class Pager:
    def __init__(self, model: Model) -> None:
        self._model, self._served = model, 0

    def serve(self, judged: JudgedReply, live: bool) -> Steps[Attempt | None]:
        """Ask the model again, with the pages. None if it has been told to stop reading, or can't be asked."""
        model, verdict = self._model, judged.verdict
        assert isinstance(verdict, Accept)
        if self._served > MAX_PAGES or not model.may_ask:
            return None
        source = None if verdict.lifted or verdict.replaces_text else judged.reply.source
        turns: list[Entry] = [Turn(verdict.calls, source=source, edited=True)]
        rules = []
        for call in verdict.calls:
            self._served += 1
            arguments, is_over = exact_json.as_object(call.arguments) or {}, self._served > MAX_PAGES
            page = NO_MORE if is_over else read_page(model.context.pages, arguments, model.fitting.page_size)
            turns.append(ToolResult(call.id, page))
            rules.append("limit" if is_over else "find" if arguments.get("find") else "offset")
        attempt = yield from model.ask(turns, [Action("page", rule) for rule in dict.fromkeys(rules)], live=live)
        error = attempt.failure
        is_refused = error and error.blames_request and error.is_refusal
        # Without the hidden turn, a provider that runs tools itself would run them again.
        if not (is_refused and model.may_ask) or model.context.request.acts:
            return attempt
        # The provider refuses our hidden turn. The model gets the results as the agent sent them, as with no proxy.
        if not model.stop_paging(turns):
            return attempt
        return (yield from model.ask((), [Action("page", "refused")], live=live))


def stop_reading(judged: JudgedReply) -> Deliver:
    """The model has been told to answer and still asks for pages. It has done nothing, so the agent is told so."""
    actions = (Action("page", "given_up"),)
    return Deliver(judged.attempt, (Accept((), actions, text=EXHAUSTED),), actions, is_apology=True)
