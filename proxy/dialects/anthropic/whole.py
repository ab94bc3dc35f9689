"""A message that comes in one piece."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import Accept, StopReason, TextCalls, ToolSet, changes_anything
from proxy.dialects.anthropic.blocks import is_thinking, leading_thinking, providers_own
from proxy.dialects.anthropic.output import content_for, own_message, reply_of, stop_of, stop_reason_for
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_reply


class WholeMessage(Value, frozen=True):
    raw: bytes = b""
    body: Json = {}
    blocks: list[Json] = []
    text_calls: TextCalls | None = None


def read_whole_message(raw: bytes, _fields: Json, toolset: ToolSet, lift: bool) -> ReceivedReply:
    body = object_of(read_reply(raw))
    if body.get("error"):
        return ReceivedReply((), body)
    if not isinstance(body.get("content"), list):
        raise NotInspected("unreadable_reply")
    blocks, written = objects_in(body["content"]), body.get("stop_reason")
    stop, last = stop_of(written), blocks[-1] if blocks else {}
    text_calls = read_text(text_of(last["text"]), stop, toolset, lift) if "text" in last else None
    reply = reply_of(blocks, written, stop, text_calls)
    if reply.calls and stop is StopReason.CUT and reply.calls[-1].source is last:
        # The server has closed the object where the model was cut off, so it is opened again.
        cut = reply.calls[-1].replace(arguments=reply.calls[-1].arguments[:-1])
        reply = reply.replace(calls=(*reply.calls[:-1], cut))
    if not all(isinstance(call.source.get("input"), dict) for call in reply.calls):
        reply = reply.replace(mended=("envelope",))
    return ReceivedReply((reply,), None, body.get("usage"), WholeMessage(raw, body, blocks, text_calls))


class WholeMessageWriter:
    delivered: Json = {}

    def __init__(self, fields: Json) -> None:
        self._fields = fields

    def deliver(
        self,
        source: WholeMessage | None,
        earlier: Sequence[WholeMessage | None],
        verdicts: Sequence[Accept],
        usage: Json | None,
    ) -> bytes:
        (verdict,), whole = verdicts, source or WholeMessage()
        if source and not earlier and not usage and not changes_anything(verdicts):
            return source.raw
        content = content_for(whole.blocks, verdict, whole.text_calls)
        if earlier:
            # Only the first attempt's thinking was made over the history that the agent will send.
            done = [block for one in earlier if one for block in providers_own(one.blocks)]
            own = [block for block in content if not is_thinking(block)]
            content = leading_thinking(earlier[0].blocks if earlier[0] else []) + done + own
        body = whole.body or own_message(self._fields)
        ending = {"content": content, "stop_reason": stop_reason_for(verdict, body.get("stop_reason"))}
        total = {"usage": object_of(body.get("usage")) | usage} if usage else {}
        return exact_json.as_bytes(body | ending | total)
