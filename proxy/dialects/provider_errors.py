"""Provider errors that really mean that the model wrote a malformed call."""

from collections.abc import Sequence
from typing import Any

from proxy.core.policy.settings import Repair
from proxy.core.request.plan import ModelRequest
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import ModelReply, StopReason
from proxy.dialects.base import Json, object_of, text_of

_CODES = ("tool_use_failed",)  # Groq
_MESSAGES = (
    "Failed to parse tool call arguments",  # llama.cpp
    "Failed to parse input at pos",
    "Invalid diff:",
    "error parsing tool call",  # Ollama
)


def error_in(body: Any) -> Json:
    """The error object of a body, however it is wrapped."""
    body = object_of(body[0] if isinstance(body, list) and body else body)
    error = body.get("error") or body
    return error if isinstance(error, dict) else {"message": str(error)}


def drafts_behind(error: Json, arrived: Sequence[ModelReply], ask: ModelRequest, repair: Repair) -> list[ModelReply]:
    """The reply that the error stands for, with the model's raw text where it is given; or none for another error."""
    message = text_of(error.get("message"))
    if not (ask.toolset.tools and ask.single and (error.get("code") in _CODES or message.startswith(_MESSAGES))):
        return []
    # Raw text stands for the whole reply, so it is used only if nothing of that reply has arrived.
    lift = repair.lift and not any(draft.calls or draft.text_calls for draft in arrived)
    # llama.cpp quotes only the part that it could not parse, which may leave out earlier calls, so it is not used.
    raw = text_of(error.get("failed_generation")) or message.partition("raw='")[2].rpartition("', err=")[0]
    text_calls = read_text(raw, StopReason.COMPLETE, ask.toolset._replace(wants_format=False), lift) if raw else None
    return [ModelReply(announced=True, text_calls=text_calls, mended=("provider_error",))]
