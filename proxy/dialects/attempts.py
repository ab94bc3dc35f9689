"""From a received reply to an attempt, with a provider's error read for what it means."""

from typing import Any

from proxy.core import exact_json
from proxy.core.loop.commands import Attempt, Prompt
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import WIRE_REMEDIES, Adaptation, ModelReply, ProviderError, Remedy, StopReason, ToolSet, Turn
from proxy.dialects import quirks
from proxy.dialects.adapting.reply import with_own_names
from proxy.dialects.base import Json, object_of, text_of
from proxy.dialects.dialect import Dialect, ReceivedReply, WireRequest
from proxy.dialects.document import read_reply
from proxy.dialects.overflows import overflow_in
from proxy.dialects.refusals import refused_in
from proxy.dialects.stream.buffer import StreamBuffer

MAX_MESSAGE = 2000  # of an error, to be searched
_BY_PROMPT = Adaptation.TOOLS_BY_PROMPT
_ADAPTATIONS = {  # for each kind of refusal
    "schema": Adaptation.PORTABLE_SCHEMAS,
    "name": Adaptation.ALIASES,
    "forced_choice": Adaptation.FREE_CHOICE,
    "surrogate": Adaptation.WHOLE_CHARACTERS,
    "tools": _BY_PROMPT,
    "alternation": Adaptation.NO_SYSTEM_ROLE,  # some templates count the system prompt as a turn
    "system_role": Adaptation.NO_SYSTEM_ROLE,
}


def read_received(
    dialect: Dialect, wire: WireRequest, toolset: ToolSet, lift: bool, status: int, body: StreamBuffer | bytes
) -> ReceivedReply:
    """What came, once all of it has. Raises NotInspected."""
    if isinstance(body, StreamBuffer):
        ending = body.end()
        return ReceivedReply(tuple(ending.replies.values()), ending.error, ending.usage, body)
    if status != 200:
        return ReceivedReply((), _error_body(body))
    return dialect.read_reply(body, wire.fields, toolset, lift)


def attempt_of(
    api: str, wire: WireRequest, prompt: Prompt, status: int, received: ReceivedReply, lift: bool
) -> Attempt:
    if Adaptation.ALIASES in prompt.adaptations:
        received = received.replace(choices=tuple(with_own_names(one, wire.request) for one in received.choices))
    if received.error is None:
        return Attempt(prompt, received.choices, None, received.usage, received.source)
    given, request = _error_in(received.error), wire.request
    error = _unwrapped(given)
    # An overflow that comes after some of the reply has streamed is not the prompt's alone.
    overflow = None if any(reply.text for reply in received.choices) else overflow_in(error, status)
    rows = (row for row in quirks.ERRORS if row.api in ("", api))
    meanings = {row.meaning for row in rows if row.sign.search(text_of(error.get(row.field))[:MAX_MESSAGE])}
    remedies = {one for one in meanings if status == 400 and isinstance(one, Remedy) and _may_help(one, wire, prompt)}
    # A change to the history that is made only after a 400 would void signed thinking on the next turn.
    signed = any(isinstance(entry, Turn) and entry.signed for entry in request.history)
    has_begun = any(reply.text or reply.calls for reply in received.choices)
    refused = frozenset() if overflow or has_begun or (request.acts and status != 400) else _refused(error, status)
    calls_for = _of_use([_ADAPTATIONS[kind] for kind in refused if kind in _ADAPTATIONS], wire, prompt)
    is_vague = status == 400 and not (remedies & WIRE_REMEDIES or "unrelated" in meanings or overflow or calls_for)
    if is_vague and not signed:
        remedies.add(Remedy.PORTABLE_HISTORY)
    guess = Adaptation.NO_SYSTEM_ROLE if _BY_PROMPT in prompt.adaptations else Adaptation.PORTABLE_SCHEMAS
    may_call_for = _of_use([guess] if is_vague and not (meanings or refused) else [], wire, prompt)
    malformed = "malformed_call" in meanings and request.toolset.tools and request.one_choice
    replies = (_malformed_reply(error, received.choices, request.toolset, lift),) if malformed else ()
    read = ProviderError(
        status,
        frozenset(remedies),
        given,
        overflow=overflow,
        calls_for=calls_for,
        may_call_for=may_call_for,
        too_many_tools="too_many_tools" in refused,
    )
    return Attempt(prompt, replies, read, received.usage, received.source)


def _error_body(body: bytes) -> Any:
    """Some servers give an error as plain text. HTML comes from a gateway, and says nothing of the request."""
    if (parsed := read_reply(body)) is not None:
        return parsed or {}
    text = body[:MAX_MESSAGE].decode(errors="replace").strip()
    return {"message": text} if text and not text.startswith("<") else {}


def _refused(error: Json, status: int) -> frozenset[str]:
    message = text_of(error.get("message")) or exact_json.dumps(error)
    # A refusal that comes inside a stream has no status of its own.
    return refused_in(
        400 if status == 200 else status, message, text_of(error.get("code")), text_of(error.get("param"))
    )


def _of_use(adaptations: list[Adaptation], wire: WireRequest, prompt: Prompt) -> frozenset[Adaptation]:
    by_prompt = _BY_PROMPT in prompt.adaptations
    possible = (one for one in adaptations if by_prompt or one is not Adaptation.NO_SYSTEM_ROLE)
    return frozenset(one for one in possible if one not in prompt.adaptations and wire.is_changed_by(one))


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
    text_calls = (
        read_text(raw, StopReason.COMPLETE, toolset.replace(wants_format=False, output=None), lift) if raw else None
    )
    return ModelReply((), StopReason.COMPLETE, True, text_calls, ("provider_error",), begun.text, "", begun.source)
