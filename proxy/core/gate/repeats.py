"""A retry adds no repeat: asking the model again must not bring back a write that the conversation has made."""

from proxy.core.calls.earlier_calls import EarlierCalls
from proxy.core.frozen import Value
from proxy.core.gate.overwrites import named_by
from proxy.core.results.workspace import is_workspace
from proxy.core.values import ToolCall, ToolSet


class FirstReply(Value, frozen=True):
    """The calls of the reply that was asked about, under their tools' own names. An unknown name is empty."""

    sound: tuple[ToolCall, ...] = ()
    broken: frozenset[str] = frozenset()  # the tools
    meant_to_change: frozenset[str] = frozenset()  # the targets that the model is told to edit in place


def is_added_repeat(call: ToolCall, first: FirstReply, earlier: EarlierCalls, toolset: ToolSet) -> bool:
    rules, own = earlier.policy.rules(call.name), [one for one in first.sound if one.name == call.name]
    if rules.effect != "write" or call.name in first.broken:
        return False
    if own:  # the model had chosen that tool, but a sound call must not turn into an old one
        return earlier.has_equal(call) and not any(earlier.are_equal(call, one) for one in own)
    if "" in first.broken or (
        first.meant_to_change and first.meant_to_change & named_by(call)
    ):  # this may be the call that it meant
        return earlier.has_equal(call)
    if earlier.may_hide(call.name) or earlier.has_equal(call):
        return True
    return earlier.shares_a_text(call) and not is_workspace(call.name, rules, toolset)
