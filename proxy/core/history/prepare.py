"""A history as the model should see it: healed, folded and within its tools' limits, with its loops pointed out."""

from collections.abc import Iterator

from proxy.core.frozen import Value
from proxy.core.history import heal, loops
from proxy.core.history.replay import fold
from proxy.core.history.review import HistoryReview, HistorySummary, review
from proxy.core.history.rounds import NO_LIMITS, AgentLimits
from proxy.core.policy.settings import Policy
from proxy.core.shortening.shorten import Shortened, Shortener
from proxy.core.values import Action, ModelRequest, Outcome, ToolResult


class PreparedHistory(Value, frozen=True):
    before: HistorySummary  # of the stored turns that the request follows
    review: HistoryReview
    shown: Shortened  # whatever the window; its history is the very list of the request if nothing had to change
    shortener: Shortener
    actions: list[Action]
    saved: int = 0  # characters cut from results


def prepare_history(
    request: ModelRequest, policy: Policy, summary: HistorySummary, agent: AgentLimits = NO_LIMITS
) -> PreparedHistory:
    history, actions = request.history, []
    seen = review(history, policy, summary, request.toolset, agent)
    if not seen.is_sound and policy.repair.heal and request.self_contained:
        healed, rules = heal.heal(history)
        if request.results_adjacent or rules != [heal.MOVED]:
            history, actions = healed, [Action("heal", rule) for rule in rules]
            seen = review(history, policy, summary, request.toolset, agent)
    as_shown = seen
    if seen.rounds.replays:
        history = fold(history, seen.rounds)
        as_shown = review(history, policy, summary, request.toolset)
    looping = loops.looping(history, policy, request.toolset)
    shortener = Shortener(history, request, policy, as_shown.notable, looping)
    if not (as_shown.notable or looping):
        return PreparedHistory(summary, seen, Shortened(history), shortener, actions)
    shown = shortener.shorten()
    saved = sum(max(len(history[at].text) - len(shown.history[at].text), 0) for at in shown.places)
    return PreparedHistory(summary, seen, shown, shortener, [*actions, *_done(as_shown, shown, looping)], saved)


def _done(seen: HistoryReview, shown: Shortened, looping: dict[int, str]) -> Iterator[Action]:
    """What was done to the fresh results."""
    for run in seen.fresh:
        entry = shown.history[run.at]
        assert isinstance(entry, ToolResult)
        if entry.whole:
            yield Action("truncate", "result" if run.outcome is Outcome.OK else "error", run.call.name)
        elif entry.text.removesuffix(looping.get(run.at, "")) != run.result.text:
            yield Action("truncate", "note", run.call.name)
        if run.at in looping:
            yield Action("truncate", "loop", run.call.name)
