"""Answering the pager's calls in hidden turns. The agent never gets one, and loses none of its own."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.calls import envelope
from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.loop.context import LoopContext
from proxy.core.loop.recovery import with_history
from proxy.core.loop.steps import Attempt, Deliver, Purpose, Send
from proxy.core.results.pages import PAGER, read_page
from proxy.core.values import Accept, Action, ModelReply, ToolCall, ToolResult, Turn

MAX_PAGES = 8  # for one request
NO_MORE = "No more can be read for this reply. Answer now, from what you have."
WAITING = "Not run yet. It will run when you have finished reading, unless you call that tool again."


def after_pager_call(
    context: LoopContext, attempts: Sequence[Attempt], reply: ModelReply, verdict: Accept
) -> Send | Deliver:
    sent = attempts[-1].sent
    own = tuple(call for call in verdict.calls if call.name != PAGER)
    served = sum(call.name == PAGER for one in sent.hidden if isinstance(one, Turn) for call in one.calls)
    if served > MAX_PAGES:  # it has been told, and goes on
        action = Action("page", "given_up")
        text = "" if own or sent.waiting or (reply.text.strip() and not verdict.lifted) else EXHAUSTED
        return Deliver((verdict.replace(calls=own, actions=(*verdict.actions, action), text=text),), (action,))
    results, actions = [], []
    for call in verdict.calls:
        text = WAITING
        if call.name == PAGER:
            arguments, served = exact_json.as_object(call.arguments) or {}, served + 1
            text = read_page(context.pages, arguments) if served <= MAX_PAGES else NO_MORE
            actions.append(
                Action("page", "limit" if served > MAX_PAGES else "find" if arguments.get("find") else "offset")
            )
        results.append(ToolResult(call.id, text))
    source = None if verdict.lifted or verdict.replaces_text else reply.source
    again = sent.replace(
        purpose=Purpose.PAGE,
        hidden=(*sent.hidden, Turn(verdict.calls, source=source, edited=True), *results),
        waiting=_merged(context, sent.waiting, own),
        reprompts_before=sum(one.sent.purpose is Purpose.REPROMPT for one in attempts),
        sample=len(attempts),
        constraint=None,
        muted=False,
        wait=0,
        actions=tuple(dict.fromkeys(actions)),
    )
    return with_history(again, context)[0]


def with_waiting_calls(context: LoopContext, step: Deliver, waiting: tuple[ToolCall, ...]) -> Deliver:
    verdict = step.verdicts[0] or Accept(())
    calls = _merged(context, waiting, verdict.calls)
    if calls == verdict.calls or (context.request.toolset.one_call and verdict.calls):
        return step
    action = Action("page", "calls_kept")
    mended = verdict.replace(calls=calls, actions=(*verdict.actions, action), text="")
    return step.replace(verdicts=(mended,), actions=(*step.actions, action))


def _merged(context: LoopContext, waiting: tuple[ToolCall, ...], later: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """A later call takes the place of an equal one. It takes that of any to a tool that may write, which it may
    be meant to correct."""

    def purpose_of(call: ToolCall) -> tuple[str, object]:
        reads = context.judging.policy.rules(call.name).effect == "read"
        return call.name, exact_json.as_object(call.arguments) if reads else None

    again = list(map(purpose_of, later))
    kept = [call.replace(source=None) for call in waiting if purpose_of(call) not in again]
    numbered = envelope.with_ids([*later, *kept])
    return (*numbered[len(later) :], *later)
