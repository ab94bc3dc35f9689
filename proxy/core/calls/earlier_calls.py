"""The calls that a conversation has made, and whether a new one repeats any of them.

A model that repeats itself may drop a full stop or change a case, so texts are compared by their letters and digits.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from proxy.core.calls.arguments import read_arguments
from proxy.core.calls.sameness import call_digest, canonical
from proxy.core.calls.syntax import Unreadable
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy
from proxy.core.values import Entry, ToolCall, ToolResult, Turn

_NOT_IN_A_WORD = re.compile(r"[\W_]+")


class EarlierCalls:
    def __init__(self, history: Sequence[Entry], stored: HistorySummary | None, policy: Policy) -> None:
        """`stored` is all that is known of the turns that the provider holds, if it holds any."""
        self._history, self._stored, self.policy = history, stored, policy
        self._waiting = stored.waiting if stored else {}  # whose arguments are known only by a digest
        self._known: dict[str, tuple[set[str], set[str]]] = {}

    def may_hide(self, tool: str | None = None) -> bool:
        """Whether the provider may hold a call that the request doesn't show, to this tool or to an unknown one."""
        if self._stored and (self._stored.called is None or tool in self._stored.called):
            return True
        seen = {*self._waiting, *(call.id for call in self._calls)}
        return any(entry.call_id not in seen for entry in self._history if isinstance(entry, ToolResult))

    def has_equal(self, call: ToolCall) -> bool:
        digests = {one.digest for one in self._waiting.values() if one.name == call.name}
        return self._whole(call) in self._of(call.name)[0] or call_digest(call, self.policy) in digests - {""}

    def shares_a_text(self, call: ToolCall) -> bool:
        return not self._of(call.name)[1].isdisjoint(_texts(self._values(call)))

    def are_equal(self, one: ToolCall, other: ToolCall) -> bool:
        return self._whole(one) == self._whole(other)

    @cached_property
    def _calls(self) -> list[ToolCall]:
        return [call for entry in self._history if isinstance(entry, Turn) for call in entry.calls]

    def _of(self, tool: str) -> tuple[set[str], set[str]]:
        """The whole arguments of each call to the tool, and each of their texts."""
        if tool not in self._known:
            each = [self._values(call) for call in self._calls if call.name == tool]
            self._known[tool] = set(map(canonical, each)), {text for values in each for text in _texts(values)}
        return self._known[tool]

    def _whole(self, call: ToolCall) -> str:
        return canonical(self._values(call))

    def _values(self, call: ToolCall) -> dict[str, Any]:
        try:
            arguments = read_arguments(call.arguments)
        except Unreadable:
            arguments = {"input": call.arguments}
        arguments.pop(self.policy.rules(call.name).idempotency_arg or "", None)
        values: dict[str, Any] = _bare(arguments)
        return values


def _bare(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _bare(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_bare, value))
    return _NOT_IN_A_WORD.sub("", value).casefold() if isinstance(value, str) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str) and value:
        yield value
