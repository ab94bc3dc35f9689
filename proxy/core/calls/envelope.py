"""What a reply's list of calls amounts to, before any one call is judged."""

from collections.abc import Sequence

from proxy.core import exact_json, ids
from proxy.core.calls import names
from proxy.core.calls.arguments import read_arguments
from proxy.core.calls.sameness import canonical
from proxy.core.calls.syntax import Unreadable
from proxy.core.text_calls.bodies import as_calls
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import Action, StopReason, ToolCall, ToolSet

_BATCH_NAMES = ("multi_tool_use.parallel", "parallel")
_EMPTY = ("", "{}")
# What a server's parser had consumed when it took a whole call for a name.
_AROUND_NAME = (("<tool_call>", "</tool_call>"), ("<function=", "</function>"))


def unpacked(calls: tuple[ToolCall, ...], toolset: ToolSet, actions: list[Action]) -> list[ToolCall]:
    found = []
    for call in without_copies(calls, actions) if len(calls) > 1 else calls:
        if call.opaque or call.name in toolset.tools:
            found.append(call)
        elif not call.name.strip() and call.arguments.strip() in _EMPTY:
            actions.append(Action("repair", "blank_call"))
        elif inner := _batch(call):
            actions.append(Action("repair", "parallel_wrapper"))
            found += [inner[0].replace(id=call.id, source=call.source), *inner[1:]]
        elif inner := _call_in_name(call, toolset):
            actions.append(Action("repair", "call_in_name"))
            found.append(inner[0].replace(id=call.id, source=call.source))
        else:
            found.append(call)
    return found


def without_copies(calls: Sequence[ToolCall], actions: list[Action]) -> list[ToolCall]:
    """A call that comes twice under one id, with equal arguments, is one call."""
    if len({call.id for call in calls}) == len(calls):
        return list(calls)
    firsts: dict[object, ToolCall] = {}
    for at, call in enumerate(calls):
        firsts.setdefault((call.id, call.name, _as_read(call)) if call.id else at, call)
    if len(firsts) < len(calls):
        actions.append(Action("repair", "copy"))
    return list(firsts.values())


def _as_read(call: ToolCall) -> str:
    try:
        return canonical(read_arguments(call.arguments))
    except Unreadable:
        return call.arguments


def with_ids(calls: list[ToolCall], seed: str) -> list[ToolCall]:
    """The calls, each with an id of its own."""
    taken = {""}
    found: list[ToolCall] = []
    for call in calls:
        found.append(call.replace(id=ids.derived(seed, str(len(found)))) if call.id in taken else call)
        taken.add(call.id)
    return found


def _batch(call: ToolCall) -> list[ToolCall]:
    if not names.resolve(call.name, _BATCH_NAMES):
        return []
    try:
        wrapper = read_arguments(call.arguments)
        return as_calls(wrapper["tool_uses"]) if wrapper.keys() == {"tool_uses"} else []
    except Unreadable:
        return []


def _call_in_name(call: ToolCall, toolset: ToolSet) -> list[ToolCall]:
    if call.arguments.strip() not in _EMPTY and exact_json.as_object(call.arguments) != {}:
        return []
    for before, after in _AROUND_NAME:
        text_calls = read_text(
            before + call.name + after, StopReason.COMPLETE, toolset.replace(allowed=None), lift=True
        )
        if text_calls and len(text_calls.calls) == 1 and not text_calls.fault and text_calls.calls[0].name != call.name:
            return list(text_calls.calls)
    return []
