"""From a received reply to an attempt, with a provider's error read for what it means."""

from typing import Any

from proxy.core import exact_json
from proxy.core.loop.commands import Attempt, Prompt
from proxy.core.loop.context import LoopContext
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import WIRE_REMEDIES, ModelReply, ProviderError, Remedy, StopReason, ToolSet, Turn
from proxy.dialects import quirks
from proxy.dialects.base import Json, object_of, text_of
from proxy.dialects.dialect import Dialect, ReceivedReply, WireRequest
from proxy.dialects.document import read_json
from proxy.dialects.overflows import overflow_in
from proxy.dialects.stream.buffer import StreamBuffer

MAX_MESSAGE = 2000  # of an error, to be searched


def read_received(
    dialect: Dialect, wire: WireRequest, context: LoopContext, status: int, body: StreamBuffer | bytes
) -> ReceivedReply:
    """What came, once all of it has. Raises NotInspected."""
    if isinstance(body, StreamBuffer):
        ending = body.end()
        return ReceivedReply(tuple(ending.replies.values()), ending.error, ending.usage, body)
    if status != 200:
        return ReceivedReply((), read_json(body) or {})
    return dialect.read_reply(body, wire.fields, context.judging.toolset, context.policy.repair.lift)


def attempt_of(wire: WireRequest, prompt: Prompt, status: int, received: ReceivedReply, lift: bool) -> Attempt:
    if received.error is None:
        return Attempt(prompt, received.choices, None, received.usage, received.source)
    given, request = _error_in(received.error), wire.request
    error = _unwrapped(given)
    # An overflow that comes after some of the reply has streamed is not the prompt's alone.
    overflow = None if any(reply.text for reply in received.choices) else overflow_in(error, status)
    meanings = {row.meaning for row in quirks.ERRORS if row.sign.search(text_of(error.get(row.field))[:MAX_MESSAGE])}
    remedies = {one for one in meanings if status == 400 and isinstance(one, Remedy) and _may_help(one, wire, prompt)}
    # A change to the history that is made only after a 400 would void signed thinking on the next turn.
    signed = any(isinstance(entry, Turn) and entry.signed for entry in request.history)
    if status == 400 and not remedies & WIRE_REMEDIES and "unrelated" not in meanings and not overflow and not signed:
        remedies.add(Remedy.PORTABLE_HISTORY)
    malformed = "malformed_call" in meanings and request.toolset.tools and request.one_choice
    replies = (_malformed_reply(error, received.choices, request.toolset, lift),) if malformed else ()
    read = ProviderError(status, frozenset(remedies), given, overflow=overflow)
    return Attempt(prompt, replies, read, received.usage, received.source)


def _unwrapped(error: Json) -> Json:
    """OpenRouter passes on its provider's error as text, inside one of its own."""
    raw = object_of(error.get("metadata")).get("raw")
    inner = (read_json(exact_json.encode(raw)) if isinstance(raw, str) else raw) or {}
    return _error_in(inner) or ({"message": raw} if raw else error)


def _error_in(body: Any) -> Json:
    """The error object of a body, however it is wrapped."""
    body = object_of(body[0] if isinstance(body, list) and body else body)
    error = body.get("error") or body
    return error if isinstance(error, dict) else {"message": str(error)}


def _may_help(remedy: Remedy, wire: WireRequest, prompt: Prompt) -> bool:
    if remedy not in WIRE_REMEDIES:
        return True
    if remedy is Remedy.WITHOUT_THINKING and prompt.history == wire.request.history and not prompt.mask.notice:
        return False  # a signature that fails on the agent's own request is the agent's to deal with
    rewritten = prompt.replace(
        history=list(prompt.history), remedies=prompt.remedies - {remedy}
    )  # so that layout makes no difference
    return wire.write(rewritten.replace(remedies=prompt.remedies | {remedy})) != wire.write(rewritten)


def _malformed_reply(error: Json, arrived: tuple[ModelReply, ...], toolset: ToolSet, lift: bool) -> ModelReply:
    """The reply that the error stands for, with the calls in the model's raw text where that is given."""
    begun = arrived[0] if arrived else ModelReply()
    # Raw text stands for the whole reply, so it is used only if none of that reply's calls has arrived.
    lift = lift and not begun.calls and not begun.text_calls
    found = (form.search(text_of(error.get(field))) for field, form in quirks.RAW_TEXTS)
    raw = next((one[1] for one in found if one), "")
    text_calls = read_text(raw, StopReason.COMPLETE, toolset.replace(wants_format=False), lift) if raw else None
    return ModelReply((), StopReason.COMPLETE, True, text_calls, ("provider_error",), begun.text, "", begun.source)
