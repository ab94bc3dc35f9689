"""Readers for the shapes that the body of a call in text can have."""

import re
from contextlib import suppress
from typing import Any

from proxy.core import exact_json
from proxy.core.calls import names
from proxy.core.calls.syntax import CutOff, JsonReader, Unreadable
from proxy.core.text_calls.forms import Body, Form
from proxy.core.text_calls.tags import read_elements, read_tags, stopped
from proxy.core.values import ToolCall, ToolSet

NAME_KEYS = ("name", "tool", "tool_name", "function", "recipient_name")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params")
CALL_KEYS = frozenset((*NAME_KEYS, *ARGUMENT_KEYS, "id", "tool_call_id", "type", "index", "tool_calls"))

_FENCE_OPEN = re.compile(r"\s*+(```[a-z]{0,12})?")
_FENCE_CLOSE = re.compile(r"\s*+```")
_CALLEE = re.compile(r"([\w.-]{1,128})(?=\()")


def read_body(form: Form, head: re.Match[str], toolset: ToolSet) -> tuple[list[ToolCall], int]:
    """The calls after `head`, and where they end. Raises Unreadable."""
    text, name = head.string, head.groupdict().get("name", "")
    if form.tags:
        tool, recipient = names.resolve(name, toolset.tools), head.groupdict().get("recipient")
        read = read_elements if form.body is Body.ELEMENTS else read_tags
        schema = toolset.tools.get(tool or "")
        arguments, end = read(text, head.end(), form.tags, schema.shape if schema else None)
        if recipient and names.resolve(recipient, toolset.tools) not in (tool, None):
            raise Unreadable("the call is addressed to one tool and names another", end)
        return [ToolCall("", name, exact_json.dumps(arguments))], end
    fence: Any = _FENCE_OPEN.match(text, head.end())
    reader = JsonReader(text, fence.end(), form.body is Body.PYTHON)
    if form.body is Body.PYTHON:
        calls = _python(reader, toolset, fenced=bool(fence[1]))
    elif form.body is Body.KEYED:
        calls = as_calls(_named(reader.value()), reader.at)
    elif form.body is Body.CALLS:
        calls = as_calls(reader.value(), reader.at)
    elif form.body is Body.KEYWORDS:
        calls = [ToolCall("", name, exact_json.dumps(reader.members(")", "=")))]
    else:
        calls = [ToolCall("", name, exact_json.dumps(reader.value()))]
    closed = fence[1] and _FENCE_CLOSE.match(text, reader.at)
    return calls, closed.end() if closed else reader.at


def as_calls(value: Any, at: int = 0) -> list[ToolCall]:
    """The calls that a JSON value spells out. Raises Unreadable if it holds anything else."""
    if isinstance(value, dict) and value.keys() == {"tool_calls"}:
        value = value["tool_calls"]
    calls = []
    for one in value if isinstance(value, list) and value else [value]:
        if isinstance(one, dict) and isinstance(one.get("function"), dict) and one.keys() <= CALL_KEYS:
            one = {key: inner for key, inner in one.items() if key != "function"} | one["function"]
        known = isinstance(one, dict) and one.keys() <= CALL_KEYS
        called = [one[key] for key in NAME_KEYS if key in one] if known else []
        given = [one[key] for key in ARGUMENT_KEYS if key in one] if known else []
        if len(called) != 1 or not isinstance(called[0], str) or len(given) > 1:
            raise Unreadable('a call must be an object with just "name" and "arguments"', at)
        arguments = given[0] if given else ""
        calls.append(ToolCall("", called[0], arguments if isinstance(arguments, str) else exact_json.dumps(arguments)))
    return calls


def _named(value: Any) -> Any:
    """Calls that are written as {NAME: arguments}, in the usual form."""
    if isinstance(value, list):
        return list(map(_named, value))
    if isinstance(value, dict) and len(value) == 1:
        ((name, arguments),) = value.items()
        return {"name": name, "arguments": arguments} if isinstance(arguments, dict) else value
    return value


def _python(reader: JsonReader, toolset: ToolSet, fenced: bool) -> list[ToolCall]:
    listed = reader.peek() == "["
    calls: list[ToolCall] = []
    reader.at += listed
    while not calls or (listed and reader.peek() != "]") or (fenced and not listed and reader.peek().isalpha()):
        read = _quoted_call if reader.peek() in ('"', "'") else _python_call
        calls.append(read(reader, toolset))
        reader.at += listed and reader.peek() == ","
    reader.at += listed
    return calls


def _quoted_call(reader: JsonReader, toolset: ToolSet) -> ToolCall:
    inner = JsonReader(reader.value(), python=True)
    with suppress(Unreadable):
        call = _python_call(inner, toolset)
        if not inner.peek():
            return call
    raise Unreadable("expected name(key=value) in the string", reader.at)


def _python_call(reader: JsonReader, toolset: ToolSet) -> ToolCall:
    if not (callee := _CALLEE.match(reader.text, reader.at)):
        raise stopped(reader.text, reader.at, "expected name(key=value)")
    reader.at = callee.end() + 1
    if reader.peek() != "{":
        reader.at = callee.end()
        return ToolCall("", callee[1], exact_json.dumps(reader.members(")", "=")))
    arguments = reader.value()
    if not (following := reader.peek()):
        raise CutOff(reader.at)
    # An object with other keys than the tool's own may be the value of its first parameter.
    schema = toolset.tools.get(names.resolve(callee[1], toolset.tools) or "")
    if following != ")" or not schema or not schema.shape.declared.issuperset(arguments):
        raise Unreadable("expected name(key=value)", reader.at)
    reader.at += 1
    return ToolCall("", callee[1], exact_json.dumps(arguments))
