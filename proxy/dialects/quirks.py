"""What particular providers do. A new quirk is a row here."""

import re
from typing import Literal

from proxy.core.value import Value
from proxy.core.values import Remedy, StopReason


class ErrorQuirk(Value, frozen=True):
    provider: str
    field: Literal["code", "message"]
    sign: re.Pattern[str]
    meaning: Remedy | Literal["malformed_call"]


def _row(provider: str, sign: str, meaning: Remedy | Literal["malformed_call"]) -> ErrorQuirk:
    return ErrorQuirk(provider, "message", re.compile(sign), meaning)


ERRORS = (
    ErrorQuirk("Groq", "code", re.compile(r"\Atool_use_failed\Z"), "malformed_call"),
    _row("llama.cpp", r"\A(?:Failed to parse (?:tool call arguments|input at pos)|Invalid diff:)", "malformed_call"),
    _row("Ollama", r"\Aerror parsing tool call", "malformed_call"),
    _row("Mistral", r"(?i)\bid\b.{0,200}(?:\b9\b|nine)", Remedy.NINE_CHARACTER_IDS),
    _row("Mistral", r"(?i)role \W*user\W* after role \W*tool", Remedy.USER_AFTER_RESULT),
    _row("Bedrock", r"toolConfig", Remedy.TOOLS_KEPT),  # it wants tools whenever the history has calls
    _row("OpenAI", r"required following item", Remedy.LONE_REASONING),
)
# Where a malformed call's raw text is: a field of the error, and what stands before and after it there.
# llama.cpp quotes only the part that it could not parse, which may leave out earlier calls, so it has no row.
RAW_TEXTS = (
    ("failed_generation", re.compile(r"\A(.+)", re.DOTALL)),  # Groq
    ("message", re.compile(r"\A[^']*raw='(.*)', err=", re.DOTALL)),  # Ollama
)
FINISH_REASONS = {
    "length": StopReason.CUT,
    "error": StopReason.CUT,  # OpenRouter
    "content_filter": StopReason.REFUSED,
}
REASONING_FIELDS = ("reasoning_content", "reasoning")  # DeepSeek's name, and OpenRouter's
REQUIRED_CHOICES = ("required", "any")  # the second is Mistral's
