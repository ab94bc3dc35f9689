"""Whether calls in a reply's text are meant as actions. They may be a quotation, an example or a loop."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from proxy.core.calls import names, prose
from proxy.core.calls.earlier_calls import EarlierCalls
from proxy.core.calls.sameness import meanings
from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.core.results.workspace import is_workspace
from proxy.core.text_calls.bodies import CALL_KEYS
from proxy.core.values import Entry, Message, Problem, StopReason, TextCalls, ToolCall, ToolResult, ToolSet

UNCONFIRMED, REPEATED = "unconfirmed", "repeated_calls"
LOOP_FROM = 3  # equal calls in one text
_MAX_MENTIONS = 200  # of a tool's name in one text, that are looked at
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|[nrt])?")
_WORD, _NAME = re.compile(r"\w+"), re.compile(r"[\w.-]+")
_MAX_READ = 20_000  # characters of an unreadable call
_NOT_RUN = Problem(UNCONFIRMED, "", "your reply holds a tool call as plain text, so it was not run")
_SYNTAX_WORDS = CALL_KEYS | {"parameter", "arg_key", "arg_value", "string", "true", "false", "True", "False", "ARGS"}
_SYNTAX_WORDS |= {"param", "CDATA", "plamo", "end_tool_name", "begin_tool_arguments", "constrain", "json", "msg"}
# What follows a tool's name in a call, and not in a sentence that merely mentions it.
_IN_A_CALL = r"""(?=\\*["']\s*(?:[,}>]|:\s*\{)|[({\[>]|\s*<|(?:\n|\\n)\{)"""


def is_quotation(text_calls: TextCalls, history: Sequence[Entry]) -> bool:
    """Whether one of the calls also stands in a tool's result or a user's message."""
    written = text_calls.text.strip()
    calls = list({(call.name, call.arguments): call for call in text_calls.calls}.values())
    return any(
        (written and written in text) or any(call.name in text and _stands_in(call, text) for call in calls)
        for text in _what_others_said(history)
    )


class Intent(Value, frozen=True):
    """What the rejected replies to a request have shown of the calls that the model means to make."""

    called: frozenset[str] = frozenset()  # with "" for a name that no tool has
    asked_about: Mapping[str, str] = {}  # each tool whose call the model was asked to confirm, with the prose before it

    def covers(self, calls: Sequence[ToolCall]) -> bool:
        return "" in self.called or self.called.issuperset(call.name for call in calls)


def example_problem(text_calls: TextCalls, toolset: ToolSet, policy: Policy, may_quote: bool) -> Problem | None:
    """The model is asked about a call that could do harm, if it has no marker or may quote a turn that we can't see.

    A bare call after prose is often a suggestion, so it is asked about for any tool.
    """
    if (text_calls.marked and not may_quote) or toolset.required:
        return None
    if not text_calls.after_prose and not _writes(text_calls, toolset, policy):
        return None
    return _NOT_RUN


def shown_write_problem(
    text_calls: TextCalls, said: str, toolset: ToolSet, earlier: EarlierCalls, intent: Intent
) -> Problem | None:
    """A write after prose may be only shown, if the prose holds back or the model has made that call before.

    The model is asked once. Making the call again confirms it, unless the prose declines, or only reports it.
    """
    for call in _writes(text_calls, toolset, earlier.policy) if said else ():
        if call.name in intent.asked_about:
            is_report = prose.reports(said) or said == intent.asked_about[call.name]
            may_recur = is_workspace(call.name, earlier.policy.rules(call.name), toolset)  # as a run of the tests does
            if prose.declines(said) or (is_report and not may_recur and earlier.has_equal(call)):
                return _NOT_RUN
        elif prose.holds_back(said) or earlier.has_equal(call):
            return _NOT_RUN
    return None


def tools_named(text_calls: TextCalls, toolset: ToolSet) -> list[ToolCall]:
    """The calls under their tools' own names. Where they can't be read, each tool whose name stands in the text."""
    if text_calls.fault:
        words = set(_NAME.findall(text_calls.text[:_MAX_READ]))
        return [ToolCall("", tool, "") for tool in [tool for tool in toolset.tools if tool in words] or [""]]
    return [call.replace(name=names.resolve(call.name, toolset.tools) or "") for call in text_calls.calls]


def _writes(text_calls: TextCalls, toolset: ToolSet, policy: Policy) -> list[ToolCall]:
    calls = tools_named(text_calls, toolset)
    return [call for call in calls if call.name not in toolset.hidden and policy.rules(call.name).effect != "read"]


def loop_problem(calls: Sequence[ToolCall], stop: StopReason, lifted: bool, policy: Policy) -> Problem | None:
    if len(calls) < 2 or not (lifted or stop is StopReason.CUT):
        return None
    most = max(Counter(meanings(calls, policy)).values())
    if most < (2 if stop is StopReason.CUT else LOOP_FROM):
        return None
    return Problem(REPEATED, "", "your reply repeats the same call, so none of its calls was run")


def _what_others_said(history: Sequence[Entry]) -> Iterator[str]:
    for entry in history:
        if isinstance(entry, ToolResult):
            yield entry.text
        elif isinstance(entry, Message):
            yield entry.user_text


def _stands_in(call: ToolCall, text: str) -> bool:
    """Words are compared, so that spacing, escapes, the order of keys and the syntax make no difference."""
    wanted = sorted(_words(call.arguments))
    for mention in islice(re.finditer(re.escape(call.name) + _IN_A_CALL, text), _MAX_MENTIONS):
        following = _words(text[mention.end() : mention.end() + 6 * len(call.arguments) + 60 * len(wanted)])
        if sorted(following[: len(wanted)]) == wanted:
            return True
    return False


def _words(text: str) -> list[str]:
    words = _WORD.findall(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text))
    return [word for word in words if word not in _SYNTAX_WORDS]
