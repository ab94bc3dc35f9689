"""Changes to a request's messages, each made only after a provider's own complaint."""

from collections.abc import Callable, Collection
from itertools import groupby
from typing import Any

from proxy.core import exact_json
from proxy.core.values import Remedy
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, objects_in
from proxy.dialects.quirks import NO_SIGNATURE, SIGNED_REASONING_FIELDS

Messages = list[Json]


def _each(role: str, change: Callable[[Json], Json]) -> Callable[[Messages], Messages]:
    return lambda messages: [one | change(one) if one.get("role") == role else one for one in messages]


def _some_output(message: Json) -> Json:
    return {"content": content.NO_OUTPUT} if content.is_empty(message.get("content")) else {}


def _empty_content(message: Json) -> Json:
    return {"content": ""} if message.get("content") is None else {}


def _some_reasoning(message: Json) -> Json:
    """Kimi takes a space, but not an empty string."""
    return {} if message.get("reasoning_content") else {"reasoning_content": message.get("reasoning") or " "}


def _some_signature(message: Json) -> Json:
    first, *others = objects_in(message.get("tool_calls")) or [{}]
    if not first or object_of(object_of(first.get("extra_content")).get("google")).get("thought_signature"):
        return {}
    return {"tool_calls": [first | {"extra_content": NO_SIGNATURE}, *others]}


def _images_after_results(messages: Messages) -> Messages:
    """What is not text moves to a user's message, after the last result of its turn."""
    mended: Messages = []
    for is_result, run in groupby(messages, lambda message: message.get("role") == "tool"):
        moved: list[Json] = []
        for message in run:
            parts = objects_in(message.get("content")) if is_result else []
            if images := [part for part in parts if "text" not in part]:
                moved += [{"type": "text", "text": f"From the result of {message.get('tool_call_id')}:"}, *images]
                message = message | {"content": content.joined(parts) or "See the next message."}
            mended.append(message)
        mended += [{"role": "user", "content": moved}] if moved else []
    return mended


def _without_signed_reasoning(messages: Messages) -> Messages:
    return [{key: value for key, value in one.items() if key not in SIGNED_REASONING_FIELDS} for one in messages]


_CHANGES = {
    Remedy.WITHOUT_THINKING: _without_signed_reasoning,
    Remedy.IMAGE_IN_RESULT: _images_after_results,
    Remedy.EMPTY_RESULT: _each("tool", _some_output),
    Remedy.NULL_CONTENT: lambda messages: _each("tool", _some_output)(_each("assistant", _empty_content)(messages)),
    Remedy.REASONING_CONTENT: _each("assistant", _some_reasoning),
    Remedy.THOUGHT_SIGNATURE: _each("assistant", _some_signature),
}


def remedied(messages: list[Any], remedies: Collection[Remedy]) -> list[Any]:
    for remedy, change in _CHANGES.items():
        if remedy in remedies:
            before = [exact_json.loads(one) if isinstance(one, str) else one for one in messages]
            after = change(before)
            messages = messages if after == before else after
    return messages
