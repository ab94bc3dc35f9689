"""Whether an error says that the prompt is too long, and which of its numbers are the window and the prompt.

It does if it is a 413, or speaks of the size of the prompt and of excess. A number is known by the words around it.
"""

import re

from proxy.core.values import Overflow
from proxy.dialects.base import Json
from proxy.dialects.rewrites.blame import TOO_MANY_TOOLS, Blame

_FEWEST, _MOST = 512, 100_000_000  # tokens in a window
_NOT_OVERFLOWS = (401, 402, 403, 404, 408, 429, 504)
_WINDOW = re.compile(r"context.?(?:length|window|size|limit|overflow)|n_ctx|max_(?:model|seq)_len|上下文")
_SIZE = re.compile(
    r"(?<![a-z_])tokens\b|(?:input|prompt)_tokens|token.(?:count|limit)|(?<![a-z-])length|too.(?:long|large|big)"
    r"|(?:request|payload|input|prompt|body) size|\bcontext\b(?!=| deadline| cancel| for)|长度"
)
_EXCESS = re.compile(
    r"exceed|too.(?:long|large|big|many)|(?:more|greater|larger|longer|less) than|limit|max|overflow|reduce"
    r"|\bfit\b|\bfull\b"
    r"|\bover\b|\bonly\b|\brange\b|[<>]|超"
)
# Ollama's template says the first after it has dropped the question. vLLM has taken the prompt off the window.
_SENTENCES = re.compile(r"no user query found|max_tokens must be at least 1, got -\d")
# These are about the size of something that no cut makes smaller.
_OTHER_FIELD = re.compile(
    r"\b(?:tools|functions)[\[.]\d|[._](?:id|name|description|identifier):|invalid (?:stop|metadata|user)\b"
    r"|(?:tool|function)[ _]name|call.id\b|minimum length|too short|array too long|schema|grammar|budget_tokens"
)
_REPLY_LIMIT = re.compile(r"\bmax(?:imum)?[_ ]?(?:new|output|completion)?[_ ]?tokens|(?:output|completion) tokens")
_PROMPT = re.compile(
    r"prompt|\binputs?(?![a-z]|s? (?:should|are not|validation))|\bmessages\b|in request|\| context_length"
)
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?![\w-])|(?<![\w.-])\d++(?![\w-]|\.\d)")
_LIMIT_FOLLOWS = re.compile(
    r"(?:max|limit|context|n_ctx|window|exceed|[<>]|less than|up to|only|\[1,)(?:[^\d.]|\.\S){0,40}\Z"
)
_NO_LIMIT_FOLLOWS = re.compile(
    r"(?:\bby|request\w*|given|got|received|has|contains|current|but|-)\W{0,3}(?:\w+ ){0,3}\Z"
)
_REPLY_FOLLOWS = re.compile(
    r"(?:\+ |(?<!\+ )(?<!and )(?<!plus )\bmax_(?:new_|output_|completion_)?tokens(?: is too large)?[ :=(]{1,3})\Z"
)
_REPLY_PRECEDES = re.compile(
    r" (?:tokens )?(?:(?:in|for) (?:the|your) (?:completion|output)|output tokens|max_new_tokens|> \d+ - )"
)
_OTHER_UNIT = re.compile(r" ?(?:bytes|char|pixels|[km]i?b\b)")


def overflow_in(blame: Blame, error: Json, status: int) -> Overflow | None:
    text = blame.text
    if blame.is_off_limits or status in _NOT_OVERFLOWS or TOO_MANY_TOOLS in blame.causes:
        return None
    if _SENTENCES.search(text):
        return Overflow()
    # A gateway's 502 or 503 may have any words in it, so those must name the window.
    is_about_size = _WINDOW.search(text) or (
        status not in (502, 503) and _SIZE.search(text) and not _OTHER_FIELD.search(text)
    )
    if status != 413 and not (is_about_size and _EXCESS.search(text)):
        return None
    if blames_only_the_reply(text):
        return None
    if type(window := error.get("n_ctx")) is int and type(prompt := error.get("n_prompt_tokens")) is int:  # llama.cpp
        return Overflow(window, prompt)
    return _counted(text) if status != 413 or "token" in text else Overflow()


def blames_only_the_reply(text: str) -> bool:
    names_a_sum = "requested" in text and "maximum context length" in text
    return bool(_REPLY_LIMIT.search(text)) and not (
        _PROMPT.search(text) or names_a_sum or "context_length_exceeded" in text
    )


def numbers_in(text: str) -> list[tuple[int, re.Match[str]]]:
    found = ((int(one[0].replace(",", "")), one) for one in _NUMBER.finditer(text) if len(one[0]) < 12)
    return [(count, one) for count, one in found if count < _MOST and not _OTHER_UNIT.match(text, one.end())]


def _counted(text: str) -> Overflow:
    limits, others, reply = [], [], 0
    for count, found in numbers_in(text):
        before = text[max(found.start() - 60, 0) : found.start()]
        if _REPLY_PRECEDES.match(text, found.end()) or _REPLY_FOLLOWS.search(before):
            reply = reply or count
        elif text.startswith(" + ", found.end()):
            others.append(count)
        elif count >= _FEWEST and _is_limit(count, before, text[found.end() :], text):
            limits.append(count)
        elif not re.search(r"(?:\bby|code:?|\|) \Z", before):
            others.append(count)
    limit = min(limits, default=0)
    prompt = max((count for count in (*limits, *others) if count != limit), default=0)
    if reply and (
        prompt - reply in others or re.search(rf"requested:? (?:about |a total of )?{prompt}\b", text.replace(",", ""))
    ):
        prompt -= reply  # it was the sum
    # vLLM stops counting at the first token that doesn't fit, so that count is not the prompt's.
    is_unknown = (
        prompt + reply <= limit + 1 or not limit or (not reply and _REPLY_LIMIT.search(text) and _is_a_sum(text))
    )
    return Overflow(limit, 0 if is_unknown else prompt, bool(reply))


def _is_limit(count: int, before: str, after: str, text: str) -> bool:
    if not (count % 256 == 0 or count % 1000 == 0 or re.search("token|length|n_ctx", text)):
        return False  # such as an error's code
    return after.startswith(" max") or bool(_LIMIT_FOLLOWS.search(before) and not _NO_LIMIT_FOLLOWS.search(before))


def _is_a_sum(text: str) -> bool:
    return bool(re.search(r"(?:\+|\band|plus) max", text))
