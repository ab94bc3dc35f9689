"""A reply's content: what it says, and what is delivered in its place."""

from collections.abc import Sequence
from typing import Any

from proxy.core import ids
from proxy.core.text_calls.scanner import without_text_calls
from proxy.core.values import Accept, ModelReply, StopReason, TextCalls
from proxy.dialects.anthropic.blocks import (
    is_signed,
    is_thinking,
    leading_thinking,
    providers_own,
    read_call,
    text_block,
    write_call,
)
from proxy.dialects.base import Json, calls_by_source, text_of

_STOP_REASONS = {
    "max_tokens": StopReason.CUT,
    "model_context_window_exceeded": StopReason.CUT,
    "server_timeout": StopReason.CUT,
    "refusal": StopReason.REFUSED,
    "schema_enforcement_failed": StopReason.REFUSED,  # its calls must not run
}
_GOES_ON = ("pause_turn", "compaction")


def stop_of(written: Any) -> StopReason:
    return _STOP_REASONS.get(text_of(written), StopReason.COMPLETE)


def reply_of(blocks: list[Json], written: Any, stop: StopReason, text_calls: TextCalls | None) -> ModelReply:
    calls, text, signed, more = [], "", False, written in _GOES_ON
    for block in blocks:
        if (kind := block.get("type")) == "tool_use":
            calls.append(read_call(block))
        elif kind == "text":
            text += text_of(block.get("text"))
        else:
            signed, more = signed or is_signed(block), more or not is_thinking(block)
    reasoning = text_of(blocks[-1].get("thinking")) if blocks and not more else ""
    announced = written == "tool_use" or (bool(calls) and written in _GOES_ON)
    stopped = written == "stop_sequence"
    return ModelReply(tuple(calls), stop, announced, text_calls, (), text, reasoning, blocks, more, signed, stopped)


def content_for(blocks: Sequence[Json], verdict: Accept, text_calls: TextCalls | None) -> list[Json]:
    """The blocks to deliver. Thinking that follows a change is bound to what stood there, and is left out."""
    if not verdict.changed:
        return list(blocks)
    if verdict.text:
        return [*leading_thinking(blocks), *providers_own(blocks), text_block(verdict.text)]
    groups = {owner: list(map(write_call, calls)) for owner, calls in calls_by_source(verdict.calls).items()}
    content, after_call = list[Json](), False
    for block in blocks:
        if block.get("type") == "tool_use":
            content, after_call = content + groups.pop(id(block), []), True
        elif block is blocks[-1] and verdict.lifted and text_calls and "text" in block:
            text = without_text_calls(block["text"], text_calls)
            content += [block | {"text": text}] if text else []
        elif not (after_call and is_thinking(block)) and block.get("text") != "":
            content.append(block)
    return content + [call for group in groups.values() for call in group]


def stop_reason_for(verdict: Accept, written: Any) -> Any:
    if verdict.keeps_stop or (stop_of(written) is StopReason.REFUSED and not verdict.text):
        return written
    if verdict.calls:
        return written if written in _GOES_ON else "tool_use"
    return "end_turn" if verdict.text or written in (None, "tool_use") else written


def own_message(fields: Json) -> Json:
    """A message that no provider wrote."""
    head = {"id": f"msg_tm1{ids.fresh()}", "type": "message", "role": "assistant", "model": fields.get("model")}
    usage = {"input_tokens": 0, "output_tokens": 0}
    return head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
