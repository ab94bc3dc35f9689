"""What became of a request's calls. Each has one fate, so the sums agree."""

from collections.abc import Sequence

from proxy.core.values import Action, ToolCall

FATES = AS_THEY_WERE, RESCUED, GIVEN_UP = "as_they_were", "rescued", "given_up"
_RESCUES = ("repair", "lift", "reprompt")
_NO_CALL = ("empty", "silence", "several_calls", "unconfirmed", "output")  # faults of a reply that spoil no call


def fates(
    written: Sequence[ToolCall], delivered: Sequence[ToolCall], actions: Sequence[Action]
) -> list[tuple[str, str]]:
    """Each tool and fate. `written` is what the model first gave. A bad call that is left to the agent is given up."""
    if not actions:
        return [(call.name, AS_THEY_WERE) for call in delivered]
    lost = [action.tool for action in actions if action.kind == "exhausted" and action.rule not in _NO_CALL]
    mended = {action.tool for action in actions if action.kind in _RESCUES}
    first = {(call.name, call.arguments) for call in written} if mended else set()
    found = [(tool, GIVEN_UP) for tool in lost]
    for call in delivered:
        if call.name not in lost and "" not in lost:
            changed = mended and (call.name, call.arguments) not in first
            found.append((call.name, RESCUED if changed else AS_THEY_WERE))
    return found
