"""How providers say what they refuse in a request. A new wording is a row here.

A row is matched against the error's message, code and parameter, in lower case and without quotation marks.
Every gap in a row has a bound or starts at the start of the text, so matching takes linear time.
"""

import re

UNRELATED, TOO_MANY_TOOLS = "unrelated", "too_many_tools"
_MAX_TEXT = 6000
# Other statuses are about the key, the rate or the server's health, whatever their text says.
_STATUSES = frozenset({400, 404, 405, 422, 500, 501})
_QUOTES = re.compile(r"\\[\"']|[\"'`]")
_SPACE = re.compile(r"(?:\s|\\n)+")
_PHRASES = {
    "<tool>": r"\b(?:tools|functions)(?:\[\d{1,4}\]|\.\d{1,4}|, \d{1,4})(?:[., ]{1,2}(?:function|custom))?[., ]{1,2}",
    # Where a clause starts, no word such as "parallel" or "built-in" can narrow what follows.
    "<clause>": r"(?:^|[^\w\s.-]|(?:\W|\d{3}|\b(?:the|that|use of|but|or|native)) )",
    # These are tools in general, not tools of one type or beside another feature.
    "<tools>": (
        r"(?:tools|functions|(?:tool|function)[ _-](?:use|usage|calling|calls?))(?![\w\[]|\.\w)"
        r"(?! (?:with|in|when|while|and|together with) (?:the |a )?"
        r"(?:stream|think|reason|json|response|structured|search)| of type| other than| (?:type|id)s?\b)"
    ),
    "<unsupported>": (
        r"(?:(?:is|are) )?(?:currently )?(?:not (?:yet |currently )?(?:supported|enabled|available)|unsupported)"
        r"(?! (?:with|in|when|while|for|together with) (?:using )?(?:the |a )?"
        r"(?:stream|think|reason|json|response|structured|search))"
    ),
    "<lacks>": r"(?:does not|doesnt|do not|dont) (?:currently |yet )?support",
    "<choice>": r"tool[_ ]?choice",
}


def _compiled(wording: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"<[a-z]+>", lambda phrase: _PHRASES[phrase[0]], wording))


