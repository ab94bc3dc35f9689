"""Messages and their calls, to and from entries."""

from collections.abc import Sequence
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.history.heal import ORPHAN
from proxy.core.values import Entry, Message, ModelReply, StopReason, TextCalls, ToolCall, ToolResult, Turn
from proxy.dialects import content
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.document import checksum
from proxy.dialects.openai.chat import parts
from proxy.dialects.openai.chat.signatures import is_bound
from proxy.dialects.quirks import (
    ECHOED_CALL_FIELDS,
    ECHOED_FIELDS,
    FINISH_REASONS,
    MALFORMED_FINISH,
    REASONING_FIELDS,
    SIGNED_REASONING_FIELDS,
    STOP_SEQUENCE_FIELDS,
)

_USUAL_FIELDS = frozenset(("role", "content", "tool_calls", "refusal", "annotations"))
NOT_TEXT = ("audio", "function_call", "images", "executed_tools")
_SAYING = ("content", "refusal", "audio", "function_call")


def read_message(message: Any, raw: Verbatim) -> Entry:
    if not isinstance(message, dict):
        raise ValueError("a message is not an object")
    role = message.get("role")
    if role == "tool":
        return content.result(message.get("tool_call_id"), message.get("content"), raw)
    if role != "assistant":
        # A system prompt often holds the time, which must not make a resent request look new.
        said = content.joined(message.get("content")) if role == "user" else ""
        return Message(text_of(role), "", raw, 0 if role == "system" else checksum(raw), False, said)
    written = message.get("tool_calls")
    if written is not None and not isinstance(written, list):
        raise ValueError("tool_calls is not a list")
    calls, regular = read_calls(written or ())
    malformed = written == [] or not all(map(_holds_object if regular else _is_well_formed, calls))
    signed = not message.keys().isdisjoint(SIGNED_REASONING_FIELDS) and _is_signed(message)
    return Turn(calls, any(map(message.get, _SAYING)), "", raw, checksum(raw), False, malformed, signed)


def write_message(entry: Entry) -> Any:
    if entry.source is not None and not entry.edited:
        return entry.source
    message = exact_json.loads(entry.source) if isinstance(entry.source, str) else _echoed(entry.source or {})
    match entry:
        case ToolResult(orphan=True):
            return {"role": "user", "content": content.with_text(message.get("content"), ORPHAN + entry.text, "text")}
        case ToolResult():
            said = content.with_text(message.get("content"), entry.text, "text")
            return message | {"role": "tool", "tool_call_id": entry.call_id, "content": said}
        case Turn():
            message |= {"role": "assistant", "content": entry.text or message.get("content")}
            hidden = not isinstance(entry.source, str)
            return with_calls(message, tuple(map(_echoed_call, entry.calls)) if hidden else entry.calls)
        case Message():
            return message | {"role": entry.role, "content": entry.text or message.get("content")}


def _echoed(message: Json) -> Json:
    """What goes back of a reply that the agent never saw. DeepSeek wants even an empty `reasoning_content`."""
    return {key: message[key] for key in ECHOED_FIELDS if message.get(key) or message.get(key) == ""}


def _echoed_call(call: ToolCall) -> ToolCall:
    source = object_of(call.source)
    return call.replace(source={key: source[key] for key in ECHOED_CALL_FIELDS if source.get(key)})


def stop_reason_of(choice: Json) -> StopReason:
    finish = text_of(choice.get("finish_reason"))
    if finish == "tool_calls":
        return StopReason.COMPLETE
    malformed = MALFORMED_FINISH in f"{finish} {choice.get('native_finish_reason')}".upper()
    return StopReason.MALFORMED if malformed else FINISH_REASONS.get(finish, StopReason.COMPLETE)


def reply_of(
    message: Json,
    choice: Json,
    calls: tuple[ToolCall, ...],
    stop: StopReason,
    text_calls: TextCalls | None,
    mended: tuple[str, ...],
) -> ModelReply:
    said, announced = message.get("content"), choice.get("finish_reason") == "tool_calls"
    reply = ModelReply(calls, stop, announced, text_calls, mended, parts.said_in(said), "", message)
    if calls and calls[0].name and message.keys() <= _USUAL_FIELDS:
        return reply
    more = any(map(message.get, NOT_TEXT)) or parts.holds_more(said)
    return reply.replace(
        reasoning="" if more else reasoning_in(message) or parts.thought_in(said),
        holds_more=more,
        signed=_is_signed(message),
        at_stop_sequence=any(text_of(choice.get(field)) for field in STOP_SEQUENCE_FIELDS),
    )


def _is_signed(message: Json) -> bool:
    thoughts = (part for field in SIGNED_REASONING_FIELDS for part in objects_in(message.get(field)))
    return any(part.get("signature") and is_bound(part) for part in thoughts)


def reasoning_in(message: Json) -> str:
    return next((message[key] for key in REASONING_FIELDS if text_of(message.get(key))), "")


def with_calls(message: Json, calls: tuple[ToolCall, ...]) -> Json:
    if calls:
        return message | {"tool_calls": list(map(write_call, calls))}
    return {key: value for key, value in message.items() if key != "tool_calls"}


def read_calls(written: Sequence[Any]) -> tuple[tuple[ToolCall, ...], bool]:
    """The calls, and whether a client would take all their envelopes as they are."""
    usual: tuple[Any, ...] = tuple(map(_in_usual_form, written))
    if all(usual):
        return usual, True
    calls = tuple(map(read_call, written))
    return calls, all(map(_is_regular, calls))


def _in_usual_form(written: Any) -> ToolCall | None:
    try:
        inner = written["function"]
        call = ToolCall(written["id"], inner["name"], inner["arguments"], written)
        is_text = type(call.id) is type(call.name) is type(call.arguments) is str
        return call if is_text and written["type"] == "function" else None
    except (KeyError, TypeError):
        return None


def read_call(written: Any) -> ToolCall:
    call = object_of(written)
    custom = call.get("type") == "custom" or ("custom" in call and not call.get("function"))
    inner = object_of(call.get("custom" if custom else "function"))
    arguments = content.argument_text(inner.get("input" if custom else "arguments"))
    return ToolCall(text_of(call.get("id")), text_of(inner.get("name")), arguments, call, custom)


def write_call(call: ToolCall) -> Json:
    kind, field = ("custom", "input") if call.opaque else ("function", "arguments")
    source = object_of(call.source)
    inner = object_of(source.get(kind)) | {"name": call.name, field: call.arguments}
    written = source | {"id": call.id, "type": kind, kind: inner}
    written.pop("index", None)
    return written


def _is_regular(call: ToolCall) -> bool:
    return call.opaque or (call.source.get("type") == "function" and _has_text_arguments(call))


def _is_well_formed(call: ToolCall) -> bool:
    return call.opaque or (_has_text_arguments(call) and _holds_object(call))


def _has_text_arguments(call: ToolCall) -> bool:
    return isinstance(object_of(call.source.get("function")).get("arguments"), str)


def _holds_object(call: ToolCall) -> bool:
    return call.opaque or exact_json.as_object(call.arguments) is not None
