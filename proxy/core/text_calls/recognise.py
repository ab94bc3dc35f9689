"""Whether the text from some point on is a run of calls.

Both functions can be asked while the text is still growing (`stop` is None). They then answer Prose
only if no further text could change that, so a stream ends the same way however it was split.
"""

import re

from proxy.core import exact_json
from proxy.core.calls import names
from proxy.core.calls.syntax import CutOff, Unreadable
from proxy.core.frozen import Value
from proxy.core.text_calls.bodies import ARGUMENT_KEYS, CALL_KEYS, NAME_KEYS, read_body
from proxy.core.text_calls.families import (
    BRACKETS,
    FIRST_MARKERS,
    FORMS,
    JSON_CALLS,
    MARKERS,
    NAME_THEN_JSON,
    PYTHON_CALLS,
    RESULTS,
    WEAK_MARKERS,
    WRAPPERS,
)
from proxy.core.text_calls.forms import MAX_HEAD, Form
from proxy.core.values import StopReason, TextCalls, ToolCall, ToolSet

MAX_CALLS = 1024
CUT_OFF = str(CutOff())
THINK_END = "</think>"
RESTARTED = "the call starts again before it is closed"
WROTE_RESULT = "the text goes on to make up the call's result; stop after the call, and the tool will answer"

_WRAPPER = "|".join(map(re.escape, WRAPPERS))
_BETWEEN = re.compile(rf"(?:\s+|[;,}}]|{_WRAPPER})*")
_CLOSES = re.compile(rf"(?:{_WRAPPER}|</invoke>|</[｜|]+DSML[｜|]+\w+>|[}}\])])\Z")
_WRAPPERS = re.compile(_WRAPPER)
_FAMILY_OF = MARKERS | FIRST_MARKERS
_MARKER = re.compile("|".join(map(re.escape, sorted(_FAMILY_OF, key=len, reverse=True))))
_RESULT = re.compile(rf"(?:{'|'.join(RESULTS)})\s*+")
_FENCE = re.compile(r"```(?:json|tool_code|tool_call)?[ \t]*\r?\n\s*|```(?:json)?[ \t]*(?=[{\[])", re.IGNORECASE)
_FIRST_KEY = re.compile(r"(?:\[\s*)?\{\s*[\"']?(\w*)")
_FIRST_CALLEE = re.compile(r"(?:\[\s*[\"']?)?([\w.-]*)")
_NAMED = re.compile(rf"""["'](?:{"|".join(NAME_KEYS)})["']\s*:\s*["']([^"']*)["']""")
_HAS_ARGUMENTS = re.compile(rf"""["']?(?:{"|".join(ARGUMENT_KEYS)})["']?\s*:""")


class Prose(Value, frozen=True):
    until: int
    had_call: bool = False


def marked(text: str, start: int, toolset: ToolSet, stop: StopReason | None, alone: bool) -> TextCalls | Prose | None:
    """Judge the text from a marker on. `alone` says that nothing comes before the marker on its line."""
    marker = _MARKER.match(text, start)
    assert marker
    family, at, weak = _FAMILY_OF[marker[0]], start, marker[0] in WEAK_MARKERS
    calls: list[ToolCall] = []
    restarted = False
    while len(calls) <= MAX_CALLS:
        ended, at = at, _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if calls and (result := _RESULT.match(text, at)):
            if stop is None:
                return None
            if result.end() == len(text):  # the token at which the server should have stopped
                at = len(text)
            elif names.resolve(calls[-1].name, toolset.tools) and text.find(THINK_END, at) < 0:
                return TextCalls(text[start:], family, (), WROTE_RESULT)
            break
        found = next(((own, form, head) for own, form in FORMS if (head := form.head.match(text, at))), None)
        if not found:
            if (
                calls
                and text.startswith(('"', "'", ":", "{"), at)
                and not _ends_in_closer(text[max(at - MAX_HEAD, 0) : at])
            ):
                # The call's JSON goes on after its last brace, so that brace came too early.
                return _faulty(text, start, family, Unreadable("the call has unbalanced braces", at), stop, True)
            break
        own, form, head = found
        if not calls:
            family = own if "name" in head.groupdict() else family
            if weak and not _names_a_tool(head, toolset):
                return None if stop is None and len(text) - at < MAX_HEAD else Prose(marker.end())
        try:
            more, at = read_body(form, head, toolset)
        except Unreadable as fault:
            return _faulty(text, start, family, fault, stop, bool(calls))
        restarted |= bool(calls) and calls[-1].name == more[0].name and _reopens(text, ended, head.end())
        calls += more
    rest = text[at : at + MAX_HEAD]
    if stop is None:
        return None if len(rest) < MAX_HEAD else Prose(max(at, marker.end()), bool(calls))
    if calls and rest.rstrip() in ("", THINK_END) and len(rest) < MAX_HEAD:
        if restarted:
            return TextCalls(text[start:], family, (), RESTARTED)
        closed = stop is StopReason.COMPLETE or _ends_in_closer(text)
        return TextCalls(text[start:], family, tuple(calls), None if closed else CUT_OFF)
    # Where the marker is a word or a tag that ordinary text has too, it alone is no sign of a call.
    ordinary = not calls and (marker[0] in FIRST_MARKERS or (weak and marker[0] in WRAPPERS))
    alone = alone and not weak and not marker[0][0].isalpha()
    if len(rest) < MAX_HEAD and not ordinary and _is_unfinished_head(rest, stop, alone):
        return TextCalls(text[start:], family, (), CUT_OFF)
    return Prose(max(at, marker.end()), bool(calls))


