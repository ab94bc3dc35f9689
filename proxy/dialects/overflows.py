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
    number = r"(?P<\1>\\d[\\d,]{0,12}+(?!k))"
    return tuple(re.compile(re.sub(r"\{([a-z]+)\}", number, wording), re.IGNORECASE | re.DOTALL) for _, wording in rows)


_OVERFLOWS = _rows(
    ("OpenAI, vLLM, DeepSeek, OpenRouter", r"maximum context length (?:is|of) {limit}"),
    ("OpenAI", r"input tokens exceed the configured limit of {limit}"),
    ("OpenAI, Groq, Cerebras, LiteLLM", r"context[_ ]?(?:length|window)[_ ]?exceeded"),
    ("OpenAI, Cloudflare", r"exceed(?:s|ed)? (?:the |this |its )?(?:model(?:'s)? )?context (?:window|length|limit)"),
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
    ("vLLM", r"prompt \({prompt} tokens\) is too long and exceeds limit of {limit}"),
    ("vLLM", r"max_tokens must be at least 1, got -\d"),  # it has taken the prompt off the window
    ("llama.cpp", r"input \({prompt} tokens\) is larger than the max context size \({limit}"),
    ("LM Studio", r"n_keep \({prompt}\) >= n_ctx \({limit}"),
    ("Vertex", r"input token count is {prompt} but model only supports up to {limit}"),
    ("Mistral", r"prompt {prompt} > {limit} maximum context length"),
    ("Cohere", r"tokens in the prompt cannot exceed {limit} - received {prompt}"),
    ("Cohere", r"too many tokens: size limit exceeded(?:.{0,120}limit for this model is {limit})?"),
    ("GitHub Models", r"request body too large for .{0,80}max size: {limit} tokens"),
    ("watsonx", r"input tokens {prompt} cannot exceed the total tokens limit {limit}"),
    ("TabbyAPI", r"prompt length {prompt} is greater than max_seq_len {limit}"),
    ("SiliconFlow", r"input tokens \({prompt}\) has exceeded max_prompt_tokens \({limit}"),
    ("SiliconFlow", r"prompt_tokens \({prompt}\) must be less than max_seq_len \({limit}"),
    ("Volcengine", r"exceeds? max message tokens"),
    ("several", r"exceeds (?:the )?(?:model'?s )?maximum (?:context|allowed input) length"),
    ("several", r"maximum context length is \d{1,4}k\b"),
)
# These give numbers, but alone they don't say that there was an overflow.
_COUNTS = _rows(
    ("llama.cpp", r"'n_ctx': {limit}"),
    ("llama.cpp", r"'n_prompt_tokens': {prompt}"),
    ("llama.cpp", r"request \({prompt} tokens\).{0,60}\({limit} tokens\)"),
    ("LM Studio", r"context length of only {limit}"),
    ("LM Studio", r"n_keep: {prompt} ?>= n_ctx: {limit}"),
    ("OpenAI", r"messages resulted in {prompt}"),
    ("vLLM", r"(?:has|contains(?: at least)?|passed) {prompt} input tokens"),
    ("vLLM", r"\({reply} > \d+ - \d+\)"),
    ("several", r"\b{reply} (?:tokens )?(?:(?:in|for) (?:the|your) (?:completion|output)|output tokens)"),
    ("several", r"requested:? (?:about |a total of )?{total}(?![\d,]| output)"),
    ("Cerebras", r"current length is {prompt} while limit is {limit}"),
    ("llama-cpp-python", r"requested tokens \({prompt}\) exceed context window of {limit}"),
    ("Cloudflare", r"context window limit \({limit}"),
    ("several", r"maximum (?:context|allowed input) length (?:of |\(){limit}"),
)
# No cut can help with a limit on tokens per minute.
_RATE_LIMIT = re.compile(r"rate.?limit|\b[IO]?TP[MD]\b|per (?:min|day)|quota|please wait", re.IGNORECASE)
# Nor can one help if the reply's limit alone is blamed.
_REPLY_LIMIT = re.compile(r"(?<!\+ )(?<!and )(?<!plus )\bmax_\w{0,11}tokens[ =(`'\"\d,)]{1,20}exceeds", re.IGNORECASE)
# From here on, an error quotes the request or the model, whose words are not the provider's.
_QUOTATION = re.compile(r"""["'](?:input|failed_generation)\\?["']:|input_value=""")


def overflow_in(error: Json, status: int) -> Overflow | None:
    text = " ".join(_QUOTATION.split(str(part)[:_MAX_TEXT], 1)[0] for part in (error.get("message"), error))
    if status == 429 or _RATE_LIMIT.search(text) or _REPLY_LIMIT.search(text):
        return None
    if not (signs := list(filter(None, (row.search(text) for row in _OVERFLOWS)))):
        return None
    tokens: dict[str, int] = {}
    for found in filter(None, (*signs, *(row.search(text) for row in _COUNTS))):
        tokens = {name: int(count.replace(",", "")) for name, count in found.groupdict().items() if count} | tokens
    limit, reply = tokens.get("limit", 0), tokens.get("reply", 0)
    prompt = tokens.get("prompt") or max(tokens.get("total", 0) - reply, 0)
    # vLLM stops counting at the first token that doesn't fit, so that count is not the prompt's.
    return Overflow(limit, 0 if prompt + reply == limit + 1 else prompt, bool(reply))
