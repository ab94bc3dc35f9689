"""From a received reply to an attempt, with a provider's error read for what it means."""

import re
from typing import Any

from proxy.core import exact_json
from proxy.core.loop.commands import Attempt, Prompt
from proxy.core.policy.settings import Policy
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import ModelReply, ProviderError, StopReason, ToolSet
from proxy.dialects import quirks
from proxy.dialects.base import Json, NotInspected, object_of, text_of
from proxy.dialects.dialect import Dialect, ReceivedReply, WireRequest
from proxy.dialects.document import read_reply
from proxy.dialects.overflows import overflow_in
from proxy.dialects.rewrites.blame import TOO_MANY_TOOLS, blame_in
from proxy.dialects.rewrites.table import ALIASES, to_try
from proxy.dialects.rewrites.tools import with_own_names
from proxy.dialects.stream.buffer import StreamBuffer

MAX_MESSAGE = 2000  # of an error, to be searched
_COUNT = re.compile(r"(?<![\w.-])\d{1,5}(?![\w-])")


def read_received(
    dialect: Dialect, wire: WireRequest, toolset: ToolSet, lift: bool, status: int, body: StreamBuffer | bytes
) -> ReceivedReply:
    """What came, once all of it has. Raises NotInspected."""
    if isinstance(body, StreamBuffer):
        ending = body.end()
        return ReceivedReply(tuple(ending.replies.values()), ending.error, ending.usage, body)
    if status != 200:
        return ReceivedReply((), _error_body(body))
    try:
        return dialect.read_reply(body, wire.fields, toolset, lift)
    except NotInspected:
        fields = object_of(read_reply(body))
        if not fields.get("error") or fields.get(dialect.reply_field):
            raise
        return ReceivedReply((), fields)  # an error that came with status 200


def attempt_of(
    api: str, wire: WireRequest, prompt: Prompt, status: int, received: ReceivedReply, policy: Policy
) -> Attempt:
    replies, request = received.choices, wire.request
    if ALIASES in prompt.rewrites:
        replies = tuple(with_own_names(one, request) for one in replies)
    if received.error is None:
        return Attempt(prompt, replies, None, received.usage, received.source)
    given = _error_in(received.error)
    error, read = _unwrapped(given), ProviderError(status, given)
    blame = blame_in(error, 400 if status == 200 else status)  # an error inside a stream has no status of its own
    if request.toolset.tools and request.one_choice and _is_about_malformed_call(error, status, api):
        reply = _malformed_reply(error, replies, request.toolset, policy.repair.lift)
        return Attempt(prompt, (reply,), read, received.usage, received.source)
    # An error that comes after some of the reply has streamed is not about the prompt alone.
    if not any(reply.text for reply in replies):
        is_overload = status == 200 and blame.is_overload
        read = read.replace(
            is_overload=is_overload, overflow=None if is_overload else overflow_in(blame, error, status)
        )
        if not (is_overload or any(reply.calls for reply in replies)) and (status == 400 or not request.acts):
            named, blind = to_try(wire, prompt, policy, status, blame, read.overflow)
            numbers = tuple(map(int, _COUNT.findall(blame.text))) if TOO_MANY_TOOLS in blame.causes else None
            read = read.replace(named=named, blind=blind, too_many_tools=numbers)
    return Attempt(prompt, (), read, received.usage, received.source)


def _is_about_malformed_call(error: Json, status: int, api: str) -> bool:
    opening = text_of(error.get("message"))[: quirks.OWN_WORDS]
    if status in (200, 500) and quirks.PARSER_FAILED.search(opening) and not quirks.READS_THE_REQUEST.search(opening):
        return True
    signs = ((field, sign) for field, sign, only_in in quirks.MALFORMED_CALLS if only_in in ("", api))
    return any(sign.search(text_of(error.get(field))[:MAX_MESSAGE]) for field, sign in signs)


def _error_body(body: bytes) -> Any:
    """Some servers give an error as plain text. HTML comes from a gateway, and says nothing of the request."""
    if (parsed := read_reply(body)) is not None:
        return parsed or {}
    text = body[:MAX_MESSAGE].decode(errors="replace").strip()
    return {"message": text} if text and not text.startswith("<") else {}


def _unwrapped(error: Json) -> Json:
    """OpenRouter passes on its provider's error as text, inside one of its own."""
    raw = object_of(error.get("metadata")).get("raw")
    inner = (read_reply(exact_json.encode(raw)) if isinstance(raw, str) else raw) or {}
    return _error_in(inner) or ({"message": raw} if raw else error)


def _error_in(body: Any) -> Json:
    """The error object of a body, however it is wrapped."""
    body = object_of(body[0] if isinstance(body, list) and body else body)
    error = body.get("error") or body
    if isinstance(error, dict):
        return error
    # Beside a message, `error` is often only the name of the status.
    return {"message": ": ".join(filter(None, (str(error), text_of(body.get("message")))))}


def _malformed_reply(error: Json, arrived: tuple[ModelReply, ...], toolset: ToolSet, lift: bool) -> ModelReply:
    """The reply that the error stands for, with the calls in the model's raw text where that is given."""
    begun = arrived[0] if arrived else ModelReply()
    # Raw text stands for the whole reply, so it is used only if none of that reply's calls has arrived.
    lift = lift and not begun.calls and not begun.text_calls
    found = (form.search(text_of(error.get(field))) for field, form in quirks.RAW_TEXTS)
    raw = next((one[1] for one in found if one), "")
    text_calls = (
        read_text(raw, StopReason.COMPLETE, toolset.replace(wants_format=False, output=None), lift) if raw else None
    )
    return ModelReply((), StopReason.COMPLETE, True, text_calls, ("provider_error",), begun.text, "", begun.source)
