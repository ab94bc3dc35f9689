"""A history as the model should see it: healed, trimmed and folded, with its loops pointed out."""

from proxy.core.history import heal, loops
from proxy.core.history.replay import fold
from proxy.core.history.review import HistoryReview, HistorySummary, review
from proxy.core.history.trim import trim
from proxy.core.policy.settings import Policy
from proxy.core.value import Value
from proxy.core.values import Action, Entry, ModelRequest


class PreparedHistory(Value, frozen=True):
    review: HistoryReview
    entries: list[Entry]  # for the provider; the very list of the request if nothing had to change
    actions: list[Action]
    saved: int  # characters cut from results


def prepare_history(request: ModelRequest, policy: Policy, summary: HistorySummary) -> PreparedHistory:
    history, actions = request.history, []
    if policy.repair.heal and request.self_contained and not heal.is_sound(history):
        healed, rules = heal.heal(history)
        if request.results_adjacent or rules != [heal.MOVED]:
            history, actions = healed, [Action("heal", rule) for rule in rules]
    seen = review(history, policy, summary, request.toolset)
    # Results are compared whole, since two that differ may be cut to the same text.
    due = loops.looping(fold(history, seen.rounds) if seen.replayed else history, policy)
    saved = 0
    if seen.notable:
        history, trimmed, saved = trim(history, seen, policy, request.toolset)
        actions += trimmed
    if seen.replayed:
        history = fold(history, seen.rounds)
    if due:
        history, noted = loops.with_notes(history, due)
        actions += noted
    return PreparedHistory(seen, history, actions, saved)
