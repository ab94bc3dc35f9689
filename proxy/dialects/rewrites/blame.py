"""What a provider's error blames in a request.

An error blames whatever it names: a key, a role, a kind of block or an item. A rewrite is made only if the request has
that thing, so a rule can be broad. A provider's own sentence has a row only where no rule could read it, or where the
rewrite is too large to make on a hint. Every gap in a pattern has a bound, so matching takes linear time.
"""

import re

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.dialects.base import Json, object_of, objects_in, text_of

TOO_MANY_TOOLS, UNWANTED = "too_many_tools", "unwanted"
_MAX_TEXT = 6000
# Other statuses are about the key, the rate or the server's health, whatever their text says.
_STATUSES = frozenset({400, 404, 405, 413, 422, 500, 501})

# From here on an error quotes the request or the model, or lists what the provider would have taken.
_QUOTATION = re.compile(
    r"""(?:["'](?:input|failed_generation)\\?["']:|input_value=|, value: )(?s:.*?)(?=["'](?:loc|msg)["']|\Z)"""
    r"|\b(?:expected one of|supported (?:values|parameters) are)\b[^\n]*",
    re.IGNORECASE,
)
_QUOTES = re.compile(r"\\[\"']|[\"'`]")
_SPACE = re.compile(r"(?:\s|\\n)+")
# A key stands in quotes, at the end of a path, before a colon or after a word that announces it, or has an underscore.
_KEY = re.compile(
    r"(?:(?<=[\"'`.\[])|(?<=field )|(?<=field: )|(?<=property )|(?<=parameter: ))[A-Za-z_]\w{0,40}\b(?![.\[]\w|\[| \w)"
    r"|\b[a-z]{1,20}_\w{1,30}\b(?![.\[]\w)|(?<=field )\w{1,40}|(?<=property )\w{1,40}"
)
_QUOTED_NAME = re.compile(r"""(["'`])[\w.-]{1,100}\1""")
_OFF_LIMITS = re.compile(
    r"content.?(?:policy|filter|management|moderation|exists risk)|usage polic|\bmoderation|\bflagged|\bsafety\b"
    r"|guardrail"
    r"|inappropriate|prohibited|(?:unsafe|sensitive|harmful) (?:content|information|words)|data.?inspection"
    r"|invalid_prompt"
    r"|\bis sensitive|_sensitive|policy violation|usage guidelines|safety_check|high risk|敏感|不安全|违规|余额"
    r"|access denied|good standing|(?:account|organization) (?:\w+ ){0,2}(?:disabled|suspended)|out of (?:\w+ )?usage"
    r"|\b(?:monthly|weekly|daily|hourly)\b"
    r"|api.?key|unauthori[sz]ed|authenticat|credential|(?:access|auth|bearer|security) token|permission.denied"
    r"|credit balance|\bcredits\b|insufficient.(?:balance|funds)|\bbilling\b|payment.required|\bquota|_quota|\bafford"
    r"|(?:spend\w*|usage|budget) (?:limit|has been|exceeded)|rate.?limit|\b[io]?tp[md]\b|per (?:min|day)|please wait"
)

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


