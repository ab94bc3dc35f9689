"""The client's side of a streamed message: one start, blocks one after another with no gap, and one end."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.value import Value
from proxy.core.values import Accept, TextCalls
from proxy.dialects.anthropic.output import content_for, own_message, stop_reason_for
from proxy.dialects.base import SEPARATOR, Json, object_of, text_of
from proxy.http import sse

# For each field that streams: its delta's type, the delta's own field, and what the block starts with.
_STREAMED: dict[str, tuple[str, str, object]] = {
    "text": ("text_delta", "text", ""),
    "thinking": ("thinking_delta", "thinking", ""),
    "signature": ("signature_delta", "signature", ""),
    "input": ("input_json_delta", "partial_json", {}),
}


class EndedMessage(Value, frozen=True):
    unsent: tuple[Json, ...] = ()  # blocks; if one is open at the client, the first is the rest of that
    text_calls: TextCalls | None = None
    ending: Json = {}  # the message_delta event; empty if the stream stopped before it
    held: bytes | None = None  # the events that were held, if they can go out as they came
    error_event: bytes = b""


def event(kind: str, **fields: object) -> bytes:
    return sse.write({"type": kind, **fields}, kind)


class MessageStreamWriter:
    def __init__(self, fields: Json) -> None:
        self._fields = fields
        self.started = self.dropped = self.is_open = False
        self.spoke = False  # the client has text that the next attempt's must not run into
        self.index = -1  # of the client's latest block

    def open(self) -> bytes:
        """Make way for the next block."""
        out = self.close()
        self.index, self.is_open = self.index + 1, True
        return out

    def close(self) -> bytes:
        was_open, self.is_open = self.is_open, False
        return event("content_block_stop", index=self.index) if was_open else b""

    def delta(self, field: str, value: str) -> bytes:
        kind, name, _ = _STREAMED[field]
        return event("content_block_delta", index=self.index, delta={"type": kind, name: value}) if value else b""

    def keep_alive(self) -> bytes:
        return event("ping") if self.started else b""

    def drop(self, source: EndedMessage | None) -> bytes:
        self.dropped = True
        return self.close()

    def deliver(self, source: EndedMessage | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        (verdict,), ended = verdicts, source or EndedMessage()
        changed = bool(verdict and verdict.actions)
        if ended.held is not None and not changed and not self.dropped:
            return ended.held
        out = b"" if self.started else event("message_start", message=own_message(self._fields))
        if verdict and verdict.text and self.spoke:
            verdict = verdict.replace(text=SEPARATOR + verdict.text)
        out += self.blocks(content_for(ended.unsent, verdict, ended.text_calls))
        if not ended.ending and not changed:
            return out  # the provider's stream just stopped, and the client must see that
        delta = {"stop_sequence": None} | object_of(ended.ending.get("delta"))
        delta["stop_reason"] = stop_reason_for(verdict, delta.get("stop_reason"))
        total = {"output_tokens": 0} | object_of(ended.ending.get("usage")) | (usage or {})
        ending = ended.ending | {"type": "message_delta", "delta": delta, "usage": total}
        return out + self.close() + sse.write(ending, "message_delta") + event("message_stop")

    def fail(self, source: EndedMessage | None, error: Json | None) -> bytes:
        if source and error is None:
            return source.error_event
        return event("error", error={"type": "api_error"} | (error or {}))

    def blocks(self, blocks: Sequence[Json]) -> bytes:
        out = b""
        for at, block in enumerate(blocks):
            if not at and self.is_open and block.get("type") == "text":
                out += self.delta("text", text_of(block.get("text")))
            elif block.get("text") != "":
                out += self._whole(block)
        return out

    def _whole(self, block: Json) -> bytes:
        streams = block.get("type") in ("text", "thinking") or text_of(block.get("type")).endswith("tool_use")
        fields = [field for field in _STREAMED if field in block and streams]
        out = self.open()
        start = block | {field: _STREAMED[field][2] for field in fields}
        out += event("content_block_start", index=self.index, content_block=start)
        for field in fields:
            value = block[field]
            out += self.delta(field, str(value) if isinstance(value, str) else exact_json.dumps(value))
        return out
