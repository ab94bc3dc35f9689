"""The rewrites of a request's history. Each gives a changed copy of the body, and keeps all that was said."""

import re
from collections.abc import Callable, Iterator
from functools import partial, wraps
from itertools import groupby, pairwise

from proxy.core import ids
from proxy.core.history.heal import legal_name
from proxy.dialects import content
from proxy.dialects.anthropic.blocks import is_thinking
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import CALLS, call_id_field, changed_within, is_result
from proxy.dialects.quirks import NO_SIGNATURE, SIGNED_REASONING_FIELDS

Change = Callable[[Json, WireRequest], Json]
Messages = list[Json]

_PORTABLE_ID, _NINE_CHARACTERS = re.compile(r"[A-Za-z0-9_-]{1,40}"), re.compile(r"[A-Za-z0-9]{9}")
_LEAD_TO_PARTS = ("tool_calls", "content")
_SAYING = ("content", "refusal", "audio", "function_call", "tool_calls")


def _of_history(change: Callable[[Messages], Messages]) -> Change:
    @wraps(change)
    def changed(body: Json, wire: WireRequest) -> Json:
        field = wire.layout.history_field
        return body | {field: change(body[field])} if isinstance(body.get(field), list) else body

    return changed


def _of_each_part(change: Callable[[Json], Json]) -> Change:
    """The change is made to every message, item, block and call."""
    return _of_history(partial(changed_within, fields=_LEAD_TO_PARTS, change=change))


def _of_each_turn(change: Callable[[Json], Json]) -> Change:
    return _of_history(lambda messages: [change(one) if one.get("role") == "assistant" else one for one in messages])


def _with_id_in(form: re.Pattern[str], node: Json) -> Json:
    field = call_id_field(node)
    return node | {field: ids.derived(node[field])} if field and not form.fullmatch(node[field]) else node


portable_ids = _of_each_part(partial(_with_id_in, _PORTABLE_ID))
nine_character_ids = _of_each_part(partial(_with_id_in, _NINE_CHARACTERS))


@_of_each_part
def legal_names(node: Json) -> Json:
    """A model may have called a tool by any name, such as a whole sentence."""

    def renamed(call: Json) -> Json:
        return call | {"name": legal_name(text_of(call.get("name")))}

    inner = {kind: renamed(node[kind]) for kind in ("function", "custom") if isinstance(node.get(kind), dict)}
    return renamed(node) if node.get("type") in CALLS else node | inner


@_of_history
def without_empty_turns(messages: Messages) -> Messages:
    return [one for one in messages if one.get("role") != "assistant" or any(map(one.get, _SAYING))]


@_of_history
def late_system_as_user(messages: Messages) -> Messages:
    return [one | {"role": "user"} if at and one.get("role") == "system" else one for at, one in enumerate(messages)]


@_of_history
def turn_after_results(messages: Messages) -> Messages:
    """A turn of the model's goes between results and the user's next words."""
    mended: Messages = []
    follows_results = False
    for message, holds_results in (pair for one in messages for pair in _results_apart(one)):
        if follows_results and not holds_results and message.get("role") == "user":
            mended.append({"role": "assistant", "content": "Noted."})
        mended.append(message)
        follows_results = holds_results
    return mended


def _results_apart(message: Json) -> Iterator[tuple[Json, bool]]:
    """In the Messages API, one message may hold results and then words of the user's."""
    if any(map(is_result, blocks := objects_in(message.get("content")))):
        yield from ((message | {"content": list(run)}, are_results) for are_results, run in groupby(blocks, is_result))
    else:
        yield message, is_result(message)


def _some_output(node: Json) -> Json:
    field = "output" if "call_id" in node else "content"
    return node | {field: content.NO_OUTPUT} if is_result(node) and content.is_empty(node.get(field)) else node


def _some_content(node: Json) -> Json:
    is_null = node.get("role") == "assistant" and node.get("content") is None
    return node | {"content": ""} if is_null else _some_output(node)


some_output, some_content = _of_each_part(_some_output), _of_each_part(_some_content)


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


@_of_history
def images_after_results(messages: Messages) -> Messages:
    """What is not text moves to a user's message, after the last result of its turn."""
    mended: Messages = []
    for are_results, run in groupby(messages, is_result):
        moved: list[Json] = []
        for message in run:
            parts = objects_in(message.get("content")) if are_results else []
            if images := [part for part in parts if "text" not in part]:
                moved += [{"type": "text", "text": f"From the result of {message.get('tool_call_id')}:"}, *images]
                message = message | {"content": content.joined(parts) or "See the next message."}
            mended.append(message)
        mended += [{"role": "user", "content": moved}] if moved else []
    return mended


@_of_history
def without_lone_reasoning(items: Messages) -> Messages:
    """Reasoning that had streamed before its call was rejected is in the client's history without that call."""

    def kind(item: Json) -> str:
        is_reasoning = text_of(item.get("id")).startswith("rs_")
        return "reasoning" if is_reasoning else text_of(item.get("role") or item.get("type")) or "user"

    following = pairwise([*map(kind, items), "user"])
    lone = [own == "reasoning" and after in ("reasoning", "user", "developer") for own, after in following]
    return [item for item, drop in zip(items, lone, strict=True) if not drop]


def without_thinking(body: Json, wire: WireRequest) -> Json:
    """Thinking that is `enabled` would demand the blocks that go, so it is turned off."""
    changed = _without_thoughts(body, wire)
    if changed == body or object_of(body.get("thinking")).get("type") != "enabled":
        return changed
    return {name: value for name, value in changed.items() if name not in ("thinking", "context_management")}


@_of_history
def _without_thoughts(messages: Messages) -> Messages:
    kept = []
    for given in messages:
        message = {name: value for name, value in given.items() if name not in SIGNED_REASONING_FIELDS}
        if not any(map(is_thinking, blocks := objects_in(message.get("content")))):
            kept.append(message)
        elif (rest := [block for block in blocks if not is_thinking(block)]) or message.get("tool_calls"):
            kept.append(message | {"content": rest or ""})
    return kept
