"""A history as the model should see it: healed, trimmed and folded, with its loops pointed out."""

from collections import Counter
from collections.abc import Mapping
from functools import cache, partial

from proxy.core.history import heal, loops
from proxy.core.history.replay import fold
from proxy.core.history.review import HistoryReview, HistorySummary, review
from proxy.core.history.trim import trim
from proxy.core.policy.settings import Policy
from proxy.core.results.pages import PAGER, WholeResult
from proxy.core.value import Value
from proxy.core.values import Action, Entry, ModelRequest, ToolResult

MAX_ID = 64
_NOTHING_CUT: Mapping[str, WholeResult] = {}


class PreparedHistory(Value, frozen=True):
    review: HistoryReview
    entries: list[Entry]  # for the provider; the very list of the request if nothing had to change
    actions: list[Action]
    saved: int  # characters cut from results
    whole: Mapping[str, WholeResult]  # what the pager can serve, by name


def prepare_history(request: ModelRequest, policy: Policy, summary: HistorySummary) -> PreparedHistory:
    history, actions = request.history, []
    if policy.repair.heal and request.self_contained and not heal.is_sound(history):
        healed, rules = heal.heal(history)
        if request.results_adjacent or rules != [heal.MOVED]:
            history, actions = healed, [Action("heal", rule) for rule in rules]
    seen = review(history, policy, summary, request.toolset)
    # Results are compared whole, since two that differ may be cut to the same text.
    folded = fold(history, seen.rounds) if seen.replayed else history
    due = loops.looping(folded, policy)
    saved, whole = 0, _NOTHING_CUT
    if seen.notable:
        trimmed = trim(history, seen, policy, request.toolset, cache(partial(_page_names, folded, request, policy)))
        actions, saved, whole = actions + trimmed.actions, trimmed.saved, trimmed.whole
        folded = fold(trimmed.history, seen.rounds) if seen.replayed else trimmed.history
    if due:
        folded, noted = loops.with_notes(folded, due)
        actions += noted
    return PreparedHistory(seen, folded, actions, saved, whole)


def _page_names(history: list[Entry], request: ModelRequest, policy: Policy) -> dict[int, str]:
    """The id of each result's call, numbered where ids recur. None has a name if the pager can never be offered."""
    if PAGER in request.toolset.tools or request.provider_appends or policy.mode == "shadow":
        return {}
    names: dict[int, str] = {}
    times: Counter[str] = Counter()
    for entry in history:
        if isinstance(entry, ToolResult):
            times[call_id := entry.call_id[:MAX_ID] or "result"] += 1
            names.setdefault(id(entry.source), call_id if times[call_id] == 1 else f"{call_id}#{times[call_id]}")
    return names
