"""How providers say that a prompt is too long. A new wording is a row here.

A row's groups name tokens: the `limit`, those of the `prompt`, and those of the `reply` that count against the limit.
A `total` is the sum of the last two. All rows that match add to what is known.
"""

import re

from proxy.core.values import Overflow
from proxy.dialects.base import Json

_MAX_TEXT = 6000


def _rows(*rows: tuple[str, str]) -> tuple[re.Pattern[str], ...]:
    """In a wording, {name} stands for a number."""
    number = r"(?P<\1>\\d[\\d,]{0,12})"
    return tuple(re.compile(re.sub(r"\{([a-z]+)\}", number, wording), re.IGNORECASE | re.DOTALL) for _, wording in rows)


_OVERFLOWS = _rows(
    ("OpenAI, vLLM, DeepSeek, OpenRouter", r"maximum context length (?:is|of) {limit}"),
    ("OpenAI", r"input tokens exceed the configured limit of {limit}"),
    (
        "OpenAI, Groq, Cerebras",
        r"context[_ ]length[_ ]exceeded|exceeds? (?:the|model's|its) context (?:window|length|limit)",
    ),
    ("Groq, Cerebras", r"reduce the length of the messages"),
    ("Anthropic", r"prompt is too long: {prompt} tokens > {limit}"),
    ("Anthropic", r"exceed context limit: {prompt} \+ {reply} > {limit}"),
    ("Bedrock, Ollama", r"(?:prompt|input) (?:is )?too long|too many (?:input|prompt) tokens|input length exceeds"),
    ("llama.cpp", r"exceed_context_size_error|exceeds the available context size"),
    ("llama.cpp", r"prompt has {prompt} tokens?, but the configured context size is {limit}"),
    ("LM Studio", r"greater than the context length|context length of only {limit}|context the overflows"),
    ("TGI, Together", r"must (?:be <=|not exceed) {limit}\. Given: {prompt} `inputs` tokens and {reply}"),
    ("TGI", r"`inputs` must have less than {limit} tokens\. Given: {prompt}"),
    ("vLLM", r"\(length {prompt}\) is longer than the maximum model length of {limit}"),
    ("vLLM", r"context length is only {limit}"),
    ("SGLang, Together", r"input \({prompt} tokens\) is longer than the model'?s context length \({limit}"),
    ("SGLang", r"input length \(?{prompt}.{0,10} exceeds .{0,24}(?:maximum|max)[a-z ]{0,24}\(?{limit}"),
    ("Gemini", r"input token count (?:\({prompt}\) )?exceeds the maximum number of tokens allowed \(?{limit}"),
    ("xAI", r"maximum prompt length is {limit}(?: but the request contains {prompt})?"),
    ("Mistral", r"prompt contains {prompt} tokens.{0,60}too large for model with {limit}"),
    ("Moonshot", r"exceeded model token limit(?:: {limit})?"),
    ("Copilot", r"prompt token count of {prompt} exceeds the limit of {limit}"),
    ("Qwen", r"range of input length should be \[1, ?{limit}\]"),
    ("Fireworks", r"prompt is too long: {prompt}, model maximum context length: {limit}"),
    ("MiniMax, Z.ai", r"context window exceeds limit|model_context_window_exceeded|prompt exceeds max length"),
    ("several", r"exceeds (?:the )?(?:model'?s )?maximum (?:context|allowed input) length"),
)
# These give numbers, but alone they don't say that there was an overflow.
_COUNTS = _rows(
    ("llama.cpp", r"'n_ctx': {limit}"),
    ("llama.cpp", r"'n_prompt_tokens': {prompt}"),
    ("llama.cpp", r"request \({prompt} tokens\).{0,60}\({limit} tokens\)"),
    ("LM Studio", r"n_keep: {prompt} ?>= n_ctx: {limit}"),
    ("OpenAI", r"messages resulted in {prompt}"),
    ("vLLM", r"(?:has|contains(?: at least)?|passed) {prompt} input tokens"),
    ("vLLM", r"\({reply} > \d+ - \d+\)"),
    ("several", r"\b{reply} (?:tokens )?(?:(?:in|for) (?:the|your) (?:completion|output)|output tokens)"),
    ("several", r"requested:? (?:about |a total of )?{total}(?![\d,]| output)"),
    ("Cerebras", r"current length is {prompt} while limit is {limit}"),
    ("several", r"maximum (?:context|allowed input) length (?:of |\(){limit}"),
)
# No cut can help with a limit on tokens per minute.
_RATE_LIMIT = re.compile(r"rate.?limit|\b[IO]?TP[MD]\b|per (?:min|day)|quota|please wait", re.IGNORECASE)


def overflow_in(error: Json, status: int) -> Overflow | None:
    text = f"{error.get('message')} {error}"[:_MAX_TEXT]
    if (
        status == 429
        or _RATE_LIMIT.search(text)
        or not (signs := list(filter(None, (row.search(text) for row in _OVERFLOWS))))
    ):
        return None
    tokens: dict[str, int] = {}
    for found in filter(None, (*signs, *(row.search(text) for row in _COUNTS))):
        tokens = {name: int(count.replace(",", "")) for name, count in found.groupdict().items() if count} | tokens
    reply = tokens.get("reply", 0)
    return Overflow(tokens.get("limit", 0), tokens.get("prompt") or max(tokens.get("total", 0) - reply, 0), bool(reply))
