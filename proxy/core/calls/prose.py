"""What the prose before a call in the text says of that call. A wrong guess costs only a question to the model."""

import re

from proxy.core.text_calls.recognise import THINK_END
from proxy.core.values import TextCalls

_MAX_READ = 20_000  # characters before the call
_CODE = re.compile(r"(```|~~~).*?(?:\1|\Z)|`[^`\n]*+`", re.DOTALL)
_THOUGHT = re.compile(
    r"<(think|thinking|reasoning|analysis)>.*?(?:</\1>|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)"
    r"|<\|channel\|>analysis.*?(?:<\|end\|>|\Z)",
    re.DOTALL,
)
_TAG = re.compile(r"<[^<>\s]{1,60}>")
_ADDRESS = re.compile(r"(?<!\S)[^\s/@]*+[/@]\S*")
# These speak of the call itself: it is an example, or waits for leave.
_DECLINES = (
    r"\A\W*no[,.!:]|[?？¿]|\b(?:would|example|e\.g\b|for instance|hypothetical\w*|illustrat\w+|won't|will not)\b"
    r"|\b(?:do not|don't|should not|shouldn't) (?:run|execute|send|make)\b"
    r"|\bcall (?:that |which )?i (?:made|used|ran)\b"
    r"|\b(?:if|once|when|until|unless|after|before|should) you\b|\byour (?:approval|confirmation|go-ahead|permission)"
    r"|\b(?:ejemplo|exemple|exemplo|esempio|beispiel|würde|например)|例如|示例|比如|例えば|예를 들"
)
_PAST = r"\b(?:already|earlier|previous\w*|(?:was|were|been|is) (?:sent|made|done|run)|went|i (?:sent|made|ran|used))\b"
_NEGATION = (
    r"n't\b|\b(?:no|not|never|cannot|neither|nor|without|nicht|kein\w*|nie|pas|jamais|não|non|nunca|не|нет)\b"
    r"|[不没别勿]|ない|ません|않|없"
)
_CONDITION = (
    r"\b(?:if|once|when|whenever|provided|assuming|suppos\w+|in case|as soon as|until|unless|pending"
    r"|wenn|falls|sobald|si|если)\b|如果|假如|もし|場合|만약"
)
_OFFER = (
    r"'d\b|\b(?:could|might|should you|you can|you may|sample|template|draft|preview|suggest\w*|propos\w+"
    r"|looks? like|like (?:this|so)|approv\w+|confirm\w*|let me know)\b"
)
_DECLINING, _REPORTING = re.compile(_DECLINES), re.compile(_PAST)
_HOLDING_BACK = re.compile("|".join((_DECLINES, _NEGATION, _CONDITION, _OFFER)))


def before(text: str, text_calls: TextCalls) -> str:
    """The prose of a reply that ends in these calls, in lower case. Code and reasoning are not prose."""
    if text_calls.text.rstrip().endswith(THINK_END):
        return ""
    said = text.rstrip().removesuffix(text_calls.text.rstrip()).rpartition(THINK_END)[2]
    for pattern in (_THOUGHT, _CODE, _TAG, _ADDRESS):
        said = pattern.sub(" ", said)
    return " ".join(said[-_MAX_READ:].replace("’", "'").lower().split())


def holds_back(said: str) -> bool:
    """Whether it has a negation, a condition, a question, or words such as "would" and "example"."""
    return bool(_HOLDING_BACK.search(said))


def declines(said: str) -> bool:
    """For the answer to the question whether a call should run, which often repeats that it "was not run"."""
    return bool(_DECLINING.search(said))


def reports(said: str) -> bool:
    """Whether it speaks of what has been done."""
    return bool(_REPORTING.search(said))
