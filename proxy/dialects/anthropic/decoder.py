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
# The field that a block must start with, since the SDKs add its deltas to it.
_STARTS: dict[str, Json] = {"text": {"text": ""}, "thinking": {"thinking": ""}, "tool_use": {"input": {}}}


class MessageDecoder(Decoder):
    def __init__(self, fields: Json, toolset: ToolSet) -> None:
        super().__init__(fields, toolset)
        self._by_index: dict[str, Part] = {}  # by the provider's own index
        self._strays: dict[tuple[str, str], Part] = {}  # blocks made for deltas that had none, by index and field
        self._open: Part | None = None
        self._usage: Json = {}
        self._closing: Json = {}
        self._error: Event | None = None
        self._started = self._stopped = self._calls_mended = self._loose_ending = False

    def decode(self, raw: bytes, data: Json) -> Sequence[Event]:
        kind = text_of(data.get("type"))
        if kind and data is not DONE and not raw.startswith(b"event:") and b"\nevent:" not in raw:
            raw = sse.write(data, kind)  # the SDKs skip an event that has no name
        match kind:
            case "content_block_delta":
                return self._delta(raw, data)
            case "content_block_start":
                events = self._start(raw, data)
                self._by_index[str(data.get("index", len(self.parts) - 1))] = self.parts[-1]
                return events
            case "content_block_stop":
                return self._stop(raw, data) if self._part_of(data) is self._open else ()
            case "ping":
                return (Event(raw, data, Flow.AT_ONCE),)
            case "message_start":
                repeated, self._started = self._started, True
                return () if repeated else self._message_start(raw, data)
            case "message_delta":
                self._message_delta(data)
                return [*self._stop(), Event(raw, data, Flow.AFTER_VERDICT)]
            case "message_stop":
                if self._stopped:
                    return ()
                self._stopped = True
                if not self._closing and not self._error:
                    self._message_delta({"delta": {}})
                self._loose_ending |= self._open is not None
            case _ if data is DONE:  # which older vLLM sends
                return ()
            case _ if data.get("error") or kind.endswith("error") or raw.lstrip().startswith(b"event: error"):
                self._error = Event(raw, data, Flow.AFTER_VERDICT)
            case _:
                return (Event(raw, data, Flow.IN_ORDER),)
        return (Event(raw, data, Flow.AFTER_VERDICT),)

    def end(self, find_calls: FindCalls) -> Ending:
        written = object_of(self._closing.get("delta")).get("stop_reason")
        stop = stop_of(written) if self._closing and not self._error else StopReason.CUT
        for part in self.parts:
            part.value = part.value | _streamed_field(part)
        text_calls = find_calls(self.parts[-1], stop) if self.parts else None
        reply = reply_of([part.value for part in self.parts], written, stop, text_calls)
        loose = self._calls_mended or self._loose_ending or (bool(self._closing) and not self._started)
        regular = self._stopped == bool(self._closing) and not loose
        if reply.calls and not (regular and self._stopped):
            reply = reply.replace(mended=("stream",))
        errors = (self._error,) if self._error else ()
        error = self._error and self._error.data
        return Ending({0: reply}, bool(self._closing), regular, self._usage or None, error, errors, self._closing)

    def _message_delta(self, data: Json) -> None:
        """Some servers send the stop reason and the usage in an event each, or leave one of them out."""
        counts, delta = _given(data.get("usage")), object_of(data.get("delta"))
        self._loose_ending |= bool(self._closing) or not counts or not delta.get("stop_reason")
        self._usage = self._usage | counts
        self._closing = data | {
            "delta": delta | _given(self._closing.get("delta")) | _given(delta),
            "usage": object_of(data.get("usage")) | _given(self._closing.get("usage")) | counts,
        }

    def _part_of(self, data: Json) -> Part | None:
        return self._open if data.get("index") is None else self._by_index.get(str(data["index"]))

    def _message_start(self, raw: bytes, data: Json) -> Sequence[Event]:
        message = object_of(data.get("message"))
        self._usage = object_of(message.get("usage"))
        if not message.get("stop_reason"):
            return (Event(raw, data, Flow.IN_ORDER),)
        # A call that the model's code makes comes as a whole message, with no blocks and no message_delta after it.
        self.parts += [Part(_kind(block), block, done=True) for block in objects_in(message.get("content"))]
        self._closing = {"delta": {key: message.get(key) for key in ("stop_reason", "stop_sequence")}}
        empty: Json = data | {"message": message | {"content": [], "stop_reason": None}}
        return Event(raw, data, Flow.AFTER_VERDICT), Event(b"", empty, Flow.IN_ORDER)

    def _start(self, raw: bytes, data: Json) -> list[Event]:
        stop, block = self._stop(), object_of(data.get("content_block"))
        start = _STARTS.get(text_of(block.get("type")), {})
        if any(block.get(field) is None for field in start):
            block = block | start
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
        part = self._part_of(data)
        started: list[Event] = []
        # A server with one type for all deltas writes the other kinds' fields too, as null or empty.
        given = [key for key in delta if delta[key] and key != "type"] or [key for key in delta if delta[key] == ""]
        name = next((key for key in _DELTAS if key in given), "")
        if not name:
            if part and "signature" in given:
                if part.kind is not PartKind.THOUGHT and part.kind is not PartKind.PROVIDER_WORK:
                    return ()
                part.value = part.value | {"signature": delta["signature"]}
            elif part and "citation" in given:
                part.value = part.value | {"citations": [*objects_in(part.value.get("citations")), delta["citation"]]}
            return (self._event(raw, data, Flow.IN_ORDER),) if part and part is self._open else ()
        (kinds, block), text = _DELTAS[name], text_of(delta[name])
        if part and part.kind is PartKind.CALL and part.kind in kinds and part is not self._open:
            part.pieces.append(text)
            self._calls_mended = True
            return (Event(b"", data, Flow.AFTER_VERDICT, part, text),)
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
        flow = {PartKind.TEXT: flow_of_text, PartKind.CALL: Flow.AFTER_VERDICT}.get(part.kind, Flow.IN_ORDER)
        return Event(raw, data, flow, part, text)


def _given(fields: Any) -> Json:
    return {key: value for key, value in object_of(fields).items() if value is not None}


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
