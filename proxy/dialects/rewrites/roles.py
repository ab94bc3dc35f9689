"""The order of roles that the strictest chat templates want: one system prompt, then user and model by turns."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from proxy.core.text_calls.tool_prompt import OPENING
from proxy.dialects import content
from proxy.dialects.base import Json, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import MESSAGES, RESPONSES, Layout, is_result
from proxy.dialects.rewrites.history import Messages

_SYSTEM = ("system", "developer")


def in_strict_order(body: Json, wire: WireRequest) -> Json:
    layout = wire.layout
    if not isinstance(history := body.get(layout.history_field), list):
        return body
    told = [one for one in history if one.get("role") in _SYSTEM]
    turns = _alternating([one for one in history if one.get("role") not in _SYSTEM], layout)
    if not told:
        return body | {layout.history_field: turns}
    given = body.get(layout.system_field)
    said = _joined([given, *(one.get("content") for one in told)], layout)
    if layout is MESSAGES or (given and isinstance(said, str)):
        return body | {layout.system_field: said, layout.history_field: turns}
    rest = {name: value for name, value in body.items() if name != layout.system_field}
    return rest | {layout.history_field: [told[0] | {"role": "system", "content": said}, *turns]}


def without_system_role(body: Json, wire: WireRequest) -> Json:
    """The system prompt opens the user's first message instead."""
    layout, body = wire.layout, in_strict_order(given := body, wire)
    history = body.get(layout.history_field)
    messages = [{"role": "user", "content": history}] if isinstance(history, str) else objects_in(history)
    system = body.get(layout.system_field)
    if messages and messages[0].get("role") == "system":
        system, messages = messages[0].get("content"), messages[1:]
    if not system:
        return given
    first = messages.pop(0) if messages and messages[0].get("role") == "user" else {"role": "user"}
    first = first | {"content": _joined([system, first.get("content")], layout)}
    rest = {name: value for name, value in body.items() if name != layout.system_field}
    return rest | {layout.history_field: [first, *messages]}


def _alternating(messages: Messages, layout: Layout) -> Messages:
    mended: Messages = []
    last = ""
    for role, run in groupby((part for one in messages for part in _results_apart(one)), _speaker):
        if (last, role) in (("result", "user"), ("", "assistant")):
            mended.append({"role": "assistant", "content": "Noted."} if last else {"role": "user", "content": OPENING})
        same = list(run)
        can_join = role == "user" or (role == "assistant" and layout is not RESPONSES)
        if can_join and len(same) > 1 and not any(one.get("tool_calls") for one in same[:-1]):
            fields = {name: value for one in same for name, value in one.items() if name != "name"}
            same = [fields | {"content": _joined([part for one in same for part in _signed(one)], layout)}]
        mended += same
        last = role
    return mended


def _speaker(message: Json) -> str:
    holds_results = is_result(message) or any(map(is_result, objects_in(message.get("content"))))
    return "result" if holds_results else text_of(message.get("role")) or "item"


def _results_apart(message: Json) -> Iterator[Json]:
    """In the Messages API, one message may hold results and then words of the user's."""
    if any(map(is_result, blocks := objects_in(message.get("content")))):
        yield from (message | {"content": list(run)} for _, run in groupby(blocks, is_result))
    else:
        yield message


def _signed(message: Json) -> tuple[Any, Any]:
    """A joined message has no one name, so each speaker's goes before their words."""
    return message.get("name") and f"{message['name']}:", message.get("content")


def _joined(contents: list[Any], layout: Layout) -> str | list[Json]:
    parts = [
        part for said in contents if said for part in ([{"text": said}] if isinstance(said, str) else objects_in(said))
    ]
    if all(part.keys() <= {"type", "text"} for part in parts):
        return "\n\n".join(content.joined([part]) for part in parts)
    return [{"type": layout.text_type} | part for part in parts]
