"""A Chat Completions reply that comes in one piece."""

import time
from collections.abc import Sequence
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.text_calls.scanner import read_text, without_text_calls
from proxy.core.value import Value
from proxy.core.values import Accept, ModelReply, StopReason, changes_anything
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.openai.chat.messages import (
    is_regular,
    read_call,
    reply_of,
    stop_reason_of,
    with_calls,
)
from proxy.dialects.openai.chat.signatures import with_first_signatures
from proxy.dialects.quirks import SIGNED_REASONING_FIELDS
from proxy.dialects.readers import WholeReader

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class Completion(Value, frozen=True):
    raw: bytes
    body: Json = {}  # empty if an error came instead
    replies: tuple[ModelReply, ...] = ()


class ChatReader(WholeReader):
    def _read(self, raw: bytes, body: Json) -> ReceivedReply:
        choices = body.get("choices")
        if not isinstance(choices, list) or not choices:
            if not body.get("error"):
                raise NotInspected("unreadable_reply")
            return ReceivedReply((), body, source=Completion(raw))
        replies = tuple(map(self._reply, map(object_of, choices)))
        return ReceivedReply(replies, None, body.get("usage"), Completion(raw, body, replies))

    def _reply(self, choice: Json) -> ModelReply:
        message = object_of(choice.get("message"))
        stop = StopReason.REFUSED if message.get("refusal") else stop_reason_of(choice)
        calls = tuple(map(read_call, objects_in(message.get("tool_calls"))))
        text_calls = None
        if not (calls and calls[0].name):
            text_calls = read_text(text_of(message.get("content")), stop, self._toolset, self._lift)
        mended = () if all(map(is_regular, calls)) else ("envelope",)
        return reply_of(message, calls, stop, choice.get("finish_reason") == "tool_calls", text_calls, mended)


class ChatWriter:
    def __init__(self, fields: Json) -> None:
        self._fields = fields
        self._first: Completion | None = None  # if it was dropped

    def keep_alive(self) -> bytes:
        return b""

    def drop(self, source: Completion | None) -> bytes:
        if self._first is None:
            self._first = source or Completion(b"")
        return b""

    def deliver(self, source: Completion | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        first = self._first if self._first is not source else None
        signed = first and source and any(one.source.keys() & SIGNED_REASONING_FIELDS for one in source.replies)
        if source and not usage and not signed and not changes_anything(verdicts):
            return source.raw
        if source and source.body:
            body, replies = source.body, source.replies
        else:
            own = {"choices": [{"index": 0, "logprobs": None}], "usage": NO_USAGE}
            body, replies = own_head("chat.completion", self._fields) | own, (ModelReply(),)
        choices = list(map(_choice, map(object_of, body["choices"]), replies, verdicts))
        if first and signed:
            earlier = first.replies[0].source if first.replies else {}
            choices[0] = choices[0] | {"message": with_first_signatures(choices[0]["message"], earlier)}
        return exact_json.encode(exact_json.dumps(body | {"choices": choices} | ({"usage": usage} if usage else {})))

    def fail(self, source: Completion, error: Json | None) -> bytes:
        return source.raw


def own_head(kind: str, fields: Json) -> Json:
    """The head of a reply that no provider wrote."""
    return {
        "id": f"chatcmpl-tm1{ids.fresh()}",
        "object": kind,
        "created": int(time.time()),
        "model": fields.get("model"),
    }


def finish_of(verdict: Accept, written: Any) -> str:
    if verdict.calls:
        return "tool_calls"
    return "stop" if verdict.text or written in (None, "tool_calls") else str(written)


def _choice(choice: Json, reply: ModelReply, verdict: Accept | None) -> Json:
    if verdict is None or not verdict.actions:
        return choice
    message = {"role": "assistant", "content": None} | object_of(choice.get("message"))
    if verdict.text:
        message = {"role": "assistant", "content": verdict.text}
    elif verdict.replaces_text:
        message["content"] = None
    elif verdict.lifted:
        message["content"] = (reply.text_calls and without_text_calls(reply.text, reply.text_calls)) or None
    finish = finish_of(verdict, choice.get("finish_reason"))
    return choice | {"message": with_calls(message, verdict.calls), "finish_reason": finish}
