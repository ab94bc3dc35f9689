"""What follows a provider's error that is not about a call."""

from collections.abc import Sequence

from proxy.core.history.heal import heal_for
from proxy.core.loop.context import LoopContext
from proxy.core.loop.steps import Attempt, Deliver, Purpose, Send
from proxy.core.loop.verdicts import faults, given_way, verdict_on
from proxy.core.values import HISTORY_REMEDIES, WIRE_REMEDIES, Action, ProviderError, Reject, Remedy

MAX_RESENDS = 3
MAX_WAIT = 60  # seconds in all


def healed(context: LoopContext, sent: Send, error: ProviderError) -> Send | None:
    """The request under the rules that only some providers have, if that changes it. Each is tried once."""
    new = error.remedies - sent.remedies
    if error.status != 400 or not new or not context.judging.policy.repair.heal:
        return None
    send, rules = with_history(sent.replace(purpose=Purpose.HEAL, remedies=sent.remedies | new, wait=0), context)
    rules = [rule for rule in rules if send.history != sent.history]
    rules += sorted(remedy.value for remedy in new & WIRE_REMEDIES)
    if sent.mask.tools and Remedy.TOOLS_KEPT in new:
        send = send.replace(mask=sent.mask.replace(tools=frozenset()))  # calls to them are still rejected
        rules.append(Remedy.TOOLS_KEPT.value)
    return send.replace(actions=tuple(Action("heal", rule) for rule in rules)) if rules else None


def waited_out(context: LoopContext, attempts: Sequence[Attempt], error: ProviderError) -> Send | None:
    """A client sends a request again after such a status, but not after an error in a stream that has begun."""
    passing = error.status in (408, 429) or (error.status >= 500 and error.status != 504)
    begun = context.request.stream and any(
        one.sent.sample or not one.error or one.error.status == 200 for one in attempts
    )
    waits = [one.sent.wait for one in attempts if one.sent.purpose is Purpose.RESEND]
    wait = error.retry_after or 0.5 * 2 ** len(waits)
    if not (passing and begun) or len(waits) >= MAX_RESENDS or sum(waits) + wait > MAX_WAIT:
        return None
    action = Action("resend", "rate_limit" if error.status == 429 else "provider_error")
    return attempts[-1].sent.replace(purpose=Purpose.RESEND, wait=wait, actions=(action,))


def earlier_reply(context: LoopContext, attempts: Sequence[Attempt]) -> Deliver | None:
    """Asking again has failed, so the agent gets the latest calls that it may have, as it would with no proxy."""
    for at in reversed(range(len(attempts))):
        if (
            attempts[at].replies
            and not attempts[at].error
            and (attempts[at].replies[0].calls or not attempts[at].sent.in_json)
        ):
            verdict = verdict_on(reply := attempts[at].replies[0], context)
            if isinstance(verdict, Reject) and (passed := given_way(reply, verdict, context)) and passed.calls:
                return Deliver(
                    (passed,), (*faults("exhausted", verdict), *faults("give_way", verdict), *passed.actions), at
                )
    return None


def with_history(send: Send, context: LoopContext) -> tuple[Send, list[str]]:
    """The step with its history built anew, and the rules that healing it took."""
    history = [*context.history, *send.hidden]
    rules: list[str] = []
    if send.remedies & HISTORY_REMEDIES and context.request.self_contained:
        history, rules = heal_for(send.remedies, history)
    return send.replace(history=history), rules
