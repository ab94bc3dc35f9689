"""The client's side of a streamed message: one start, blocks one after another with no gap, and one end."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.values import Accept, ToolCall
from proxy.dialects.anthropic.blocks import text_block, write_call
from proxy.dialects.anthropic.output import own_message, stop_reason_for
from proxy.dialects.base import Json, object_of, text_of
from proxy.dialects.stream.events import Encoder, Ending, Event, Part, PartKind
from proxy.http import sse

# For each field that streams: its delta's type, the delta's own field, and what the block starts with.
_STREAMED: dict[str, tuple[str, str, object]] = {
    "text": ("text_delta", "text", ""),
    "thinking": ("thinking_delta", "thinking", ""),
    "signature": ("signature_delta", "signature", ""),
    "input": ("input_json_delta", "partial_json", {}),
}


class MessageEncoder(Encoder):
    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._started = self._is_open = self._wrote_call = False
        self._index = -1  # of the client's latest block
        self._latest: Part | None = None
        self._begun: set[Part] = set()

    def relay(self, event: Event) -> bytes:
        data, part = event.parsed(), event.part
        kind = text_of(data.get("type"))
        if kind == "message_start":
            first, self._started = not self._started, True
            return (event.raw or sse.write(data, kind)) if first else b""
        if not part:
            return event.raw
        if self._is_void(part):
            return b""
        if kind == "content_block_start":
            self._index, self._latest = self._index + 1, part
            self._begun.add(part)
        self._is_open = kind != "content_block_stop"
        raw = event.raw if data.get("index") == self._index else sse.write(data | {"index": self._index}, kind)
        return self.begin() + raw

    def begin(self) -> bytes:
        first, self._started = not self._started, True
        return _event("message_start", message=own_message(self.fields)) if first else b""

    def finish_text(self, part: Part, text: str) -> bytes:
        return self._delta("text", text) + self._stop() if part is self._latest and self._is_open else b""

    def close(self, part: Part) -> bytes:
        if part in self._begun or self._is_void(part):
            return self._stop() if part is self._latest else b""
        return self._whole(part.value) + self._stop()

    def text(self, text: str, choice: int, in_place_of: Part | None = None) -> bytes:
        return self._whole(text_block(text)) + self._stop()

    def call(self, call: ToolCall, choice: int, done: bool) -> bytes:
        self._wrote_call = True
        return self._whole(write_call(call)) + (self._stop() if done else b"")

    def end(self, ending: Ending, verdicts: Sequence[Accept], usage: Json | None) -> bytes:
        delta = {"stop_sequence": None} | object_of(ending.closing.get("delta"))
        delta["stop_reason"] = stop_reason_for(verdicts[0], delta.get("stop_reason"))
        total = {"output_tokens": 0} | object_of(ending.closing.get("usage")) | (usage or {})
        closing = ending.closing | {"type": "message_delta", "delta": delta, "usage": total}
        return self._stop() + sse.write(closing, "message_delta") + _event("message_stop")

    def fail(self, ending: Ending | None, error: Json | None) -> bytes:
        if ending and error is None:
            return b"".join(event.raw for event in ending.error_events)
        return _event("error", error={"type": "api_error"} | (error or {}))

    def keep_alive(self) -> bytes:
        return _event("ping") if self._started else b""

    def _is_void(self, part: Part) -> bool:
        """Thinking is bound to all that came before it, so it is void after hidden turns or a call written anew."""
        return part.kind is PartKind.THOUGHT and part not in self._begun and (self.later_attempt or self._wrote_call)

    def _whole(self, block: Json) -> bytes:
        streams = block.get("type") in ("text", "thinking") or text_of(block.get("type")).endswith("tool_use")
        fields = [field for field in _STREAMED if field in block and streams]
        out = self._stop()
        self._index, self._is_open, self._latest = self._index + 1, True, None
        start = block | {field: _STREAMED[field][2] for field in fields}
        out += _event("content_block_start", index=self._index, content_block=start)
        for field in fields:
            value = block[field]
            out += self._delta(field, str(value) if isinstance(value, str) else exact_json.dumps(value))
        return out

    def _delta(self, field: str, value: str) -> bytes:
        kind, name, _ = _STREAMED[field]
        return _event("content_block_delta", index=self._index, delta={"type": kind, name: value}) if value else b""

    def _stop(self) -> bytes:
        was_open, self._is_open = self._is_open, False
        return _event("content_block_stop", index=self._index) if was_open else b""


def _event(kind: str, **fields: object) -> bytes:
    return sse.write({"type": kind, **fields}, kind)
