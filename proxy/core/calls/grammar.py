"""The JSON in which a reply is held to its tools' schemas: {"name": …, "arguments": …} or {"answer": …}."""

import re
from collections.abc import Sequence
from typing import Any

from proxy.core import exact_json
from proxy.core.calls.syntax import MAX_DEPTH
from proxy.core.schemas.shape import Node, Shape
from proxy.core.text_calls.recognise import THINK_END
from proxy.core.values import ModelReply, StopReason, TextCalls, ToolCall, ToolSet

FAMILY = "json_schema"  # under which such calls are reported as lifted
_FENCE = re.compile(r"\A```\w*\s*|```\Z")
_DATA = ("const", "default", "enum", "examples")


def grammar_for(tools: Sequence[str], toolset: ToolSet) -> Node:
    """A call to one of the tools, or else an answer, unless the request demands a call."""
    forms = []
    for at, name in enumerate(tools):
        schema = toolset.tools[name]
        arguments = _moved({"type": "object"} | (schema.root if schema else {}), f"#/anyOf/{at}/properties/arguments")
        forms.append(_record(name={"type": "string", "enum": [name]}, arguments=arguments))
    return {"type": "object", "anyOf": forms + [_record(answer={"type": "string"})] * (not toolset.required)}


def read_grammar(reply: ModelReply) -> tuple[ModelReply, bool]:
    """The reply with its text taken for what it spells, and whether it is in this form at all."""
    text = _FENCE.sub("", reply.text.rpartition(THINK_END)[2].strip())
    if reply.calls or not text.startswith("{"):
        return reply, False
    match exact_json.as_object(text):
        case {"answer": str(answer), **rest} if not rest and answer.lstrip().startswith("{"):
            return read_grammar(reply.replace(text=answer))[0], True
        case {"answer": str(answer), **rest} if not rest:
            return reply.replace(text=answer, text_calls=None, reasoning=""), True
        case {"name": str(name), "arguments": dict(arguments), **rest} if not rest:
            calls = TextCalls(reply.text, FAMILY, (ToolCall("", name, exact_json.dumps(arguments)),))
            return reply.replace(text_calls=calls), True
    cut = reply.stop is StopReason.CUT
    return reply.replace(text_calls=TextCalls(reply.text, FAMILY, (), "the call is not complete JSON")), cut


def lacks_value(value: Any, shape: Shape, depth: int = 0) -> bool:
    """Whether a required key is missing, so that a model which is forced to call would make its value up."""
    if depth > MAX_DEPTH:
        return False
    if isinstance(value, list):
        return any(lacks_value(one, shape.item(at), depth + 1) for at, one in enumerate(value))
    if not isinstance(value, dict):
        return False
    missing = any(value.get(key) in (None, "") for key in shape.required)
    return missing or any(lacks_value(inner, shape.member(key), depth + 1) for key, inner in value.items())


def _record(**properties: Node) -> Node:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _moved(root: Node, place: str) -> Node:
    """The schema as it must read at that place in a larger one."""

    def walk(node: Any, names: bool = False) -> Any:
        if isinstance(node, list):
            return list(map(walk, node))
        if not isinstance(node, dict):
            return node
        if names:
            return {key: walk(inner) for key, inner in node.items()}
        copy = {key: inner if key in _DATA else walk(inner, key == "properties") for key, inner in node.items()}
        reference = copy.get("$ref")
        return copy | {"$ref": place + reference[1:]} if str(reference).startswith("#") and reference else copy

    return {key: inner for key, inner in walk(root).items() if key not in ("$schema", "$id")}
