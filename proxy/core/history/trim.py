"""Keeping each result of a history within its tool's limits."""

from collections.abc import Callable, Mapping
from threading import Lock

from cachetools import LRUCache, cached

from proxy.core.history.review import AnsweredCall, HistoryReview
from proxy.core.policy.settings import Policy, ToolRules
from proxy.core.results import error_patterns, workspace
from proxy.core.results.outcomes import EDGE
from proxy.core.results.pages import WholeResult, advice_for
from proxy.core.results.truncate import shorten_error, shorten_result
from proxy.core.value import Value
from proxy.core.values import Action, Entry, Outcome, ToolResult, ToolSet, Turn

MAY_HAVE_HAPPENED = "The action may have happened all the same. Check before you repeat it."

CACHE_CHARS = 8_000_000


class Trimmed(Value, frozen=True):
    history: list[Entry]
    actions: list[Action]  # on its fresh results
    saved: int  # characters
    whole: dict[str, WholeResult]  # what the pager can serve, by name; empty unless a marker names it


def trim(
    history: list[Entry], seen: HistoryReview, policy: Policy, toolset: ToolSet, names: Callable[[], Mapping[int, str]]
) -> Trimmed:
    """`names` gives the name under which a result may be paged, by the identity of its source."""
    changed: dict[int, ToolResult] = {}
    fresh = {run.at for run in seen.fresh}
    whole: dict[str, WholeResult] = {}
    first_signed = next((at for at, one in enumerate(history) if isinstance(one, Turn) and one.signed), len(history))
    actions, saved, named = [], 0, False
    for run in seen.notable:
        if run.result.for_program:
            continue
        rules, given = policy.rules(run.call.name), run.result.text
        limit, note = _limit_and_note(run, rules, toolset)
        name = names().get(id(run.result.source), "") if len(given) > limit and rules.results.paging else ""
        # Adding the pager to `tools` would void the signatures that were made without it.
        name = "" if name and not named and first_signed < run.at else name
        text = _short(given, limit, note, advice_for(name) if name and note is None else "")
        if text != given:
            changed[run.at] = run.result.replace(text=text, edited=True)
            cut = max(len(given) - len(text), 0)
            saved += cut
            if name:
                whole[name], named = WholeResult(given, rules.results.max_chars), named or note is None
            if run.at in fresh:
                rule = "note" if not cut else "result" if note is None else "error"
                actions.append(Action("truncate", rule, run.call.name))
    history = [changed.get(at, entry) for at, entry in enumerate(history)] if changed else history
    return Trimmed(history, actions, saved, whole if named else {})


def _limit_and_note(run: AnsweredCall, rules: ToolRules, toolset: ToolSet) -> tuple[int, str | None]:
    """The note is None for a result that is not to be treated as an error."""
    results, failed = rules.results, run.outcome is not Outcome.OK
    stated = results.model_fields_set
    if (failed and "max_error_chars" in stated) or not workspace.is_workspace(run.call.name, rules, toolset):
        return (results.max_error_chars, _note(run, rules)) if failed else (results.max_chars, None)
    hint = rules.hint if run.outcome is Outcome.TOOL_FAILURE else ""
    return results.max_chars if "max_chars" in stated else workspace.MAX_CHARS, hint or None


def _short(text: str, limit: int, note: str | None, advice: str) -> str:
    if len(text) <= limit and (not note or note[:40] in text):  # a stored conversation resends what we wrote
        return text
    return _shortened(text, limit, note, advice)[0]


@cached(LRUCache(CACHE_CHARS, getsizeof=lambda entry: entry[1]), lock=Lock())
def _shortened(text: str, limit: int, note: str | None, advice: str) -> tuple[str, int]:
    """The short form, and what it costs to remember. Every later turn of the conversation asks for it again."""
    short = shorten_result(text, limit, advice) if note is None else shorten_error(text, limit, note)
    return short, len(text) + len(short) + 200


def _note(run: AnsweredCall, rules: ToolRules) -> str:
    if run.outcome is not Outcome.TOOL_FAILURE:
        return ""
    text = run.result.text
    unsure = rules.effect == "write" and error_patterns.MAY_HAVE_RUN.search(text[:EDGE] + text[-EDGE:])
    return f"{MAY_HAVE_HAPPENED} {rules.hint}".strip() if unsure else rules.hint
