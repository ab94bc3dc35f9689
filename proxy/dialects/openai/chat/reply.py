"""A Chat Completions reply that comes in one piece."""

import time
from collections.abc import Sequence
from typing import Any

from proxy.core import exact_json, ids
from proxy.core.policy.settings import Repair
from proxy.core.text_calls.scanner import read_reasoning, read_text, without_text_calls
from proxy.core.values import Accept, ModelReply, StopReason, ToolCall, ToolSet, Turn
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, summed, text_of
from proxy.dialects.document import read_json
from proxy.dialects.intake import Whole
from proxy.dialects.openai.chat.messages import REASONING, STOP_REASONS, is_regular, read_call, with_calls

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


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


class WholeReply(Whole):
    def __init__(self, toolset: ToolSet, repair: Repair, request: Json) -> None:
        self._toolset, self._repair, self._request = toolset, repair, request
        self._spent: Json | None = None
        self._again = False
        self._begin()

    def _begin(self) -> None:
        self._begin_body()
        self._body: Json = {}
        self._drafts: list[ModelReply] = []

    def end(self) -> tuple[bytes, list[ModelReply]]:
        body = object_of(read_json(self.abandon()))
        choices = body.get("choices")
        if not isinstance(choices, list) or not choices:
            self.error = body if body.get("error") else None
            if not self.error:
                raise NotInspected("unreadable_reply")
            return b"", []
        self._body = body
        self._drafts = [self._draft(object_of(choice)) for choice in choices]
        return b"", self._drafts

    def reject(self, calls: tuple[ToolCall, ...]) -> tuple[bytes, Turn]:
        message = object_of(self._choices()[0].get("message"))
        if self._repair.usage == "sum":
            self._spent = summed(self._spent, self._body.get("usage"))
        self._again = True
        self._begin()
        kept = {key: value for key, value in message.items() if value and key != "annotations"}
        if not any(call.source for call in calls):
            return b"", Turn(text=text_of(message.get("content")), source=kept)
        return b"", Turn(calls, source=kept)

    def deliver(self, verdicts: Sequence[Accept | None]) -> bytes:
        if self._chunks and not self._again and not any(verdict and verdict.actions for verdict in verdicts):
            return self.abandon()
        drafts = self._drafts or [ModelReply()]
        choices = [_choice(*each) for each in zip(self._choices(), drafts, verdicts, strict=True)]
        body = (self._body or own_head("chat.completion", self._request) | {"usage": NO_USAGE}) | {"choices": choices}
        if self._spent:
            body["usage"] = summed(self._spent, body.get("usage"))
        return exact_json.encode(exact_json.dumps(body))

    def _choices(self) -> list[Json]:
        return list(map(object_of, self._body.get("choices") or [{"index": 0, "logprobs": None}]))

    def _draft(self, choice: Json) -> ModelReply:
        message, finish = object_of(choice.get("message")), text_of(choice.get("finish_reason"))
        stop = StopReason.REFUSED if message.get("refusal") else STOP_REASONS.get(finish, StopReason.COMPLETE)
        calls = tuple(map(read_call, objects_in(message.get("tool_calls"))))
        text_calls = None
        if not any(call.name for call in calls):
            said, lift = message.get("content") or "", self._repair.lift
            if isinstance(said, str) and said.strip():
                text_calls = read_text(said, stop, self._toolset, lift)
            elif isinstance(said, str):
                thought = next((message[key] for key in REASONING if text_of(message.get(key))), "")
                text_calls = read_reasoning(thought, stop, self._toolset, lift)
        mended = () if all(map(is_regular, calls)) else ("envelope",)
        return ModelReply(calls, stop, finish == "tool_calls", text_calls, mended)


def _choice(choice: Json, draft: ModelReply, verdict: Accept | None) -> Json:
    if verdict is None or not verdict.actions:
        return choice
    message = {"role": "assistant", "content": None} | object_of(choice.get("message"))
    if verdict.text:
        message = {"role": "assistant", "content": verdict.text}
    elif verdict.lifted and draft.text_calls:
        message["content"] = without_text_calls(text_of(message["content"]), draft.text_calls) or None
    finish = finish_of(verdict, choice.get("finish_reason"))
    return choice | {"message": with_calls(message, verdict.calls), "finish_reason": finish}
