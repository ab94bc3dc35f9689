"""The rewrites of single fields: hints, sampling parameters, what an agent echoes, and the limit on the reply.

A field goes only if it is known to neither instruct nor protect, or if it is null.
"""

import re
from collections.abc import Iterator

from proxy.core import exact_json
from proxy.core.values import REPLY_LIMIT, Rewrite
from proxy.dialects.base import Json, object_of
from proxy.dialects.dialect import WireRequest
from proxy.dialects.layout import CALLS, REPLY_LIMITS, changed_within, is_result, parts_within
from proxy.dialects.overflows import blames_only_the_reply, numbers_in
from proxy.dialects.rewrites.blame import UNWANTED
from proxy.dialects.rewrites.refusal import Refusal, Variant

SHORTEST_REPLY = 1024  # tokens
_HINTS = ("cache_control", "stream_options", "parallel_tool_calls", "prompt_cache_key")
_SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
)
_PARAMETERS = (*_SAMPLING, "context_management")
# These hold what was said or done, or tie it together. All else in a turn of the model's is only an echo.
_SUBSTANCE = {
    *("role", "type", "content", "text", "refusal", "audio", "output", "is_error", "source", "image_url", "phase"),
    *("id", "call_id", "tool_call_id", "tool_use_id", "tool_calls", "function", "function_call", "custom", "name"),
    *("namespace", "arguments", "input", "caller", "prefix", "partial", "cache_control"),
}
_LEAD_TO_PARTS = ("tool_calls", "function", "content", "output")
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_BYTES_PER_TOKEN = 3  # few enough that a prompt's tokens are not underrated
_OVERSIZED = 0.75  # of the window
_MARGIN = 512  # tokens, at most


def hints_in(refusal: Refusal) -> Iterator[Variant]:
    """A hint may go whether it is blamed or not."""
    return ((key, 0) for key in _HINTS)


def without_hint(body: Json, wire: WireRequest, row: Rewrite) -> Json:
    if row.key != "cache_control":
        return _without(body, row.key)
    holders = body.keys() & ("tools", wire.layout.system_field, wire.layout.history_field)
    inner = {name: changed_within(body[name], _LEAD_TO_PARTS, lambda one: _without(one, row.key)) for name in holders}
    return _without(body, row.key) | inner


def parameters_blamed(refusal: Refusal) -> Iterator[Variant]:
    blame = refusal.blame
    yield from ((key, 0) for key in _PARAMETERS if re.search(rf"\b{key.replace('_', '[_ ]?')}\b", blame.text))
    yield from (
        (key, 0) for key in _PARAMETERS if key.endswith("_penalty") and re.search(r"(?<![_\w] )\bpenalty", blame.text)
    )
    yield from ((key, 0) for key in blame.keys - {*_PARAMETERS, *_HINTS} if refusal.body.get(key, "") is None)


def without_parameter(body: Json, _wire: WireRequest, row: Rewrite) -> Json:
    return _without(body, row.key) if row.key in _PARAMETERS or body.get(row.key) is None else body


def echoes_blamed(refusal: Refusal) -> Iterator[Variant]:
    causes = refusal.blame.causes
    if UNWANTED in causes and causes.isdisjoint(("reasoning_missing", "thought_signature")):
        held = {key for part in parts_within(refusal.history, _LEAD_TO_PARTS) for key in part}
        yield from ((key, 0) for key in sorted(refusal.blame.keys & held - {"content"}))


def without_echo(body: Json, wire: WireRequest, row: Rewrite) -> Json:
    def trimmed(node: Json) -> Json:
        # Reasoning has rows of its own, and a block of an unknown kind may need every key.
        is_plain = node.get("type", "text") in ("text", "output_text", "message", "function", *CALLS) or is_result(node)
        is_echo = row.key not in _SUBSTANCE or (row.key == "name" and node.get("role") == "tool")
        return _without(node, row.key) if (is_plain and is_echo) or node.get(row.key) is None else node

    def changed(entry: Json) -> Json:
        is_echoed = entry.get("role") in ("assistant", "tool") or entry.get("type") in CALLS or is_result(entry)
        if is_echoed:
            changed: Json = changed_within(entry, _LEAD_TO_PARTS, trimmed)
            return changed
        return _without(entry, row.key) if entry.get(row.key) is None or row.key == "status" else entry

    history = body.get(field := wire.layout.history_field)
    return body | {field: list(map(changed, history))} if isinstance(history, list) else body


def limit_name_blamed(refusal: Refusal) -> Iterator[Variant]:
    """An error that has numbers is about the limit's size."""
    text = refusal.blame.text
    if UNWANTED in refusal.blame.causes and not any(count >= SHORTEST_REPLY for count, _ in numbers_in(text)):
        given = [key for key in _OTHER_NAME if key in refusal.body and key in text]
        yield from ((key, 0) for key in given[:1] if not refusal.overflow)


def with_other_limit_name(body: Json, _wire: WireRequest, row: Rewrite) -> Json:
    other = _OTHER_NAME[row.key]
    return _without(body, row.key) | {other: body.get(other) or body[row.key]} if row.key in body else body


def room_for_reply(refusal: Refusal) -> Iterator[Variant]:
    """What the window leaves beside the prompt, or else the most that the provider says it gives."""
    text, overflow = refusal.blame.text, refusal.overflow
    given = [count for count in map(refusal.body.get, REPLY_LIMITS) if type(count) is int]
    asked = refusal.amount_of(REPLY_LIMIT) or max(given, default=0)
    estimate = len(exact_json.dumps(refusal.body)) // _BYTES_PER_TOKEN if asked else 0
    if overflow and overflow.counts_reply:
        left = overflow.limit - (overflow.prompt or estimate)
        room = max(left - min(left // 8, _MARGIN), min(left, SHORTEST_REPLY))
        if left < SHORTEST_REPLY and (asked < max(given, default=0) or asked >= _OVERSIZED * overflow.limit):
            # The prompt must now be fitted, which makes room for a fair share again.
            yield from [("", share)] if (share := overflow.limit // 4) >= SHORTEST_REPLY else ()
    elif not overflow and blames_only_the_reply(text):
        room = max((count for count, _ in numbers_in(text) if count < asked), default=0)
        room -= (
            estimate
            if re.search("context|model_len", text)
            else bool(re.search("lower than|less than(?! or)|exclusive", text))
        )
    else:
        return
    if SHORTEST_REPLY <= room < asked:
        yield "", room


def with_lower_limit(body: Json, _wire: WireRequest, row: Rewrite) -> Json:
    lowered = {name: min(body[name], row.amount) for name in REPLY_LIMITS if type(body.get(name)) is int}
    thinking = object_of(body.get("thinking"))
    if type(budget := thinking.get("budget_tokens")) is int and budget >= row.amount:  # it is a part of the reply
        lowered["thinking"] = thinking | {"budget_tokens": max(row.amount // 2, SHORTEST_REPLY)}
    return body | lowered


def _without(node: Json, key: str) -> Json:
    return {name: value for name, value in node.items() if name != key}
