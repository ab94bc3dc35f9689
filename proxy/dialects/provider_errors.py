"""Provider errors that really mean that the model wrote a malformed call."""

from typing import Any

from proxy.core.calls.gate import read_text
from proxy.core.model import Draft, Ending, Offer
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


def as_draft(error: Json, offer: Offer, lift: bool) -> Draft | None:
    """The reply that the error stands for, with the model's raw text where it is given."""
    message = text_of(error.get("message"))
    if error.get("code") not in _CODES and not message.startswith(_MESSAGES):
        return None
    # llama.cpp quotes only the part that it could not parse, which may leave out earlier calls, so it is not used.
    raw = text_of(error.get("failed_generation")) or message.partition("raw='")[2].rpartition("', err=")[0]
    leak = read_text(raw, Ending.COMPLETE, offer._replace(wants_format=False), lift) if raw else None
    return Draft(announced=True, leak=leak, mended=("provider_error",))
