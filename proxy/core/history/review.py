"""One walk through a history: how each call fared, and what that means for this conversation.

A turn fails for a tool when none of that tool's calls in it succeeded. It counts against the tool's budget if the
tool itself failed, or if its calls equal those of the tool's turn before: a model that tries other arguments is still
looking. After `max_failures` such turns with no success between them, the budget is spent. It is restored when the
user speaks after an answer, or after `REST_TURNS` more turns.
"""

from collections.abc import Mapping, Sequence

from proxy.core import ids
from proxy.core.calls.sameness import call_digest
from proxy.core.frozen import Value
from proxy.core.history.rounds import NO_LIMITS, AgentLimits, Rounds, read_rounds
from proxy.core.policy.settings import Policy
from proxy.core.results.outcomes import clearly_succeeded, outcome_of
from proxy.core.values import Entry, Message, Outcome, ToolCall, ToolResult, ToolSet, Turn
from proxy.core.writes.open_keys import Opening, OpenKey, OpenKeys, opening_of

REST_TURNS = 5
_NO_ROUNDS, _OK = Rounds(), Outcome.OK


class Streak(Value, frozen=True):
    failures: int = 0  # turns in a row in which the tool itself failed
    spent: int = 0  # failed turns that count against the budget
    last_turn: int = 0  # of those
    calls: str = ""  # a digest of the calls in the tool's latest turn, if they are known


class HistorySummary(Value, frozen=True):
    """All that a later request needs to know of a conversation's earlier turns."""

    turns: int = 0
    answered: bool = False
    waiting: Mapping[str, ToolCall] = {}
    streaks: Mapping[str, Streak] = {}
    keys: Mapping[str, OpenKey] = {}
    opening: Opening | None = None  # None before the user has spoken
    succeeded: tuple[str, ...] = ()  # the keys whose calls have done so since the model last answered
    seen_in_part: tuple[tuple[str, ...], ...] | None = None  # each partial read; None if no result was shortened
    called: tuple[str, ...] | None = None  # every tool that has been called; None if that is not known
    shortlist: tuple[str, ...] | None = None  # the tools that matched the user's words, if not all were offered


class AnsweredCall(Value, frozen=True):
    call: ToolCall
    result: ToolResult
    outcome: Outcome
    at: int  # in the history


class HistoryReview(Value, frozen=True):
    summary: HistorySummary
    fresh: list[AnsweredCall]  # the results after the model's last turn
    notable: list[AnsweredCall]  # all results that failed or are over their limit
    rounds: Rounds
    is_sound: bool  # each call is well formed and has its one result directly after it, as providers demand


