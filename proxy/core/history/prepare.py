"""A history as the model should see it: healed, trimmed and folded, with its loops pointed out."""

from collections.abc import Mapping
from functools import cache, partial

from proxy.core.history import heal, loops
from proxy.core.history.cut_results import ResultInContext, results_in_context
from proxy.core.history.replay import fold
from proxy.core.history.review import HistoryReview, HistorySummary, review
from proxy.core.history.rounds import NO_LIMITS, AgentLimits
from proxy.core.history.trim import trim
from proxy.core.policy.settings import Policy
from proxy.core.results.pages import WholeResult
from proxy.core.value import Value
from proxy.core.values import Action, Entry, ModelRequest

_NOTHING_CUT: Mapping[str, WholeResult] = {}


class PreparedHistory(Value, frozen=True):
    before: HistorySummary  # of the stored turns that the request follows
    review: HistoryReview
    entries: list[Entry]  # for the provider; the very list of the request if nothing had to change
    actions: list[Action]
    saved: int  # characters cut from results
    whole: Mapping[str, WholeResult]  # what the pager can serve, by name


def prepare_history(
    request: ModelRequest, policy: Policy, summary: HistorySummary, agent: AgentLimits = NO_LIMITS
) -> PreparedHistory:
    history, actions = request.history, []
    if policy.repair.heal and request.self_contained and not heal.is_sound(history):
        healed, rules = heal.heal(history)
        if request.results_adjacent or rules != [heal.MOVED]:
            history, actions = healed, [Action("heal", rule) for rule in rules]
    seen = review(history, policy, summary, request.toolset, agent)
    # Results are compared whole, since two that differ may be cut to the same text.
    folded = fold(history, seen.rounds) if seen.rounds.replays else history
    due = loops.looping(folded, policy)
    saved, whole = 0, _NOTHING_CUT
    if seen.notable:
        trimmed = trim(history, seen, policy, request, cache(partial(_contexts, folded)))
        actions, saved, whole = actions + trimmed.actions, trimmed.saved, trimmed.whole
        folded = fold(trimmed.history, seen.rounds) if seen.rounds.replays else trimmed.history
    if due:
        folded, noted = loops.with_notes(folded, due)
        actions += noted
    return PreparedHistory(summary, seen, folded, actions, saved, whole)


def _contexts(history: list[Entry]) -> dict[int, ResultInContext]:
    """By the identity of each result's source, which folding leaves as it is."""
    return {id(history[at].source): context for at, context in results_in_context(history).items()}