_ROWS = (
    ("schema", "OpenAI, Azure, DeepSeek, Groq", r"invalid (?:json )?schema for (?:function|tool)"),
    ("schema", "OpenAI", r"invalid_function_parameters"),
    ("schema", "OpenAI, Anthropic, Groq, Mistral", r"<tool>(?:parameters|input_schema)"),
    ("schema", "Anthropic, Bedrock", r"input_?schema"),
    ("schema", "Gemini", r"function_?declarations\[\d{1,4}\]\.parameters"),
    ("schema", "Vertex", r"function ?declaration.{0,200}(?:schema|enum)|function parameters.{0,80}schema"),
    ("schema", "Gemini", r"schema produces a constraint that has too (?:many states|much branching)"),
    ("schema", "Gemini", r"reference to undefined schema|ref loops are only supported"),
    ("schema", "Moonshot", r"flavored json schema|tools\.function\.parameters"),
    ("schema", "xAI", r"invalid (?:function|tool) (?:parameters? )?schema|schema validation failed"),
    ("schema", "xAI", r"tool parameter root must be|invalid arguments passed to the model"),
    ("schema", "llama.cpp, LM Studio", r"schema conversion failed|unrecognized schema|error resolving ref"),
    ("schema", "llama.cpp, LM Studio", r"(?:failed to parse|error parsing|failed to compile).{0,12} grammar"),
    ("schema", "Ollama", r"cannot unmarshal .{0,60}\.parameters"),
    ("schema", "vLLM", r"json schema contains features not supported|grammar error"),
    ("schema", "SGLang", r"function has invalid parameters schema"),
    ("schema", "Cerebras", r"(?:unsupported|incompatible) json schema|invalid fields for schema"),
    ("schema", "Fireworks", r"json schema not supported|error resolving schema reference"),
    ("schema", "several", r"(?:tool|function)s? (?:parameters?|schema).{0,60}(?:invalid|valid json|unsupported)"),
    ("name", "OpenAI, Azure, Anthropic, DeepSeek", r"<tool>name\b(?!.{0,12}(?:field required|missing))"),
    ("name", "OpenAI", r"(?:tool_calls\[\d{1,4}\]\.function|input\[\d{1,5}\])\.name: string (?:too long|does not)"),
    ("name", "Anthropic", r"tool_use\.name: string should"),
    ("name", "Bedrock", r"tool(?:spec|use)\.name"),
    ("name", "Gemini", r"function_?declarations\[\d{1,4}\]\.name"),
    ("name", "Gemini, xAI", r"invalid (?:function|tool) name"),
    ("name", "Mistral", r"function name was .{0,300} but must be"),
    ("name", "Moonshot, Vertex, Qwen", r"(?:function|tool)[ ._]name (?:is invalid|is too long|must|exceeds|cannot)"),
    ("name", "Qwen, xAI", r"length of (?:the )?(?:tool|function)[ ._]name"),
    ("name", "several", r"(?:function|tool) name(?: \S{1,200})? (?:(?:is )?too long|contains invalid)"),
    ("forced_choice", "several", r"<choice>.{0,40}(?:is not (?:available|allowed)|cannot be used)"),
    ("forced_choice", "DeepSeek, xAI", r"<lacks> (?:this |the |forced |required |named |parameters: \[)?<choice>"),
    ("forced_choice", "Qwen, Moonshot, Azure", r"<choice>.{0,80}(?:not (?:yet )?support|unsupported|incompatible)"),
    ("forced_choice", "Anthropic", r"<choice> forces tool use|forced? tool (?:use|call)"),
    ("forced_choice", "Bedrock", r"<lacks> the toolconfig\.toolchoice"),
    ("forced_choice", "OpenRouter", r"no endpoints found that support the provided <choice>"),
    ("forced_choice", "LM Studio, llama.cpp", r"(?:invalid|unsupported) (?:(?:value|parameter)(?: for|:) )?<choice>"),
    ("forced_choice", "vLLM, Z.ai", r"<choice>.{0,40}(?:must (?:either )?be|should be|only supports?|is one of)"),
    ("forced_choice", "vLLM", r"<choice>=.{0,200}requires --tool-call-parser"),
    ("forced_choice", "several", r"only .{0,30}auto.{0,30}(?:<choice>|supported for <choice>)"),
    ("forced_choice", "Gemini", r"forced function calling|function calling mode any"),
    (
        "surrogate",
        "OpenAI, several",
        r"parse the json body|(?:invalid|not valid|malformed) json|(?:de|en)code.{0,40}utf-?8",
    ),
    ("surrogate", "Anthropic, OpenAI, vLLM, llama.cpp", r"surrogate"),
    ("surrogate", "DeepSeek, xAI", r"unexpected end of hex escape|invalid unicode code point"),
    ("tools", "Ollama, xAI, Bedrock, DeepSeek", r"<lacks> (?:the )?(?:native )?<tools>"),
    ("tools", "OpenAI, Azure, Groq, Mistral, Gemini", r"<clause><tools> (?:param(?:eter)? )?<unsupported>"),
    ("tools", "OpenAI, Azure", r"(?:unsupported param(?:eter)?s?|unrecognized request arguments? supplied): <tools>"),
    ("tools", "Azure, NVIDIA", r"unrecognized request arguments supplied: [a-z_, ]{0,80}\btools\b"),
    ("tools", "vLLM", r"enable-auto-tool-choice|requires --tool-call-parser"),
    ("tools", "llama.cpp", r"(?:tools|tool_choice) param requires --jinja"),
    ("tools", "OpenRouter", r"no endpoints found that support <tools>"),
    ("tools", "Together", r"not supported for (?:json mode/)?function calling"),
    ("tools", "Novita", r"features? <tools> not support"),
    ("tools", "LiteLLM", r"<lacks> parameters: [\[{][a-z_, ]{0,80}\btools\b"),
    ("tools", "NVIDIA, Databricks", r"<clause><tools> has not been enabled|body, tools[)\]], msg: extra inputs"),
    ("tools", "OpenAI, Fireworks", r"(?:unknown parameter|extra inputs are not permitted, field): <tools>"),
    ("tools", "Bedrock, Databricks", r"(?<![\w.])tools: extra inputs are not permitted"),
    ("too_many_tools", "OpenAI, Azure", r"\b(?:tools|functions): array too long|is too long - (?:tools|functions)\b"),
    ("too_many_tools", "Groq", r"\btools ?: maximum number of items"),
    ("too_many_tools", "xAI", r"maximum tools limit|too many (?:tools|functions)\b"),
    (
        "too_many_tools",
        "Gemini, Copilot",
        r"(?:at most|more than|maximum of|max of) \d{2,4} (?:tools|functions|function declarations)",
    ),
    ("too_many_tools", "several", r"number of (?:tools|functions).{0,40}exceed|exceed.{0,30}number of tools"),
    ("roles", "Gemma's template", r"system (?:role|messages?|prompts?|instructions?) <unsupported>"),
    ("roles", "OpenAI, Bedrock", r"<lacks> (?:the |a )?(?:role:? )?system\b"),
    ("roles", "Gemini", r"developer instruction is not enabled"),
    ("roles", "Mistral's template", r"only user and assistant roles are supported"),
    ("roles", "Gemma's and Mistral's templates, Anthropic, Bedrock", r"(?:must|should) alternate"),
    ("roles", "DeepSeek", r"<lacks> successive user or assistant messages"),
    ("roles", "Gemini, Perplexity", r"requests alternate between|roles should be alternating"),
    ("id_length", "Mistral", r"\bid\b.{0,200}(?:\b9\b|nine)"),
    ("user_after_result", "Mistral", r"role user after role tool"),
    ("tools_missing", "Bedrock", r"toolconfig"),  # it wants tools whenever the history has calls
    ("lone_reasoning", "OpenAI", r"required following item"),
    ("image_in_result", "OpenAI", r"image.{0,200}\btool\b|\btool\b.{0,200}image"),
    ("empty_result", "several", r"(?:content|output|result|response|text).{0,80}(?:\bempty|blank|at least 1 char)"),
    ("empty_result", "several", r"\bempty.{0,40}(?:content|output|result|text)"),
    ("null_content", "several", r"\bcontent\b.{0,120}(?:\bnull\b|\bnil\b|nonetype|\bnone\b|required|valid string)"),
    ("null_content", "several", r"(?:\bnull|missing field)\W{1,3}content"),
    ("reasoning_missing", "DeepSeek, Kimi", r"reasoning_content.{0,120}(?:missing|passed back|required)"),
    ("reasoning_missing", "DeepSeek, Kimi", r"missing.{0,20}reasoning_content"),
    (
        "signature",
        "Anthropic",
        r"bound to a different conversation|invalid signature|thinking.{0,80}cannot be modified",
    ),
    ("thought_signature", "Gemini", r"thought.?signature"),
)
# An error with one of these is about something that no blind rewrite changes.
_UNRELATED = re.compile(
    r"context.{0,3}(?:length|window|size|limit)|too (?:long|large)\W*\||too many (?:input )?tokens"
    r"|token (?:limit|count)"
    r"|maximum.{0,40}tokens|reduce the length|(?:unsupported|unknown|unrecognized) (?:request )?(?:parameter|argument)"
    r"|\b(?:temperature|top_[pk]|max_\w*tokens|\w+_penalty|logprobs|seed|reasoning[._]effort|stream_options)\b"
    r"|api.?key|credit balance|model.{0,80}(?:not.found|does not exist|does not support)|invalid model"
    r"|content_(?:filter|policy)|_parameter \||\| (?!messages|input)\w[^|]*\Z"
)
# Where one of these matches, the error is not of that kind, though a row above matches too.
_LOOK_ALIKES = (
    # A tool may have a property named `response_format`, and Cerebras blames that parameter for a tool's schema too.
    (
        "schema",
        "a reply's format",
        r"^(?!.*(?:tool|function|wrong_api_format)).*(?:response_?(?:format|schema)|text\.format|output_(?:config|format))",
    ),
    ("name", "a name given twice", r"be unique|duplicate (?:tool|function)"),
    ("forced_choice", "a choice with no tools", r"only allowed when|tools must be set|tools (?:are|were) specified"),
    ("forced_choice", "no support for any choice", r"auto tool choice requires|<lacks> tool use"),
    ("tools", "a mix of tools", r"multiple tools|built-?in tools|reasoning_effort|response mime type"),
)
# The request was taken, and the model's own call was bad. The error may quote anything that the model wrote.
_BAD_CALL = re.compile(r"tool_use_failed|failed_generation|tool call validation failed|(?:parse|parsing) tool call")
_REFUSALS = tuple((kind, _compiled(wording)) for kind, _, wording in _ROWS)
_EXCEPTIONS = tuple((kind, _compiled(wording)) for kind, _, wording in _LOOK_ALIKES)


def causes_in(status: int, message: str, code: str, param: str) -> frozenset[str]:
    """What the error says that the provider refuses: none, one or several of the causes in the table."""
    if status not in _STATUSES:
        return frozenset()
    text = " | ".join(part[:_MAX_TEXT] for part in (message, code, param))
    text = _SPACE.sub(" ", _QUOTES.sub("", text)).lower()
    if _BAD_CALL.search(text):
        return frozenset()
    found = {cause for cause, row in _REFUSALS if row.search(text)}
    found -= {cause for cause, row in _EXCEPTIONS if cause in found and row.search(text)}
    return frozenset(found | {UNRELATED} if "signature" in found or _UNRELATED.search(text) else found)
