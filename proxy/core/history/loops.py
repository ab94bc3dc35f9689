"""The note on a loop: a call that the model keeps making, turn after turn, with the same result.

Nothing is blocked, since the model may be polling. Whether a result gains the note depends only on what came before
it, so a longer history starts with the same text.
"""

from collections import Counter

from proxy.core.calls.sameness import Meaning, meaning
from proxy.core.policy.settings import Policy
from proxy.core.values import Entry, ToolCall, ToolResult, Turn

NOTED_FROM = 4
NOTE = (
    "\n\n[You have made this same call at least four times in a row, with the same result each time. "
    "Unless you are waiting for it to change, use this result or try something else.]"
)


def looping(history: list[Entry], policy: Policy) -> dict[int, str]:
    """Where the results stand that are due the note, each with its tool."""
    if len(history) < 2 * NOTED_FROM:
        return {}
    texts = [entry.text for entry in history if type(entry) is ToolResult]
    if len(texts) - len(set(texts)) < NOTED_FROM - 1:
        return {}
    recurring = {text for text, times in Counter(texts).items() if text and times >= NOTED_FROM}
    found: dict[int, str] = {}
    calls: dict[str, ToolCall] = {}
    before: dict[tuple[Meaning, str], int] = {}
    now = before.copy()
    for at, entry in enumerate(history if recurring else ()):
        if isinstance(entry, Turn):
            calls, before, now = {call.id: call for call in entry.calls}, now, {}
        elif isinstance(entry, ToolResult) and entry.text in recurring and (call := calls.get(entry.call_id)):
            if entry.for_program or entry.source is None:
                continue
            run = meaning(call, policy), entry.text
            now[run] = now.get(run, before.get(run, 0)) + 1
            if now[run] >= NOTED_FROM and not entry.text.endswith(NOTE):
                found[at] = call.name
    return found
