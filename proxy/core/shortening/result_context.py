"""What cutting a result needs to know of the history: the result's name for the pager, and what it should answer."""

from collections import Counter
from collections.abc import Sequence

from proxy.core.frozen import Value
from proxy.core.values import Entry, Message, ToolCall, ToolResult, Turn

MAX_ID = 64


class ResultInContext(Value, frozen=True):
    name: str  # the id of its call, numbered where ids recur
    call: ToolCall | None
    question: str  # the user's last message before it

    @property
    def query(self) -> str:
        return f"{self.call.arguments if self.call else ''}\n{self.question}"


def results_in_context(history: Sequence[Entry]) -> dict[int, ResultInContext]:
    """By their place in the history. Each depends only on what comes before it, so it is the same in later turns."""
    found: dict[int, ResultInContext] = {}
    calls: dict[str, ToolCall] = {}
    times: Counter[str] = Counter()
    question = ""
    for at, entry in enumerate(history):
        if isinstance(entry, ToolResult):
            times[call_id := entry.call_id[:MAX_ID] or "result"] += 1
            name = call_id if times[call_id] == 1 else f"{call_id}#{times[call_id]}"
            found[at] = ResultInContext(name, calls.get(entry.call_id), question)
        elif isinstance(entry, Turn):
            for call in entry.calls:
                calls[call.id] = call
        elif isinstance(entry, Message) and entry.user_text:
            question = entry.user_text
    return found
