"""Readers for the shapes that the body of a call in text can have."""

import re
from typing import Any

from proxy.core import exact_json
from proxy.core.calls import names
from proxy.core.calls.schema import Schema
from proxy.core.calls.shape import ANY
from proxy.core.calls.syntax import CutOff, JsonReader, Unreadable
from proxy.core.text_calls.families import MAX_HEAD, Body, Form, Tags
from proxy.core.values import ToolCall, ToolSet

NAME_KEYS = ("name", "tool", "tool_name", "function", "recipient_name")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params")
CALL_KEYS = frozenset((*NAME_KEYS, *ARGUMENT_KEYS, "id", "type", "index", "tool_calls"))

_FENCE_OPEN = re.compile(r"\s*+(```[a-z]{0,12})?")
_FENCE_CLOSE = re.compile(r"\s*+```")
_CALLEE = re.compile(r"([\w.-]{1,128})(?=\()")


def read_body(form: Form, head: re.Match[str], toolset: ToolSet) -> tuple[list[ToolCall], int]:
    """The calls after `head`, and where they end. Raises Unreadable."""
    text, name = head.string, head.groupdict().get("name", "")
    if form.tags:
        schema = toolset.tools.get(names.resolve(name, toolset.tools) or "")
        arguments, end = _tags(text, head.end(), form.tags, schema)
        return [ToolCall("", name, exact_json.dumps(arguments))], end
    fence: Any = _FENCE_OPEN.match(text, head.end())
    reader = JsonReader(text, fence.end(), form.body is Body.PYTHON)
    if form.body is Body.PYTHON:
        calls = _python(reader)
    elif form.body is Body.CALLS:
        calls = as_calls(reader.value(), reader.at)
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


def _python(reader: JsonReader) -> list[ToolCall]:
    listed = reader.peek() == "["
    calls: list[ToolCall] = []
    reader.at += listed
    while not calls or (listed and reader.peek() != "]"):
        reader.peek()
        if not (callee := _CALLEE.match(reader.text, reader.at)):
            raise _stopped(reader.text, reader.at, "expected name(key=value)")
        reader.at = callee.end()
        calls.append(ToolCall("", callee[1], exact_json.dumps(reader.members(")", "="))))
        reader.at += listed and reader.peek() == ","
    reader.at += listed
    return calls


def _tags(text: str, at: int, tags: Tags, schema: Schema | None) -> tuple[dict[str, Any], int]:
    arguments: dict[str, Any] = {}
    while not (end := tags.end.match(text, at)):
        if not (opener := tags.opener.match(text, at)):
            raise _stopped(text, at, "expected an argument or the end of the call")
        # A closing tag ends the value only where the call goes on after it; elsewhere it is data.
        closers = tags.closer.finditer(text, opener.end())
        closer = next((c for c in closers if tags.opener.match(text, c.end()) or tags.end.match(text, c.end())), None)
        if closer is None:
            raise CutOff(len(text))
        key, value, at = opener["key"].strip(), text[opener.end() : closer.start()], closer.end()
        if key in arguments or _swallowed(value, tags):
            raise Unreadable(f"the argument {key[:40]!r} is repeated or not closed", at)
        if tags.own_lines:
            value = value.removeprefix("\n").removesuffix("\n")
        arguments[key] = _typed(value, key, schema, bool(opener.groupdict().get("json")))
    return arguments, end.end()


def _swallowed(value: str, tags: Tags) -> bool:
    """Whether the value holds another argument's opening tag, as it does when its own closing tag is missing."""
    return any(tags.opener.match(value, tag.start()) for tag in re.finditer("<", value))


def _typed(value: str, key: str, schema: Schema | None, is_json: bool) -> Any:
    """Tags hold only text. It stays text here, for the schema to convert, unless the syntax says more."""
    if is_json:
        try:
            return exact_json.loads(value)
        except exact_json.UNREADABLE:
            return value
    if value in ("null", "None") and schema:
        types = schema.shape.member(key).types
        if "string" not in types or ("null" in types and types is not ANY):
            return None
    return value


def _stopped(text: str, at: int, why: str) -> Unreadable:
    return CutOff(at) if len(text) - at < MAX_HEAD else Unreadable(why, at)
