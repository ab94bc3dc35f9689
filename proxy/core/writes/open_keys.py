"""What a history says of `idempotency_arg`: a call's key is open until that call has clearly succeeded."""

from collections.abc import Mapping, Sequence
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.calls.sameness import canonical
from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.core.values import ToolCall


class Opening(Value, frozen=True):
    """Digests of a conversation's first user text. They are empty if that text is unknown."""

    first_line: str = ""
    whole: str = ""


def opening_of(text: str) -> Opening:
    return Opening(ids.digest(text.partition("\n")[0].strip()), ids.digest(text)) if text else Opening()


class OpenKey(Value, frozen=True):
    key: str
    call_id: str


class OpenKeys:
    """The open keys, kept up while a history is read."""

    def __init__(self, earlier: Mapping[str, OpenKey], succeeded: tuple[str, ...]) -> None:
        self.open = dict(earlier)
        self.succeeded = list(succeeded)  # the keys whose calls have done so since the model last answered
        self._by_call = {one.call_id: same for same, one in earlier.items()}

    def note_turn(self, calls: Sequence[ToolCall], is_answer: bool, policy: Policy) -> None:
        if is_answer:
            self.succeeded.clear()
        for call in calls:
            if name := policy.rules(call.name).idempotency_arg:
                self._note_call(call, name)

    def _note_call(self, call: ToolCall, name: str) -> None:
        arguments = exact_json.as_object(call.arguments)
        self._by_call.pop(call.id, None)  # servers reuse ids from turn to turn
        if arguments and arguments.get(name) and isinstance(arguments[name], str):
            same = self._by_call[call.id] = payload_digest(call.name, arguments, name)
            self.open[same] = OpenKey(arguments[name], call.id)

    def note_success(self, call_id: str) -> None:
        same = self._by_call.pop(call_id, "")
        if same in self.open and self.open[same].call_id == call_id:
            self.succeeded.append(self.open.pop(same).key)


def payload_digest(tool: str, arguments: dict[str, Any], name: str) -> str:
    return ids.digest(tool, canonical({key: value for key, value in arguments.items() if key != name}))
