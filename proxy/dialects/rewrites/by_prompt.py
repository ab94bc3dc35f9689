"""A request with no tools, calls or results in it, but only text that stands for them.

It has at most one system prompt, and then turns of the user and the model by turns, as the strictest templates want.
"""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from proxy.core.text_calls import tool_prompt
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import CALLS, TOOL_FIELDS, Layout, call_id_field, functions_in, is_result

Piece = tuple[str, str | Json]  # a role, and a text or a part of another kind, such as an image
_AS_IT_IS = "item"  # in place of a role, for an item that has none, such as a reference
_CALL, _RESULT = "call:", "result:"  # before an id, in place of a role, until calls and results are paired
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_ROLES = {"system": "system", "developer": "system", "assistant": "assistant"}
_REFERENCE = "item_reference"
_MAX_STOP_SEQUENCES = 4


def loses_nothing(wire: WireRequest) -> bool:
    """Only a tool that takes JSON can be described, and a reference may stand for a call that text can't show."""
    items, tools = objects_in(wire.given(wire.layout.history_field)), wire.given("tools")
    has_reference = any(item.get("type", None if "role" in item else _REFERENCE) == _REFERENCE for item in items)
    return not has_reference and len(list(functions_in(tools, wire.layout))) == _count(tools)


def _count(tools: Any) -> int:
    return sum(_count(one.get("tools")) if one.get("type") == "namespace" else 1 for one in objects_in(tools))


def with_tools_in_prompt(body: Json, wire: WireRequest) -> Json:
    layout, toolset = wire.layout, wire.request.toolset
    given = body.get(layout.history_field)
    entries = [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)
    pieces = _paired([piece for entry in entries for piece in _pieces(entry, text_of(entry.get("role"))) if piece[1]])
    start = next((at for at, (role, _) in enumerate(pieces) if role != "system"), len(pieces))
    offered = [
        (text_of(one.get("name")), text_of(one.get("description")), one.get(layout.schema_field))
        for one in functions_in(body.get("tools"), layout)
    ]
    told = (content.joined(body.get(layout.system_field)), *(text_of(said) for _, said in pieces[:start]))
    system = "\n\n".join(filter(None, (*told, tool_prompt.instructions(offered, toolset))))
    turns: list[Piece] = [("user" if role == "system" else role, said) for role, said in pieces[start:]]
    if turns and turns[0][0] == "assistant":
        turns.insert(0, ("user", tool_prompt.OPENING))
    messages: list[Any] = []
    for role, run in groupby(turns, itemgetter(0)):
        said = [one for _, one in run]
        messages += said if role == _AS_IT_IS else [_message(role, said, layout)]
    rest = {name: value for name, value in body.items() if name not in (*TOOL_FIELDS, layout.system_field)}
    if system and layout.system_field:
        rest[layout.system_field] = system
    elif system:
        messages.insert(0, {"role": "system", "content": system})
    return rest | {layout.history_field: messages} | _stop_sequences(body, layout)


def _pieces(node: Json, role: str) -> Iterator[Piece]:
    """Of a message, an item or a part of either."""
    kind, call_id = node.get("type"), text_of(node.get(call_id_field(node)))
    if kind in CALLS:
        yield _CALL + call_id, _call_text(node)
    elif is_result(node):
        said = node.get("output", node.get("content"))
        yield _RESULT + call_id, tool_prompt.result_text(content.joined(said), failed=node.get("is_error") is True)
        yield from (("user", part) for part in objects_in(said) if "text" not in part)
    elif "role" in node:
        said = node.get("content")
        for part in [{"text": said}] if isinstance(said, str) else objects_in(said):
            yield from _pieces(part, role)
        for call in objects_in(node.get("tool_calls")):
            yield _CALL + text_of(call.get("id")), _call_text(object_of(call.get("function") or call.get("custom")))
    elif kind not in _THOUGHTS and not role:
        yield _AS_IT_IS, node
    elif kind not in _THOUGHTS:
        yield _ROLES.get(role, "user"), text_of(node["text"]) if "text" in node else node


def _paired(pieces: list[Piece]) -> list[Piece]:
    """Text has no ids, and parallel results come in any order. So each call moves to just before its own result."""
    paired: list[Piece | None] = []
    unanswered: dict[str, deque[int]] = {}
    for role, said in pieces:
        if role.startswith(_CALL):
            unanswered.setdefault(role.removeprefix(_CALL), deque()).append(len(paired))
            role = "assistant"
        elif role.startswith(_RESULT):
            if places := unanswered.get(role.removeprefix(_RESULT)):
                paired.append(paired[place := places.popleft()])
                paired[place] = None
            role = "user"
        paired.append((role, said))
    return [piece for piece in paired if piece]


def _call_text(call: Json) -> str:
    arguments = content.argument_text(call.get("arguments", call.get("input")))
    return tool_prompt.call_text(text_of(call.get("name")), arguments)


def _message(role: str, said: list[Any], layout: Layout) -> Json:
    if role == "assistant" or all(isinstance(one, str) for one in said):
        return {"role": role, "content": "\n".join(filter(None, map(text_of, said)))}
    parts = [{"type": layout.text_type, "text": one} if isinstance(one, str) else one for one in said]
    return {"role": role, "content": parts}


def _stop_sequences(body: Json, layout: Layout) -> Json:
    """A model that was not trained to stop after its call goes on to make up the result."""
    own = body.get(layout.stop_field) or []
    own = own if isinstance(own, list) else [own]
    has_room = layout.stop_field and len(own) < _MAX_STOP_SEQUENCES
    return {layout.stop_field: [*own, tool_prompt.RESULT_START]} if has_room else {}
