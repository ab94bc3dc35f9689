"""What particular providers do. A new quirk is a row here."""

import re
from typing import Any

from proxy.core.values import StopReason
from proxy.dialects.base import object_of


def _rows(*rows: tuple[str, str, str, str]) -> tuple[tuple[str, re.Pattern[str], str], ...]:
    return tuple((field, re.compile(sign, re.IGNORECASE | re.DOTALL), api) for _, field, sign, api in rows)


# A server's own error stands for a call that it could not parse if it opens by speaking of a call or of parsing, and
# not of the request. Further on it may quote whatever the model wrote.
OWN_WORDS = 160  # characters
PARSER_FAILED = re.compile(
    r"tool.?call|function.?(?:call|name)|\btool \S{1,100} not found|\bpars(?:e|ing)\b|syntax error"
    r"|unexpected end of json"
    r"|invalid character|expected element|arg_(?:key|value)",
    re.IGNORECASE,
)
READS_THE_REQUEST = re.compile(
    r"\A(?:(?!raw=|at pos \d).)*?(?:jinja|template|grammar|schema|request|\bmessages?\b|support|--|image"
    r"|surrogate|utf-?8"
    r"|tools\b|context|\bids?\b|_id\b|upstream|provider|response|config)",
    re.IGNORECASE | re.DOTALL,
)
# Other errors that stand for such a call: the provider, a field of the error, its wording,
# and the path of the one API in which it means that, if it doesn't in all.
MALFORMED_CALLS = _rows(
    ("Groq", "code", r"\Atool_use_failed\Z", ""),
    ("llama.cpp", "message", r"\AInvalid diff:|does not match the expected \S+ format", ""),
    ("vLLM", "message", r"tokens remaining (?:in message header|after extracting content-type)", ""),
    # It decodes the model's arguments only for Messages. In the other APIs these words are about the history.
    (
        "vLLM",
        "message",
        r"(?:Expecting|Unterminated string|Extra data|Invalid (?:control|\\)|Illegal trailing).{0,60}: line \d+ column "
        r"\d+ \(char \d+\)|validation error for AnthropicContentBlock\s+input\b",
        "messages",
    ),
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
MALFORMED_FINISH = "MALFORMED_FUNCTION_CALL"  # Gemini's, alone or inside a finish reason, in either case
REASONING_FIELDS = ("reasoning_content", "reasoning")  # DeepSeek's name, and OpenRouter's
STOP_SEQUENCE_FIELDS = ("stop_reason", "matched_stop")  # of a choice, in which vLLM and SGLang name the one met
REQUIRED_CHOICES = ("required", "any")  # the second is Mistral's
# What may go back of a reply that the agent never saw. Groq, for one, refuses fields that it has streamed itself.
ECHOED_FIELDS = ("content", *REASONING_FIELDS, "reasoning_details", "thinking_blocks", "extra_content")
ECHOED_CALL_FIELDS = ("extra_content",)  # Gemini's thought signature
NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # for a call that isn't Gemini's
SIGNED_REASONING_FIELDS = ("reasoning_details", "thinking_blocks")  # OpenRouter's, and LiteLLM's
UNBOUND_REASONING_FORMATS = ("google", "openai", "xai")  # others' signatures are bound to all that came before
RANDOM_SIGNATURE = re.compile("[0-9a-f]{32}")  # vLLM's for thinking on Messages, which binds nothing
HIDES_ERRORS = "fp_ollama"  # the fingerprint of a server that ends a stream with no word when it can't parse a call
# Ollama drops messages that don't fit, and says nothing. It is known by a sign in its reply or by its port.
SILENT_DROP_SIGN, SILENT_DROP_PORT, LOADED_MODELS_PATH = b'"fp_ollama"', ":11434", "/api/ps"
# llama.cpp is known by a field of its replies or by its fingerprint. It says what its chat template leaves out.
LLAMA_CPP_SIGN, PROPERTIES_PATH = re.compile(rb'"timings": ?\{|"system_fingerprint": ?"b\d+-'), "/props"


def drops_past_calls(properties: Any) -> bool:
    return object_of(object_of(properties).get("chat_template_caps")).get("supports_tool_calls") is False
