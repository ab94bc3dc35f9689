"""The rewrites of a request's history. Each gives a changed copy of the body, and keeps all that was said."""

import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from proxy.core import ids
from proxy.core.history.heal import legal_name
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import CALLS, call_id_field, changed_within, is_result
from proxy.dialects.quirks import NO_SIGNATURE

Change = Callable[[Json, WireRequest], Json]
Messages = list[Json]

_PORTABLE_ID, _NINE_CHARACTERS = re.compile(r"[A-Za-z0-9_-]{1,40}"), re.compile(r"[A-Za-z0-9]{9}")
LEAD_TO_PARTS = ("tool_calls", "content", "output")
_NOTHING_SAID = "(empty)"
_SAYING = ("content", "refusal", "audio", "function_call", "tool_calls")


def of_history(change: Callable[[Messages], Messages]) -> Change:
    @wraps(change)
    def changed(body: Json, wire: WireRequest) -> Json:
        field = wire.layout.history_field
        return body | {field: change(body[field])} if isinstance(body.get(field), list) else body

    return changed


def of_each_part(change: Callable[[Json], Json]) -> Change:
    """The change is made to every message, item, block and call."""
    return of_history(partial(changed_within, fields=LEAD_TO_PARTS, change=change))


def _of_each_turn(change: Callable[[Json], Json]) -> Change:
    return of_history(lambda messages: [change(one) if one.get("role") == "assistant" else one for one in messages])


def _with_id_in(form: re.Pattern[str], node: Json) -> Json:
    field = call_id_field(node)
    return node | {field: ids.derived(node[field])} if field and not form.fullmatch(node[field]) else node


portable_ids = of_each_part(partial(_with_id_in, _PORTABLE_ID))
nine_character_ids = of_each_part(partial(_with_id_in, _NINE_CHARACTERS))


@of_each_part
def legal_names(node: Json) -> Json:
    """A model may have called a tool by any name, such as a whole sentence."""

    def renamed(call: Json) -> Json:
        return call | {"name": legal_name(text_of(call.get("name")))}

    inner = {kind: renamed(node[kind]) for kind in ("function", "custom") if isinstance(node.get(kind), dict)}
    return renamed(node) if node.get("type") in CALLS else node | inner


@of_history
def without_empty_turns(messages: Messages) -> Messages:
    return [one for one in messages if one.get("role") != "assistant" or any(map(one.get, _SAYING))]


def _some_output(node: Json) -> Json:
    field = "output" if "call_id" in node else "content"
    return node | {field: content.NO_OUTPUT} if is_result(node) and content.is_empty(node.get(field)) else node


def _some_content(node: Json) -> Json:
    is_null = node.get("role") == "assistant" and node.get("content") is None
    return node | {"content": ""} if is_null else _some_output(node)


some_output, some_content = of_each_part(_some_output), of_each_part(_some_content)


@_of_each_turn
def some_reasoning(turn: Json) -> Json:
    """Kimi takes a space, but not an empty string."""
    return turn | {"reasoning_content": turn.get("reasoning_content") or turn.get("reasoning") or " "}


@_of_each_turn
def some_signature(turn: Json) -> Json:
    first, *others = objects_in(turn.get("tool_calls")) or [{}]
    if not first or object_of(object_of(first.get("extra_content")).get("google")).get("thought_signature"):
        return turn
    return turn | {"tool_calls": [first | {"extra_content": NO_SIGNATURE}, *others]}


def without_blank_text(body: Json, wire: WireRequest) -> Json:
    def filled(node: Json) -> Json:
        field = "output" if is_result(node) and "output" in node else "content"
        said = node.get(field)
        kept = _without_blanks(said) if isinstance(said, list) else said
        if node.get("role") in ("user", "system", "developer") and (
            kept == [] or (isinstance(kept, str) and not kept.strip())
        ):
            kept = _NOTHING_SAID
        elif said and not kept:
            kept = content.NO_OUTPUT if is_result(node) else ""
        return node if kept == said else node | {field: kept}

    changed = of_each_part(filled)(body, wire)
    if isinstance(system := body.get(field := wire.layout.system_field), list):
        changed = {
            name: value
            for name, value in (changed | {field: _without_blanks(system)}).items()
            if value or name != field
        }
    return without_empty_turns(changed, wire) if changed != body else body


def _without_blanks(parts: list[Any]) -> list[Any]:
    return [one for one in parts if not isinstance(text := object_of(one).get("text"), str) or text.strip()]
