"""A Chat Completions reply that comes in one piece."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from proxy.core import exact_json, ids
from proxy.core.text_calls.scanner import read_text, without_text_calls
from proxy.core.values import Accept, ModelReply, StopReason
from proxy.dialects.base import NO_FIELDS, Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.openai.chat.messages import is_regular, read_call, reasoning_in, with_calls
from proxy.dialects.quirks import FINISH_REASONS
from proxy.dialects.readers import WholeReader

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class Completion(NamedTuple):
    raw: bytes
    body: Json = NO_FIELDS  # empty if an error came instead
    replies: tuple[ModelReply, ...] = ()


class ChatReader(WholeReader):
    def _read(self, raw: bytes, body: Json) -> ReceivedReply:
        choices = body.get("choices")
        if not isinstance(choices, list) or not choices:
            if not body.get("error"):
                raise NotInspected("unreadable_reply")
            return ReceivedReply((), body, source=Completion(raw))
        replies = tuple([self._reply(object_of(choice)) for choice in choices])
        return ReceivedReply(replies, None, body.get("usage"), Completion(raw, body, replies))

    def _reply(self, choice: Json) -> ModelReply:
        message, finish = object_of(choice.get("message")), text_of(choice.get("finish_reason"))
        stop = StopReason.REFUSED if message.get("refusal") else FINISH_REASONS.get(finish, StopReason.COMPLETE)
        calls = tuple(map(read_call, objects_in(message.get("tool_calls"))))
        said, text_calls, reasoning = message.get("content") or "", None, ""
        if isinstance(said, str) and not any(call.name for call in calls):
            text_calls, reasoning = read_text(said, stop, self._toolset, self._lift), reasoning_in(message)
        mended = () if all(map(is_regular, calls)) else ("envelope",)
        return ModelReply(calls, stop, finish == "tool_calls", text_calls, mended, text_of(said), reasoning, message)


class ChatWriter:
    def __init__(self, request: Json) -> None:
        self._request = request

    def drop(self, source: Completion | None) -> bytes:
        return b""

    def deliver(self, source: Completion | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        if source and not usage and not any(verdict and verdict.actions for verdict in verdicts):
            return source.raw
        if source and source.body:
            body, replies = source.body, source.replies
        else:
            own = {"choices": [{"index": 0, "logprobs": None}], "usage": NO_USAGE}
            body, replies = own_head("chat.completion", self._request) | own, (ModelReply(),)
        choices = [_choice(*each) for each in zip(map(object_of, body["choices"]), replies, verdicts, strict=True)]
        return exact_json.encode(exact_json.dumps(body | {"choices": choices} | ({"usage": usage} if usage else {})))

    def fail(self, source: Completion, error: Json | None) -> bytes:
        return source.raw


def own_head(kind: str, request: Json) -> Json:
    """The head of a reply that no provider wrote."""
    return {
        "id": f"chatcmpl-tm1{ids.fresh()}",
        "object": kind,
        "created": int(time.time()),
        "model": request.get("model"),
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
    elif verdict.lifted:
        message["content"] = (reply.text_calls and without_text_calls(reply.text, reply.text_calls)) or None
    finish = finish_of(verdict, choice.get("finish_reason"))
    return choice | {"message": with_calls(message, verdict.calls), "finish_reason": finish}