def unmarked(text: str, start: int, toolset: ToolSet, stop: StopReason | None) -> TextCalls | Prose | None:
    """Judge a reply that may be nothing but calls to declared tools, as bare or fenced JSON or as Python."""
    undecided = None if stop is None else Prose(start)
    fence = _FENCE.match(text, start)
    if not fence and text[start] == "`":
        return undecided if re.fullmatch(r"`{1,3}[\w \r]{0,12}", text[start : start + 20]) else Prose(start)
    at = fence.end() if fence else start
    form = _opening(text, at, toolset)
    if not isinstance(form, Form):
        return undecided if form else Prose(start)
    family = "bare_json" if form is JSON_CALLS else "pythonic" if form is PYTHON_CALLS else "glm4"
    calls: list[ToolCall] = []
    while len(calls) <= MAX_CALLS and (head := form.head.match(text, at)):
        try:
            more, at = read_body(form, head, toolset)
        except Unreadable as fault:
            if stop is None:
                return None if isinstance(fault, CutOff) or len(text) - fault.at < MAX_HEAD else Prose(start)
            cut = isinstance(fault, CutOff) and _began_a_call(text[head.end() :], form, toolset)
            return TextCalls(text[start:], family, (), CUT_OFF, False) if cut else Prose(start)
        if not all(_is_call(call, toolset) for call in more):
            return Prose(start)
        calls += more
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
    if stop is None:
        return None if len(text) - at < MAX_HEAD else Prose(start)
    if not calls or len(text) - at >= MAX_HEAD or text[at:].rstrip() not in (("```", "") if fence else ("",)):
        return Prose(start)
    return TextCalls(text[start:], family, tuple(calls), None if stop is StopReason.COMPLETE else CUT_OFF, False)


def starts_a_call(text: str, at: int, toolset: ToolSet) -> bool:
    """Whether the text begins here like a call with no marker to a declared tool."""
    form = _opening(text, at, toolset)
    if form is JSON_CALLS:
        return any(names.resolve(name, toolset.tools) for name in _NAMED.findall(text, at, at + MAX_HEAD)[:1])
    return isinstance(form, Form)


def _names_a_tool(head: re.Match[str], toolset: ToolSet) -> bool:
    """Whether a declared tool is named in the head, or at the start of the JSON that follows it."""
    if "name" in head.groupdict():
        return bool(names.resolve(head["name"], toolset.tools))
    return _began_a_call(head.string[head.end() : head.end() + MAX_HEAD], JSON_CALLS, toolset)


def _reopens(text: str, start: int, end: int) -> bool:
    """Whether a call opens between these two points though the one before, which ends at `start`, is not closed."""
    opened = [(at, closer) for opener, closer in BRACKETS if (at := text.find(opener, start, end)) >= 0]
    if not opened:
        return False
    _, outermost = min(opened)
    return text.find(outermost, max(start - len(outermost), 0), end) < 0


def _faulty(
    text: str, start: int, family: str, fault: Unreadable, stop: StopReason | None, had_call: bool
) -> TextCalls | Prose | None:
    if stop is None:
        return None
    if _is_broken_call(text, fault, stop):
        return TextCalls(text[start:], family, (), str(fault))
    return Prose(max(fault.at, start + 1), had_call)


def _opening(text: str, at: int, toolset: ToolSet) -> Form | bool:
    """The form that the text starts in; else whether more text could still make it start in one."""
    if key := _FIRST_KEY.match(text, at):
        if key.end() == len(text):
            return len(text) - at < MAX_HEAD
        return JSON_CALLS if key[1] in CALL_KEYS else False
    callee = _FIRST_CALLEE.match(text, at)
    assert callee
    if callee.end() == len(text):
        return len(text) - at < MAX_HEAD and any(tool.startswith(callee[1]) for tool in toolset.tools)
    if callee[1] not in toolset.tools:
        return False
    following = text[callee.end() : callee.end() + 2]
    if following.startswith("("):
        return PYTHON_CALLS
    return NAME_THEN_JSON if following == "\n{" and callee.start(1) == at else following == "\n"


def _is_call(call: ToolCall, toolset: ToolSet) -> bool:
    """Not a bare name, and not a tool's definition."""
    given = exact_json.as_object(call.arguments) or {}
    is_schema = given.get("type") == "object" and isinstance(given.get("properties"), dict)
    return bool(call.arguments and not is_schema and names.resolve(call.name, toolset.tools))


def _began_a_call(text: str, form: Form, toolset: ToolSet) -> bool:
    if form is not JSON_CALLS:
        return True
    named = _NAMED.search(text, 0, MAX_HEAD)
    if not named or '"description"' in text[:MAX_HEAD]:
        return False
    return bool(names.resolve(named[1], toolset.tools) and _HAS_ARGUMENTS.search(text, 0, MAX_HEAD))


def _ends_in_closer(text: str) -> bool:
    end = text[-MAX_HEAD:].rstrip()
    return end.endswith(">") and bool(_CLOSES.search(end))


def _is_broken_call(text: str, fault: Unreadable, stop: StopReason) -> bool:
    """Whether an unreadable call runs to the end of the reply. If prose follows it, it is an example."""
    if stop is StopReason.CUT or (isinstance(fault, CutOff) and fault.at == len(text)):
        return True
    if _CLOSES.search(text[-MAX_HEAD:].rstrip()):
        return True
    return isinstance(fault, CutOff) and not _WRAPPERS.search(text, fault.at) and " " not in text[fault.at :].strip()


def _is_unfinished_head(rest: str, stop: StopReason, alone: bool) -> bool:
    """Whether what is left after a marker is the start of a call that never came, rather than words."""
    if rest.startswith(THINK_END) or "<|message|>" in rest or len(rest.split()) > (3 if rest.startswith("<") else 1):
        return False
    return stop is StopReason.CUT or (alone and not rest.rstrip().endswith((".", "!", "?")))
