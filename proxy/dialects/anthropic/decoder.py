"""The provider's side of a streamed message.

Other servers overlap blocks, reuse or skip indices, and put deltas in blocks of the wrong type. The events that
come out of here are numbered without a gap, with each block stopped before the next one starts.
"""

from collections.abc import Sequence
from typing import Any

from proxy.core.exact_json import Verbatim
from proxy.core.values import StopReason, ToolSet
from proxy.dialects.anthropic.blocks import is_thinking
from proxy.dialects.anthropic.output import reply_of, stop_of
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.stream.events import DONE, Decoder, Ending, Event, FindCalls, Flow, Part, PartKind
from proxy.http import sse

# For each field of a delta: the kinds of block that take it, and how a block for it starts if none is open.
_DELTAS: dict[str, tuple[tuple[PartKind, ...], Json]] = {
    "text": ((PartKind.TEXT,), {"type": "text", "text": ""}),
    "thinking": ((PartKind.THOUGHT,), {"type": "thinking", "thinking": "", "signature": ""}),
    "partial_json": ((PartKind.CALL, PartKind.PROVIDER_WORK), {"type": "tool_use", "id": "", "name": "", "input": {}}),
}


class MessageDecoder(Decoder):
    def __init__(self, fields: Json, toolset: ToolSet) -> None:
        super().__init__(fields, toolset)
        self._by_index: dict[str, Part] = {}  # by the provider's own index
        self._strays: dict[tuple[str, str], Part] = {}  # blocks made for deltas that had none, by index and field
        self._open: Part | None = None
        self._usage: Json = {}
        self._closing: Json = {}
        self._error: Event | None = None
        self._stopped = self._calls_mended = False

    def decode(self, raw: bytes, data: Json) -> Sequence[Event]:
        match data.get("type"):
            case "content_block_delta":
                return self._delta(raw, data)
            case "content_block_start":
                events = self._start(raw, data)
                self._by_index[str(data.get("index"))] = self.parts[-1]
                return events
            case "content_block_stop":
                part = self._by_index.get(str(data.get("index")))
                return self._stop(raw, data) if part is self._open else ()
            case "ping":
                return (Event(raw, data, Flow.AT_ONCE),)
            case "message_start":
                return self._message_start(raw, data)
            case "message_delta":
                counts = {key: value for key, value in object_of(data.get("usage")).items() if value is not None}
                self._closing, self._usage = data, self._usage | counts
                return [*self._stop(), Event(raw, data, Flow.HELD)]
            case "message_stop":
                self._stopped = True
            case _ if data is DONE:  # which older vLLM sends
                return ()
            case _ if data.get("error") or raw.lstrip().startswith(b"event: error"):
                self._error = Event(raw, data, Flow.HELD)
            case _:
                return (Event(raw, data, Flow.IN_ORDER),)
        return (Event(raw, data, Flow.HELD),)

    def end(self, find_calls: FindCalls) -> Ending:
        written = object_of(self._closing.get("delta")).get("stop_reason")
        stop = stop_of(written) if self._closing and not self._error else StopReason.CUT
        for part in self.parts:
            part.value = part.value | _streamed_field(part)
        text_calls = find_calls(self.parts[-1], stop) if self.parts else None
        reply = reply_of([part.value for part in self.parts], written, stop, text_calls)
        regular = self._stopped == bool(self._closing) and not self._calls_mended
        if reply.calls and not (regular and self._stopped):
            reply = reply.replace(mended=("stream",))
        errors = (self._error,) if self._error else ()
        error = self._error and self._error.data
        return Ending({0: reply}, bool(self._closing), regular, self._usage or None, error, errors, self._closing)

    def _message_start(self, raw: bytes, data: Json) -> Sequence[Event]:
        message = object_of(data.get("message"))
        self._usage = object_of(message.get("usage"))
        if not message.get("stop_reason"):
            return (Event(raw, data, Flow.IN_ORDER),)
        # A call that the model's code makes comes as a whole message, with no blocks and no message_delta after it.
        self.parts += [Part(_kind(block), block, done=True) for block in objects_in(message.get("content"))]
        self._closing = {"delta": {key: message.get(key) for key in ("stop_reason", "stop_sequence")}}
        empty: Json = data | {"message": message | {"content": [], "stop_reason": None}}
        return Event(raw, data, Flow.HELD), Event(b"", empty, Flow.IN_ORDER)

    def _start(self, raw: bytes, data: Json) -> list[Event]:
        stop, block = self._stop(), object_of(data.get("content_block"))
        if block.get("type") == "tool_use" and "input" not in block:  # as from llama.cpp
            block = block | {"input": {}}
            raw, data = b"", data | {"content_block": block}
        self._open = part = Part(_kind(block), block)
        self.parts.append(part)
        if part.kind is PartKind.TEXT and (text := text_of(block.get("text"))):
            part.pieces.append(text)
            return [*stop, self._event(raw, data, Flow.TEXT, text)]
        return [*stop, self._event(raw, data, Flow.TEXT_START)]

    def _stop(self, raw: bytes = b"", data: Json | None = None) -> list[Event]:
        if not self._open:
            return []
        event = self._event(raw, data or {"type": "content_block_stop"}, Flow.TEXT_END)
        self._open.done, self._open = True, None
        return [event]

    def _delta(self, raw: bytes, data: Json) -> Sequence[Event]:
        index, delta = str(data.get("index")), object_of(data.get("delta"))
        part, started = self._by_index.get(index), list[Event]()
        name = next((key for key in _DELTAS if key in delta), "")
        if not name:
            if part and "signature" in delta:
                part.value = part.value | {"signature": delta["signature"]}
            elif part and "citation" in delta:
                part.value = part.value | {"citations": [*objects_in(part.value.get("citations")), delta["citation"]]}
            return (self._event(raw, data, Flow.IN_ORDER),) if part and part is self._open else ()
        (kinds, block), text = _DELTAS[name], text_of(delta[name])
        if part and part.kind is PartKind.CALL and part.kind in kinds and part is not self._open:
            part.pieces.append(text)
            self._calls_mended = True
            return (Event(b"", data, Flow.HELD, part, text),)
        if not part or part.kind not in kinds or part is not self._open:
            if not text:
                return ()
            self._calls_mended |= any(one.kind is PartKind.CALL for one in self.parts[-1:])
            if not self._open or self._strays.get((index, name)) is not self._open:
                started = self._start(b"", {"type": "content_block_start", "content_block": block})
                self._strays[index, name] = self.parts[-1]
        self.parts[-1].pieces.append(text)
        return [*started, self._event(raw, data, Flow.TEXT if name == "text" else Flow.IN_ORDER, text)]

    def _event(self, raw: bytes, data: Json, flow_of_text: Flow, text: str = "") -> Event:
        """An event of the latest block."""
        part, index = self.parts[-1], len(self.parts) - 1
        if not raw or data.get("index") != index:
            data = data | {"index": index}
            raw = sse.write(data, data["type"])
        flow = {PartKind.TEXT: flow_of_text, PartKind.CALL: Flow.HELD}.get(part.kind, Flow.IN_ORDER)
        return Event(raw, data, flow, part, text)


def _kind(block: Json) -> PartKind:
    if is_thinking(block):
        return PartKind.THOUGHT
    return {"text": PartKind.TEXT, "tool_use": PartKind.CALL}.get(text_of(block.get("type")), PartKind.PROVIDER_WORK)


def _streamed_field(part: Part) -> dict[str, Any]:
    if not (joined := "".join(part.pieces)):
        return {}
    if part.kind is PartKind.THOUGHT:
        return {"thinking": text_of(part.value.get("thinking")) + joined}
    return {"text": joined} if part.kind is PartKind.TEXT else {"input": Verbatim(joined)}
