"""What particular providers do. A new quirk is a row here."""

import re
from typing import Literal

from proxy.core.value import Value
from proxy.core.values import Remedy, StopReason

# `unrelated`: no change to the history can help.
Meaning = Remedy | Literal["malformed_call", "unrelated"]


class ErrorQuirk(Value, frozen=True):
    provider: str
    field: str
    sign: re.Pattern[str]
    meaning: Meaning
    api: str = ""  # the path of the only one in which it has that meaning


def _row(provider: str, sign: str, meaning: Meaning, field: str = "message", api: str = "") -> ErrorQuirk:
    return ErrorQuirk(provider, field, re.compile(sign, re.IGNORECASE | re.DOTALL), meaning, api)


_PARAMETER = r"\b(?:temperature|top_[pk]|max_\w*tokens|\w+_penalty|logprobs|seed|reasoning[._]effort|stream_options)\b"
_VOID_THINKING = r"bound to a different conversation|Invalid \W?signature|thinking.{0,80}cannot be modified"
ERRORS = (
    _row("Groq", r"\Atool_use_failed\Z", "malformed_call", "code"),
    _row("llama.cpp", r"\A(?:Failed to parse (?:tool call arguments|input at pos)|Invalid diff:)", "malformed_call"),
    _row("llama.cpp", r"does not match the expected \S+ format", "malformed_call"),
    _row(
        "Ollama",
        r"\A(?:[\w .]{0,60}: )?XML syntax error on line|\Afailed to parse (?:\w+ )?tool call",
        "malformed_call",
    ),
    _row("Ollama", r"\Aerror parsing tool call", "malformed_call"),
    _row("vLLM", r"tokens remaining (?:in message header|after extracting content-type)", "malformed_call"),
    # It decodes the model's arguments only for Messages. In the other APIs these words are about the history.
    _row(
        "vLLM",
        r"(?:Expecting|Unterminated string|Extra data|Invalid (?:control|\\)|Illegal trailing).{0,60}: line \d+ column "
        r"\d+ \(char \d+\)|validation error for AnthropicContentBlock\s+input\b",
        "malformed_call",
        api="messages",
    ),
    _row("Mistral", r"\bid\b.{0,200}(?:\b9\b|nine)", Remedy.NINE_CHARACTER_IDS),
    _row("Mistral", r"role \W*user\W* after role \W*tool", Remedy.USER_AFTER_RESULT),
    _row("Bedrock", r"toolConfig", Remedy.TOOLS_KEPT),  # it wants tools whenever the history has calls
    _row("OpenAI", r"required following item", Remedy.LONE_REASONING),
    _row("OpenAI", r"image.{0,200}\btool\b|\btool\b.{0,200}image", Remedy.IMAGE_IN_RESULT),
    _row(
        "several",
        r"(?:content|output|result|response|text).{0,80}(?:\bempty|blank|at least 1 char)"
        r"|\bempty.{0,40}(?:content|output|result|text)",
        Remedy.EMPTY_RESULT,
    ),
    _row(
        "several",
        r"\bcontent\b.{0,120}(?:\bnull\b|\bnil\b|NoneType|\bNone\b|required|valid string)"
        r"|(?:\bnull|missing field)\W{1,3}content",
        Remedy.NULL_CONTENT,
    ),
    _row(
        "DeepSeek, Kimi",
        r"reasoning_content.{0,120}(?:missing|passed back|required)|missing.{0,20}reasoning_content",
        Remedy.REASONING_CONTENT,
    ),
    _row("Anthropic", _VOID_THINKING, Remedy.WITHOUT_THINKING),
    _row("Anthropic", _VOID_THINKING, "unrelated"),
    _row("Gemini", r"thought.?signature", Remedy.THOUGHT_SIGNATURE),
    _row(
        "OpenAI", r"context_length|model_not_found|content_(?:filter|policy)|api_key|_parameter\Z", "unrelated", "code"
    ),
    _row("OpenAI", r"\A(?!messages|input)\w", "unrelated", "param"),
    _row(
        "several",
        r"context.{0,3}(?:length|window|size|limit)|too (?:long|large)\W*\Z|too many (?:input )?tokens"
        r"|token (?:limit|count)|maximum.{0,40}tokens|reduce the length",
        "unrelated",
    ),
    _row(
        "several",
        rf"{_PARAMETER}|(?:unsupported|unknown|unrecognized) (?:request )?(?:parameter|argument)",
        "unrelated",
    ),
    _row(
        "several",
        r"api.?key|credit balance|model.{0,80}(?:not found|does not exist|does not support)|invalid model",
        "unrelated",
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