def review(
    history: Sequence[Entry], policy: Policy, summary: HistorySummary, toolset: ToolSet, agent: AgentLimits = NO_LIMITS
) -> HistoryReview:
    turns, answered, opening = summary.turns, summary.answered, summary.opening
    waiting, streaks = dict(summary.waiting), dict(summary.streaks)
    rules_of, open_keys = policy.rules, OpenKeys(summary.keys, summary.succeeded) if policy.has_keys else None
    notable: list[AnsweredCall] = []
    in_turn: list[tuple[ToolCall, ToolResult, Outcome, int]] = []  # the results since the latest turn
    failed, replayed, is_sound = False, False, True
    # This runs for every message of every request, so the usual ones take few steps.
    for at, entry in enumerate(history):
        if type(entry) is ToolResult:
            if (call := waiting.pop(entry.call_id, None)) is None:
                call, is_sound = ToolCall(entry.call_id, "", ""), is_sound and entry.orphan
            rules, outcome = rules_of(call.name), entry.reading.outcome
            if outcome is not _OK or rules.patterns:
                outcome = outcome_of(entry, call.name, rules, toolset)
            if outcome is not _OK or len(entry.text) > rules.results.max_chars:
                notable.append(AnsweredCall(call, entry, outcome, at))
                failed = True
            in_turn.append((call, entry, outcome, at))
            if (
                open_keys
                and rules.idempotency_arg
                and entry.source is not None
                and clearly_succeeded(entry.text, outcome)
            ):
                open_keys.note_success(call.id)
        elif type(entry) is Turn:
            calls = entry.calls
            if entry.continues:
                answered = answered and not calls
            else:
                if failed or streaks:
                    _close_turn(_answered(in_turn), streaks, turns, policy)
                if waiting:
                    is_sound = False
                in_turn, failed, turns, answered = [], False, turns + 1, not calls
            for call in calls:
                if (call_id := call.id) in waiting or not call_id:
                    is_sound = False
                waiting[call_id] = call
                replayed = replayed or ids.REPLAY_PREFIX in call_id
            if entry.malformed:
                is_sound = False
            if open_keys:
                open_keys.note_turn(calls, answered, policy)
        elif type(entry) is Message:
            is_sound = is_sound and not waiting
            if entry.role == "user" and open_keys and opening is None:
                opening = opening_of(entry.user_text)
            if entry.role == "user" and answered and streaks:
                streaks, answered = {tool: streak.replace(spent=0) for tool, streak in streaks.items()}, False
    fresh = _answered(in_turn)
    if failed or streaks:
        _close_turn(fresh, streaks, turns, policy)
    rounds = _NO_ROUNDS
    if notable or replayed:
        failures = {run.at: run.call for run in notable if run.outcome is Outcome.TOOL_FAILURE}
        if replayed or any(rules_of(call.name).effect != "write" for call in failures.values()):
            rounds = read_rounds(history, failures, policy, agent)
    summary = HistorySummary(turns, answered, waiting, streaks)
    if open_keys:
        summary = summary.replace(keys=open_keys.open, opening=opening, succeeded=tuple(open_keys.succeeded))
    return HistoryReview(summary, fresh, notable, rounds, is_sound and not waiting)


def _answered(results: list[tuple[ToolCall, ToolResult, Outcome, int]]) -> list[AnsweredCall]:
    """Without those whose call is out of sight, and those that healing has made up."""
    return [AnsweredCall(*one) for one in results if one[0].name and one[1].source is not None]


def by_tool(runs: Sequence[AnsweredCall]) -> dict[str, Outcome]:
    """One outcome for each tool of a batch: a success if any call succeeded."""
    outcomes: dict[str, Outcome] = {}
    for run in runs:
        known = outcomes.get(run.call.name)
        if known is None or known is Outcome.BAD_ARGUMENTS or run.outcome is Outcome.OK:
            outcomes[run.call.name] = run.outcome
    return outcomes


def over_budget(summary: HistorySummary, policy: Policy) -> list[str]:
    return [tool for tool, streak in summary.streaks.items() if _spent(streak, tool, summary.turns, policy)]


def _spent(streak: Streak, tool: str, turn: int, policy: Policy) -> bool:
    return streak.spent >= policy.rules(tool).max_failures and turn - streak.last_turn < REST_TURNS


def _close_turn(runs: list[AnsweredCall], streaks: dict[str, Streak], turn: int, policy: Policy) -> None:
    outcomes = by_tool(runs)
    digests: dict[str, set[str]] = {tool: set() for tool, outcome in outcomes.items() if outcome is not Outcome.OK}
    for run in runs:
        if run.call.name in digests:
            digests[run.call.name].add(call_digest(run.call, policy))
    for tool, outcome in outcomes.items():
        streak = streaks.pop(tool, Streak())
        if outcome is Outcome.OK:
            continue
        if streak.spent >= policy.rules(tool).max_failures and not _spent(streak, tool, turn, policy):
            streak = streak.replace(spent=0)  # it has rested
        calls = "" if "" in digests[tool] else ids.digest(*sorted(digests[tool]))
        broke = outcome is Outcome.TOOL_FAILURE
        if broke or (calls and calls == streak.calls):
            streak = Streak(streak.failures + broke, streak.spent + 1, turn)
        streaks[tool] = streak.replace(calls=calls)
