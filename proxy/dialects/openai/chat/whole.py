"""A Chat Completions reply that comes in one piece."""

import time
from collections.abc import Sequence
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.frozen import Value
from proxy.core.text_calls.scanner import read_text, without_text_calls
from proxy.core.values import Accept, ModelReply, StopReason, ToolSet, changes_anything
from proxy.dialects.base import Json, NotInspected, object_of, objects_in
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_reply
from proxy.dialects.openai.chat.messages import (
    read_calls,
    reply_of,
    stop_reason_of,
    with_calls,
)
from proxy.dialects.openai.chat.parts import said_in, with_text
from proxy.dialects.openai.chat.signatures import with_first_signatures
from proxy.dialects.quirks import SIGNED_REASONING_FIELDS

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class Completion(Value, frozen=True):
    raw: bytes
    body: Json
    replies: tuple[ModelReply, ...]


def read_completion(raw: bytes, _fields: Json, toolset: ToolSet, lift: bool) -> ReceivedReply:
    body = object_of(read_reply(raw))
    choices = body.get("choices")
    if not isinstance(choices, list) or not choices:
        if not body.get("error"):
            raise NotInspected("unreadable_reply")
        return ReceivedReply((), body)
    replies = tuple([_reply(object_of(choice), toolset, lift) for choice in choices])
    return ReceivedReply(replies, None, body.get("usage"), Completion(raw, body, replies))


def _reply(choice: Json, toolset: ToolSet, lift: bool) -> ModelReply:
    message = object_of(choice.get("message"))
    stop = StopReason.REFUSED if message.get("refusal") else stop_reason_of(choice)
    calls, regular = read_calls(objects_in(message.get("tool_calls")))
    text_calls = None if calls and calls[0].name else read_text(said_in(message.get("content")), stop, toolset, lift)
    return reply_of(message, choice, calls, stop, text_calls, () if regular else ("envelope",))


class ChatWriter:
    delivered: Json = {}

    def __init__(self, fields: Json) -> None:
        self._fields = fields

    def deliver(
        self,
        source: Completion | None,
        earlier: Sequence[Completion | None],
        verdicts: Sequence[Accept],
        usage: Json | None,
    ) -> bytes:
        signed = earlier and source and any(one.source.keys() & SIGNED_REASONING_FIELDS for one in source.replies)
        if source and not usage and not signed and not changes_anything(verdicts):
            return source.raw
        if source:
            body, replies = source.body, source.replies
        else:
            own = {"choices": [{"index": 0, "logprobs": None}], "usage": NO_USAGE}
            body, replies = own_head("chat.completion", self._fields) | own, (ModelReply(),)
        choices = list(map(_choice, map(object_of, body["choices"]), replies, verdicts))
        if signed:
            first = earlier[0].replies[0].source if earlier[0] else {}
            choices[0] = choices[0] | {"message": with_first_signatures(choices[0]["message"], first)}
        return exact_json.as_bytes(body | {"choices": choices} | ({"usage": usage} if usage else {}))


def own_head(kind: str, fields: Json) -> Json:
    """The head of a reply that no provider wrote."""
    return {
        "id": f"chatcmpl-tm1{ids.fresh()}",
        "object": kind,
        "created": int(time.time()),
        "model": fields.get("model"),
    }


def finish_of(verdict: Accept, written: Any) -> str:
    if verdict.keeps_stop:
        return str(written or "stop")
    if verdict.calls:
        return "tool_calls"
    return "stop" if verdict.text or written in (None, "tool_calls") else str(written)


def _choice(choice: Json, reply: ModelReply, verdict: Accept) -> Json:
    if not verdict.changed:
        return choice
    message = {"role": "assistant", "content": None} | object_of(choice.get("message"))
    if verdict.replaces_text:
        message["content"] = verdict.text or None
    elif verdict.text:
        message = {"role": "assistant", "content": verdict.text}
    elif verdict.lifted:
        text = without_text_calls(reply.text, reply.text_calls) if reply.text_calls else ""
        message["content"] = with_text(message["content"], text)
    finish = finish_of(verdict, choice.get("finish_reason"))
    return choice | {"message": with_calls(message, verdict.calls), "finish_reason": finish}
