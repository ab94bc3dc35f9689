"""Keeping each result of a history within its tool's limits."""

import sys
from collections.abc import Callable, Mapping
from threading import Lock

from cachetools import LRUCache, cached

from proxy.core.history.cut_results import ResultInContext
from proxy.core.history.review import AnsweredCall, HistoryReview
from proxy.core.policy.settings import Patterns, Policy, Results, ToolRules
from proxy.core.results import error_patterns, workspace
from proxy.core.results.excerpts import excerpt
from proxy.core.results.frames import without_frames
from proxy.core.results.outcomes import EDGE, certainly_failed
from proxy.core.results.pages import PAGER, WholeResult, advice_for, may_offer_pager
from proxy.core.results.truncate import shorten_error, with_note
from proxy.core.value import Value
from proxy.core.values import Action, Entry, ModelRequest, Outcome, ResultReading, ToolResult, ToolSet, Turn

MAY_HAVE_HAPPENED = "The action may have happened all the same. Check before you repeat it."

CACHE_CHARS = 8_000_000
_NO_LIMIT, _DEFAULT_LIMIT = sys.maxsize, Results().max_chars


class _Limits(Value, frozen=True):
    max_chars: int
    max_error_chars: int
    note: str  # to be added to the result


class Trimmed(Value, frozen=True):
    history: list[Entry]
    actions: list[Action]  # on its fresh results
    saved: int  # characters
    whole: dict[str, WholeResult]  # what the pager can serve, by name; empty unless a marker names it


def trim(
    history: list[Entry],
    seen: HistoryReview,
    policy: Policy,
    request: ModelRequest,
    contexts: Callable[[], Mapping[int, ResultInContext]],
) -> Trimmed:
    """`contexts` gives each result's context, by the identity of its source."""
    toolset, can_page = request.toolset, PAGER not in request.toolset.tools and request.can_be_asked_again
    changed: dict[int, ToolResult] = {}
    fresh = {run.at for run in seen.fresh}
    whole: dict[str, WholeResult] = {}
    first_signed = next((at for at, one in enumerate(history) if isinstance(one, Turn) and one.signed), len(history))
    actions, saved, named = [], 0, False
    for run in seen.notable:
        if run.result.for_program:
            continue
        rules, given = policy.rules(run.call.name), run.result.text
        limits = _limits(run, rules, toolset)
        over = len(given) > limits.max_chars or (run.outcome is not Outcome.OK and len(given) > limits.max_error_chars)
        if not over and limits.note[:40] in given:
            continue  # there is no note, or a stored conversation resends what we wrote
        context = contexts().get(id(run.result.source))
        # Adding the pager to `tools` would void the signatures that were made without it.
        pageable = can_page and (named or first_signed > run.at)
        name = context.name if context and pageable and rules.results.paging else ""
        is_own_limit = limits.max_chars < _DEFAULT_LIMIT or (
            limits.max_chars > _DEFAULT_LIMIT and not rules.results.paging
        )
        if not is_own_limit and not (name and may_offer_pager(request) and not request.stored):
            # What is cut would be lost for good, if only from the next stored turn on, so only the window cuts it.
            limits = limits.replace(max_chars=_NO_LIMIT)
        advice, query = advice_for(name) if name else "", context.query if context else ""
        text, lossy, _ = _shortened(given, run.outcome, run.result.reading, rules.patterns, limits, advice, query)
        if text != given:
            cut = max(len(given) - len(text), 0)
            changed[run.at] = run.result.replace(text=text, edited=True, whole=given if cut or lossy else "")
            saved += cut
            if name and (cut or lossy):
                whole[name], named = WholeResult(given, rules.results.max_chars), named or lossy
            if run.at in fresh:
                rule = "note" if not cut else "result" if run.outcome is Outcome.OK else "error"
                actions.append(Action("truncate", rule, run.call.name))
    history = [changed.get(at, entry) for at, entry in enumerate(history)] if changed else history
    return Trimmed(history, actions, saved, whole if named else {})


def _limits(run: AnsweredCall, rules: ToolRules, toolset: ToolSet) -> _Limits:
    results, tool = rules.results, run.call.name
    if not tool:  # its call is out of sight, so it may be any tool's
        spared = any(workspace.is_workspace(name, rules, toolset) for name in toolset.tools)
    else:
        spared = workspace.is_workspace(tool, rules, toolset)
    max_chars = results.max_chars if not spared or rules.states("results.max_chars") else _NO_LIMIT
    if not spared or rules.states("results.max_error_chars"):
        return _Limits(max_chars, results.max_error_chars, _note(run, rules))
    return _Limits(max_chars, _NO_LIMIT, rules.hint if run.outcome is Outcome.TOOL_FAILURE else "")


@cached(LRUCache(CACHE_CHARS, getsizeof=lambda entry: entry[2]), lock=Lock())
def _shortened(
    text: str,
    outcome: Outcome,
    reading: ResultReading,
    patterns: Patterns | None,
    limits: _Limits,
    advice: str,
    query: str,
) -> tuple[str, bool, int]:
    """The text for the model, whether it lacks more than stack frames, and what it costs to remember.

    Every later turn of the conversation asks for it again.
    """
    note = "" if limits.note[:40] in text else limits.note
    over = outcome is not Outcome.OK and len(text) + len(note) + bool(note) > limits.max_error_chars
    certain = over and certainly_failed(text, reading, patterns)
    kept = without_frames(text) if certain else text
    if certain and outcome is Outcome.TOOL_FAILURE:
        limit = min(limits.max_error_chars, limits.max_chars)
        short = with_note(kept, note)
        if lossy := len(short) > limit:
            short = shorten_error(text, limit, note, advice)
    else:
        short, lossy = (
            with_note(excerpt(kept, query, limits.max_chars, advice, with_ends=True), note),
            len(kept) > limits.max_chars,
        )
    return short, lossy, len(text) + len(short) + len(query) + 200


def _note(run: AnsweredCall, rules: ToolRules) -> str:
    if run.outcome is not Outcome.TOOL_FAILURE:
        return ""
    text = run.result.text
    unsure = rules.effect == "write" and error_patterns.MAY_HAVE_RUN.search(text[:EDGE] + text[-EDGE:])
    return f"{MAY_HAVE_HAPPENED} {rules.hint}".strip() if unsure else rules.hint
