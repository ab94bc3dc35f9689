"""A Messages request."""

import re
from typing import Any

from proxy.core.exact_json import Verbatim
from proxy.core.loop.commands import Prompt
from proxy.core.schemas.schema import Schema
from proxy.core.values import Entry, ModelRequest, ToolResult, ToolSet, Turn
from proxy.dialects.anthropic.history import MessageWriter, ReadMessage, read_message
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.catalog import without
from proxy.dialects.content import output_schema
from proxy.dialects.dialect import WireRequest
from proxy.dialects.document import Document
from proxy.dialects.layout import MESSAGES

_RUN_BY_AGENT = ("bash_", "text_editor_", "memory_", "computer_")  # types of tool whose schema the model knows
_NEED_SAME_REQUEST = frozenset(("thread", "resumption", "fallback_credit_token"))


def read_tools(value: Any, _raw: Verbatim) -> ToolSet:
    tools: dict[str, Schema | None] = {}
    others = False  # such as a toolset, whose calls have names that are not listed
    for tool in objects_in(value):
        kind, name = text_of(tool.get("type")) or "custom", text_of(tool.get("name"))
        if name and (kind == "custom" or kind.startswith(_RUN_BY_AGENT)):
            tools[name] = Schema(tool.get("input_schema")) if kind == "custom" else None
        others |= name not in tools
    return ToolSet(tools, partial=others)


_REFERRED_TO = re.compile(rb'"tool_name"\s{0,9}:\s{0,9}"([\w-]{1,128})"')  # by a `tool_reference`, so it must be there
_EACH, _WHOLE = {"messages": read_message}, {"tools": read_tools}


class MessagesRequest(WireRequest):
    layout = MESSAGES

    def __init__(self, body: bytes) -> None:
        self._body, self._document = body, Document(body, _EACH, _WHOLE)
        self.fields = fields = self._document.fields
        messages, toolset = fields.get("messages"), fields.get("tools") or ToolSet({})
        if not isinstance(messages, list) or not isinstance(toolset, ToolSet):
            raise NotInspected("unreadable_body")
        if not _NEED_SAME_REQUEST.isdisjoint(fields):
            raise NotInspected("server_held")
        history, unfinished, adds_tools = _gathered(messages)
        if adds_tools or "tool_choice" in fields or "output_config" in fields or "output_format" in fields:
            toolset = _as_chosen(toolset.replace(partial=toolset.partial or adds_tools), fields)
        # Its newest models think unasked, so no request is taken to be free of signatures.
        stream = fields.get("stream") is True
        self.request = ModelRequest(
            history,
            toolset,
            stream,
            self_contained=not unfinished,
            signed_thinking=True,
            acts=bool(fields.get("mcp_servers")),
            silence_ends_turn=True,
        )

    def write(self, prompt: Prompt) -> bytes:
        given, hidden, left_out = self.request.history, prompt.tools.hidden, prompt.tools.left_out
        if prompt.history is given and not (hidden or left_out):
            return self._body
        changes: Json = {"messages": MessageWriter(given, prompt.history).messages()}
        if (hidden or left_out) and self.fields.get("tools"):
            added = [
                {"name": one.name, "description": one.description, "input_schema": one.parameters} for one in hidden
            ]
            referred_to = {name.decode() for name in _REFERRED_TO.findall(self._body)} if left_out else set()
            changes["tools"] = [*without(objects_in(self.given("tools")), left_out - referred_to), *added]
        return self._document.write(changes)


def is_messages_request(saved: Json) -> bool:
    blocks = (block for one in objects_in(saved.get("messages")) for block in objects_in(one.get("content")))
    own_blocks = any(block.get("type") in ("tool_use", "tool_result", "thinking") for block in blocks)
    own_tools = any("input_schema" in tool for tool in objects_in(saved.get("tools")))
    return "messages" in saved and (own_blocks or own_tools or "system" in saved)


def _gathered(messages: list[ReadMessage]) -> tuple[list[Entry], set[str], bool]:
    history: list[Entry] = []
    unfinished: set[str] = set()
    adds_tools = False
    for message in messages:
        if type(message.entries[0]) is Turn and history and type(history[-1]) is Turn:
            history.append(message.entries[0].replace(continues=True))  # this API joins neighbours of one role
        else:
            history += message.entries
        if message.unfinished or message.adds_tools:
            unfinished.update(message.unfinished)
            adds_tools |= message.adds_tools
    if unfinished:
        history = [
            one.replace(for_program=True) if isinstance(one, ToolResult) and one.call_id in unfinished else one
            for one in history
        ]
    return history, unfinished, adds_tools


def _as_chosen(toolset: ToolSet, fields: Json) -> ToolSet:
    choice = object_of(fields.get("tool_choice"))
    kind, form = choice.get("type"), object_of(fields.get("output_config")).get("format") or fields.get("output_format")
    forced = text_of(choice.get("name")) or None if kind == "tool" else None
    return toolset.replace(
        allowed=frozenset((forced,)) if forced else frozenset() if kind == "none" else None,
        required=kind in ("any", "tool"),
        forced=forced,
        wants_format=bool(form),
        output=output_schema(form),
        one_call=choice.get("disable_parallel_tool_use") is True,
    )
