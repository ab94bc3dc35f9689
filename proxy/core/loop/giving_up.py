"""What the agent gets when asking again has failed or can't be done. It is never worse than with no proxy.

1. The first reply, if its only fault was to be empty or to be text.
2. The latest reply whose calls are structured and well formed. The agent has its own way to refuse them.
3. What `repair.on_exhausted` says. By default that is the first reply as it came, with its own stop reason or error.
"""

from collections.abc import Sequence

from proxy.core.calls import tolerance
from proxy.core.calls.aliases import ALIAS
from proxy.core.calls.feedback import EXHAUSTED
from proxy.core.calls.judge import with_keys_filled
from proxy.core.errors import ProxyError
from proxy.core.hidden_tools.table import for_the_agent
from proxy.core.loop import stalls
from proxy.core.loop.commands import Attempt, Deliver, Fail
from proxy.core.loop.context import LoopContext
from proxy.core.loop.verdicts import JudgedReply, faults, verdict_under
from proxy.core.values import Accept, Action, Reject

_MESSAGE = Accept((), (Action("repair", "answer"),), True, text=EXHAUSTED)


def give_up(rejected: Sequence[JudgedReply], context: LoopContext, failed: Attempt | None = None) -> Deliver | Fail:
    """`failed` is the last attempt, if that ended in an error."""
    first, setting = rejected[0], context.policy.repair.on_exhausted
    if first.rules <= stalls.HARMLESS:
        return without_asking_again([first], context)
    in_own_form = [one for one in rejected if one.reply.calls or not one.attempt.prompt.in_json]
    for judged in reversed(in_own_form):
        if not judged.attempt.error and (passed := _left_to_the_agent(judged, context)) and passed.calls:
            assert isinstance(judged.verdict, Reject)
            actions = (*faults("exhausted", judged.verdict), *faults("give_way", judged.verdict), *passed.actions)
            return Deliver(judged.attempt, (passed,), actions, given_up=True)
    answer = without_asking_again([first if setting == "auto" else in_own_form[-1]], context)
    is_ours = answer.is_apology if isinstance(answer, Deliver) else answer.error is not None
    has_no_reply = is_ours or setting in ("message", "error")
    # The agent did not send the hidden turns, so their refusal is not its error. An outage is.
    if failed and failed.error and has_no_reply and not failed.error.blames_request:
        return Fail(failed, failed.error.unanswered)
    return answer


def without_asking_again(choices: Sequence[JudgedReply], context: LoopContext) -> Deliver | Fail:
    """The answer from one attempt's replies, sound or not."""
    attempt, setting = choices[0].attempt, context.policy.repair.on_exhausted
    verdict: Accept | None
    verdicts: list[Accept | None] = []
    actions: tuple[Action, ...] = ()
    for judged in choices:
        if isinstance(judged.verdict, Accept):
            own = for_the_agent(judged.verdict, context.request.toolset)
            verdict = own if own.calls or not judged.verdict.calls else None
        else:
            actions += faults("exhausted", judged.verdict)
            verdict = _left_to_the_agent(judged, context)
            if verdict is None and setting in ("auto", "pass"):
                if attempt.error:
                    return Fail(attempt, None, actions)
                verdict = _as_it_came(judged, context)
            actions += faults("give_way", judged.verdict) if verdict else ()
        verdicts.append(verdict)
        actions += verdict.actions if verdict else ()
    # A caller that demands a call has no use for a message.
    if not any(verdicts) and (setting == "error" or context.request.toolset.required):
        rules = ", ".join(sorted({action.rule for action in actions}))
        why = f"the model did not produce a valid tool call ({rules})"
        return Fail(attempt, ProxyError(422, "invalid_tool_call", why), actions)
    given_up = any(isinstance(judged.verdict, Reject) for judged in choices)
    return Deliver(attempt, tuple(verdict or _MESSAGE for verdict in verdicts), actions, given_up, not verdicts[0])


def _left_to_the_agent(judged: JudgedReply, context: LoopContext) -> Accept | None:
    """The rejected reply, mended as far as it can be, if the agent can deal with it as it would with no proxy."""
    reply, rejected, toolset = judged.reply, judged.verdict, judged.judging.toolset
    assert isinstance(rejected, Reject)
    if judged.rules <= stalls.HARMLESS or judged.rules == {stalls.MALFORMED}:
        return Accept(())
    if judged.rules == {stalls.SEVERAL}:
        verdict = Accept(rejected.calls, lifted=rejected.calls[0].source is None)
    elif context.policy.repair.on_exhausted == "auto" and tolerance.agent_may_accept(reply, rejected, toolset):
        proven = tolerance.as_proven(toolset, context.request.history, context.policy) or toolset
        lenient = judged.judging.replace(toolset=tolerance.without_objection(proven, rejected), masked=frozenset())
        if not isinstance(found := verdict_under(reply, lenient, context), Accept):
            return None
        verdict = found
    else:
        return None
    verdict = for_the_agent(verdict, context.request.toolset)
    if toolset.one_call and len(verdict.calls) > 1:
        return stalls.with_first_call_only(verdict)
    return verdict if verdict.calls else None


def _as_it_came(judged: JudgedReply, context: LoopContext) -> Accept | None:
    """None if a call must be withheld. Keys are still filled in, or else a retry of the call would get another."""
    written = judged.reply.calls
    verdict = with_keys_filled(written, judged.judging)
    if ALIAS in judged.reply.mended:
        verdict = verdict.edited(Action("repair", ALIAS))
    verdict = for_the_agent(verdict, context.request.toolset)
    return verdict if verdict.calls or not written else None
