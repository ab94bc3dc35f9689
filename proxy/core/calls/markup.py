"""A template's markup that a server's parser left in a structured call.

A value may well be about such markup, so it is at fault only where the markup is unquoted, is left open or closes
what was never opened, and names this very tool or one of its arguments.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from proxy.core.calls import names
from proxy.core.schemas.schema import Schema
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import StopReason, ToolSet

_QUOTE_TOKENS = ('<|"|>', "<escape>")
_PREFIX = r"(?:[｜|]{1,2} ?DSML ?[｜|]{1,2} ?|\w{1,16}:)?"
_WORD = r"([\w.-]{1,128})"
_ARGUMENT = re.compile(
    rf"<{_PREFIX}param(?:eter)?(?:=| name=)[\"']?{_WORD}[\"']?(?: \w{{1,16}}=\"\w{{1,16}}\")?>"
    rf"|<arg_key>{_WORD}</arg_key>"
    rf"|(?:<\|\"\|>|<escape>), ?{_WORD}:"
)
_ARGUMENT_END = re.compile(rf"</{_PREFIX}(?:param|parameter|arg_value)>")
_CLOSER_AT_END = re.compile(r"</([^<>\n]{0,128}?)>?\s*+\Z")
_CALL = re.compile(
    rf"<function={_WORD}>|<{_PREFIX}invoke name=\"{_WORD}\">|<\|tool_call>call:{_WORD}\{{"
    rf"|<tool_call>\s{{0,16}}(?:\{{\s{{0,16}}\"name\": ?\"{_WORD}\"|{_WORD}\s{{0,16}}(?=<arg_key>))"
)
_CALL_END = re.compile(rf"</{_PREFIX}(?:function|invoke|tool_call)>|<tool_call\|>")
# What a parser may have consumed before it took the rest for the arguments.
_AROUND_ARGUMENTS = (
    ("", ""),
    ("<function={}>", "</function>"),
    ("<function={}>", ""),
    ('<invoke name="{}">', "</invoke>"),
    ("<tool_call>{}", "</tool_call>"),
)


def may_hold_markup(text: str) -> bool:
    return "<" in text or "\\u003" in text  # Go's encoder, and so Ollama, escapes the bracket


def markup_fault(arguments: dict[str, Any], tool: str, declared: Collection[str]) -> str | None:
    """What to tell the model, if a value holds markup that it can't have meant."""
    absent = {key for key in declared if key not in arguments}
    for key, inner in arguments.items():
        for text in _texts(inner):
            if any(_is_wrapped(text.strip(), token) for token in _QUOTE_TOKENS):
                return f"the value of {key[:64]!r} is wrapped in quote tokens"
            if _restarts(text, tool):
                return f"the call starts again inside the value of {key[:64]!r}"
            if other := _swallowed(text, key, absent):
                return f"the value of {key[:64]!r} runs on into the argument {other!r}"
    return None


def arguments_in_markup(text: str, tool: str, schema: Schema) -> str | None:
    """The arguments as JSON, if the text is all one call to this tool in a model's own syntax."""
    if text.lstrip().startswith("{"):
        return None
    toolset = ToolSet({tool: schema})
    for before, after in _AROUND_ARGUMENTS:
        whole = before.format(tool) + text.strip() + after
        found = read_text(whole, StopReason.COMPLETE, toolset, lift=True)
        whole_call = found and not found.fault and found.text.strip() == whole and len(found.calls) == 1
        if found and whole_call and names.resolve(found.calls[0].name, toolset.tools):
            return found.calls[0].arguments
    return None


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        one = pending.pop()
        if isinstance(one, dict | list):
            pending += one.values() if isinstance(one, dict) else one
        elif isinstance(one, str) and "<" in one:
            yield one


def _is_wrapped(text: str, token: str) -> bool:
    return text.startswith(token) and text.endswith(token) and text.count(token) == 2


def _restarts(text: str, tool: str) -> bool:
    head = _CALL.search(text)
    if not head or head[head.lastindex or 0] != tool or _is_quoted(text, head.start()):
        return False
    goes_on = not head[0].endswith(">") or text[head.end() :].lstrip().startswith("<")
    return goes_on and not _CALL_END.search(text, head.end())


def _swallowed(text: str, key: str, absent: Collection[str]) -> str | None:
    """The absent argument that the text runs on into."""
    if (own_end := text.find(f"</{key}>")) >= 0 and f"<{key}" not in text and not _is_quoted(text, own_end):
        tag = re.match(rf"\s*+<{_WORD}>", text[own_end + len(key) + 3 :])
        if tag and tag[1] in absent:
            return tag[1]
    opener = _ARGUMENT.search(text)
    if not opener or (other := opener[opener.lastindex or 0]) not in absent or _is_quoted(text, opener.start()):
        return None
    before = text[: opener.start()]
    if _CALL.search(before) or any(token in before for token in _QUOTE_TOKENS):  # an example of a whole call
        return None
    closer = _CLOSER_AT_END.search(before)
    if closer and not (closer[1] and f"<{closer[1]}" in before):
        return other
    last_opener = max(one.end() for one in _ARGUMENT.finditer(text))
    in_sentence = before.endswith(" ") and before.rpartition("\n")[2].strip()
    return None if in_sentence or _ARGUMENT_END.search(text, last_opener) else other


def _is_quoted(text: str, at: int) -> bool:
    """Whether this place is in a fence, in code quotes or in a string of some program."""
    line = text[text.rfind("\n", 0, at) + 1 : at]
    fenced = any(text.count(fence, 0, at) % 2 for fence in ("```", '"""', "'''"))
    single_quotes = len(re.findall(r"(?<![^\W\d])'|'(?![^\W\d])", line))
    return bool(fenced or line.count("`") % 2 or line.count('"') % 2 or single_quotes % 2)
