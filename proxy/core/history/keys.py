"""What a history says of `idempotency_arg`: a call's key is open until that call has clearly succeeded."""

from collections.abc import Mapping
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import canonical
from proxy.core.value import Value
from proxy.core.values import ToolCall

# Among the open keys, the digests of the first user text's first line and of all of it. There they last as long as a
# stored conversation does, even through replicas of an older release.
OPENING = "opening"


class OpenKey(Value, frozen=True):
    key: str
    call_id: str


class OpenKeys:
    """The open keys, kept up while a history is read."""

    def __init__(self, earlier: Mapping[str, OpenKey]) -> None:
        self.open = dict(earlier)
        self._by_call = {one.call_id: same for same, one in earlier.items()}

    def note_user(self, text: str) -> None:
        if OPENING not in self.open:
            first_line = text.partition("\n")[0].strip()
            self.open[OPENING] = OpenKey(ids.digest(first_line), ids.digest(text)) if text else OpenKey("", "")

    def note_call(self, call: ToolCall, name: str) -> None:
        arguments = exact_json.as_object(call.arguments)
        self._by_call.pop(call.id, None)  # servers reuse ids from turn to turn
        if arguments and arguments.get(name) and isinstance(arguments[name], str):
            same = self._by_call[call.id] = fingerprint(call.name, arguments, name)
            self.open[same] = OpenKey(arguments[name], call.id)

    def note_success(self, call_id: str) -> None:
        same = self._by_call.pop(call_id, "")
        if same in self.open and self.open[same].call_id == call_id:
            del self.open[same]


def fingerprint(tool: str, arguments: dict[str, Any], name: str) -> str:
    return ids.digest(tool, canonical({key: value for key, value in arguments.items() if key != name}))