_RULES = (
    (
        "schema",
        r"schema|grammar|invalid_function_parameters|\bref\b|(?:<tool>|declarations\[\d{1,4}\]\.|function\.)parameters",
    ),
    ("schema", r"(?:tool|function) parameters?\b|invalid arguments passed to the model"),  # the second is xAI's
    ("no_properties", r"properties.{0,40}empty|empty.{0,20}properties"),
    ("name", r"(?:function|tool)(?:_use|spec|use)?[ ._]name\b|(?:<tool>|(?:declarations|input)\[\d{1,5}\]\.)name\b"),
    ("forced_choice", r"<choice>|forced? (?:tool|function)|function calling mode"),
    ("twice", r"\bunique\b|duplicate|more than once|already (?:defined|declared)"),
    ("surrogate", r"surrogate|json body|(?:invalid|not valid|malformed) json|utf-?8|hex escape|unicode"),
    (TOO_MANY_TOOLS, r"\b(?:tools|functions)\W{1,4}(?:array too long|maximum number|list should have at most)"),
    (TOO_MANY_TOOLS, r"too long - (?:tools|functions)\b|(?:too many|maximum|number of) (?:tools|functions)\b"),
    (
        TOO_MANY_TOOLS,
        r"(?:at most|more than|max\w* of|up to|limit of) \d{2,4} (?:tools|functions|function declarations)",
    ),
    (
        "roles",
        r"\bdeveloper\b|\broles?\b(?! tool must)|system (?:message|prompt|instruction)|alternat|(?:successive"
        r"|consecutive) ",
    ),
    (
        "system_role",
        r"system (?:role|messages?|prompts?|instructions?) <unsupported>|<lacks> (?:the |a )?(?:role:? )?system\b",
    ),
    ("system_role", r"developer instruction is not enabled|only user and assistant roles|alternat"),
    ("ids", r"(?:call|tool_use)s?(?:\[\d{1,4}\])?[ ._]id\b.{0,60}(?:too long|pattern|length|characters|invalid)"),
    ("id_length", r"\bid\b.{0,200}(?:\b9\b|nine)"),  # Mistral
    ("user_after_result", r"role user after role tool"),  # Mistral
    ("tools_missing", r"toolconfig"),  # Bedrock wants tools whenever the history has calls
    ("lone_reasoning", r"required following item"),
    (
        "reasoning_item",
        r"encrypted.content|\brs_\w|type reasoning|reasoning item|input\[\d{1,5}\]\.(?:id: string"
        r"|content: array) too long",
    ),
    ("image", r"image|vision|multi.?modal|media.?type|screenshot"),
    ("image_in_result", r"image.{0,200}\btool\b|\btool\b.{0,200}image|content must be a string"),
    ("empty", r"(?:content|output|result|response|text).{0,80}(?:\bempty|blank|whitespace|at least 1 char|too short)"),
    ("empty", r"\b(?:empty|blank).{0,40}(?:content|output|result|text)"),
    ("null_content", r"\bcontent\b.{0,120}(?:\bnull\b|\bnil\b|nonetype|\bnone\b|required|valid string)"),
    ("null_content", r"(?:\bnull|missing field)\W{1,3}content"),
    ("reasoning_missing", r"reasoning_content.{0,120}(?:missing|passed back|required)|missing.{0,20}reasoning_content"),
    (
        "signature",
        r"(?<!thought.)(?<!thought)signature|bound to a different|thinking.{0,80}(?:cannot be modified|must contain)",
    ),
    (
        "signature",
        r"(?:invalid|unknown|unsupported|unexpected).{0,40}(?:redacted_thinking|thinking block|(?:type|tag"
        r"|variant) thinking)",
    ),
    ("thinking_missing", r"(?:expected|start with|requires?|missing).{0,12}thinking(?: block| or redacted)"),
    ("thinking_missing", r"\.thinking.{0,60}passed back"),
    ("thought_signature", r"thought.?signature"),
    (
        UNWANTED,
        r"unsupported|not (?:\w+ )?(?:support|permit|allow|accept|valid|recogni[sz])|doesnt support|unknown"
        r"|unrecogni[sz]ed"
        r"|unexpected|extra|additional|invalid|deprecated|\binstead\b|\bremove\b",
    ),
)
# Tools by prompt changes the whole request, so the error must say that tools as such are not supported.
_SENTENCES = (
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
)
# Where one of these matches, the error is not of that kind, though a row above matches too.
_LOOK_ALIKES = (
    # A tool may have a property named `response_format`, and Cerebras blames that parameter for a tool's schema too.
    (
        "schema",
        r"^(?!.*(?:tool|function|wrong_api_format)).*(?:response_?(?:format|schema)|text\.format|output_(?:config|format))",
    ),
    ("name", r"\bunique\b|duplicate|name.{0,12}(?:field required|missing)"),
    ("forced_choice", r"only allowed when|tools must be set|tools (?:are|were) specified|auto tool choice requires"),
    ("forced_choice", r"<lacks> tool use"),
    ("roles", r"image"),
    ("tools", r"multiple tools|built-?in tools|reasoning_effort|response mime type"),
)
# The request was taken, and the model's own call was bad. The error may quote anything that the model wrote.
_BAD_CALL = re.compile(r"tool_use_failed|failed_generation|tool call validation failed|(?:parse|parsing) tool call")
_OVERLOAD = re.compile(r"overload|capacity|\bbusy|unavailable|high (?:demand|load)|you can retry|\b(?:502|503|529)\b")

_REFUSALS = tuple((row[0], _compiled(row[-1])) for row in (*_RULES, *_SENTENCES))
_EXCEPTIONS = tuple((cause, _compiled(wording)) for cause, wording in _LOOK_ALIKES)


class Blame(Value, frozen=True):
    text: str = ""  # in lower case and without quotation marks
    causes: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()  # the words that stand in it as the keys of a request would
    is_off_limits: bool = False  # it is about content, credentials, money or rate, which nothing may work around

    @property
    def is_overload(self) -> bool:
        return not self.is_off_limits and bool(_OVERLOAD.search(self.text))


def blame_in(error: Json, status: int) -> Blame:
    code, param = (str(error.get(name) or "")[:_MAX_TEXT] for name in ("code", "param"))
    said = own_words(error)
    text = _SPACE.sub(" ", _QUOTES.sub("", f"{said} | {code} {text_of(error.get('type'))[:100]} | {param}")).lower()
    # A tool or one of its arguments may have any name, such as `billing`.
    if _OFF_LIMITS.search(f"{_QUOTED_NAME.sub('', said)} {code} {text_of(error.get('type'))[:100]}".lower()):
        return Blame(text, is_off_limits=True)
    if status not in _STATUSES or _BAD_CALL.search(text):
        return Blame(text)
    found = {cause for cause, row in _REFUSALS if row.search(text)}
    found -= {cause for cause, row in _EXCEPTIONS if cause in found and row.search(text)}
    return Blame(text, frozenset(found), frozenset(_KEY.findall(f"{said} '{param}'")))


def own_words(error: Json) -> str:
    """The error's message with its details, and without what it only quotes."""
    details = objects_in(error.get("detail") or error.get("details") or error.get("errors"))[:50]
    details += objects_in(object_of(error.get("message")).get("detail"))[:50]  # as Mistral nests them
    listed = (
        ".".join(map(str, one["loc"])) + f": {one.get('msg')}" for one in details if isinstance(one.get("loc"), list)
    )
    said = " ".join((text_of(error.get("message")), *listed)).strip() or exact_json.dumps(error)
    return _QUOTATION.sub(" ", said[:_MAX_TEXT])
