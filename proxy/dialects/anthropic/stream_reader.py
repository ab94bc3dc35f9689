"""The provider's side of a streamed message.

Blocks go out as they come until the first call begins, or a text ends in what may be a call. From there on they
are held until the stop reason is known, since SDKs complete cut-off arguments. A text block begins at the client
only with its first word, so that lifting a call leaves no blank one, which Anthropic would refuse on the next
turn. A later attempt's thinking is never sent.
"""

from dataclasses import dataclass, field

from proxy.core.exact_json import Verbatim
from proxy.core.text_calls.scanner import TextCallScanner
from proxy.core.values import StopReason, ToolSet
from proxy.dialects.anthropic.blocks import is_thinking, text_block
from proxy.dialects.anthropic.output import reply_of, stop_of
from proxy.dialects.anthropic.stream_writer import EndedMessage, MessageStreamWriter
from proxy.dialects.base import SEPARATOR, Json, object_of, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_json
from proxy.dialects.readers import EventReader
from proxy.http import sse


@dataclass(eq=False)
class _Block:
    start: Json
    live: bool  # it goes out as it comes
    waiting: list[tuple[Json, bytes]] = field(default_factory=list)  # its events, until it has a word to go out
    stopped: bool = False
    parts: dict[str, list[str]] = field(default_factory=dict)  # of each field that streams
    citations: list[Json] = field(default_factory=list)

    def value(self) -> Json:
        joined = {name: "".join(parts) for name, parts in self.parts.items()}
        raw = joined.pop("partial_json", "")
        block = self.start | {name: text_of(self.start.get(name)) + text for name, text in joined.items()}
        return (
            block
            | ({"input": Verbatim(raw)} if raw else {})
            | ({"citations": self.citations} if self.citations else {})
        )


class MessageStreamReader(EventReader):
    def __init__(self, writer: MessageStreamWriter, toolset: ToolSet, lift: bool) -> None:
        super().__init__()
        self._writer, self._toolset, self._lift = writer, toolset, lift
        self._blocks: list[_Block] = []
        self._by_index: dict[object, _Block] = {}
        self._current: _Block | None = None  # the live one that has not been closed
        self._scanner = TextCallScanner(toolset, lift)  # of its text
        self._usage: Json = {}
        self._ending: Json = {}
        self._error: tuple[Json, bytes] | None = None
        self._stopped, self._spaced = False, not writer.spoke

    @property
    def holding(self) -> bool:
        return super().holding or self._scanner.holding

    def end(self) -> tuple[bytes, ReceivedReply]:
        out, written = self._last_event(), object_of(self._ending.get("delta")).get("stop_reason")
        stop = stop_of(written) if self._ending and not self._error else StopReason.CUT
        values = [block.value() for block in self._blocks]
        unsent = [value for block, value in zip(self._blocks, values, strict=True) if not block.live]
        unsent = [value for value in unsent if not (self._writer.dropped and is_thinking(value))]
        prose, text_calls = self._scanner.finish(stop)
        if rest := prose + (text_calls.text if text_calls else ""):
            text_calls = text_calls if self._current is self._blocks[-1] else None
            unsent.insert(0, text_block(rest))
        elif unsent:
            self._regular &= not self._writer.is_open
        reply = reply_of(values, written, stop, text_calls)
        regular = self._regular and self._stopped and bool(self._ending) and not rest
        if reply.calls and not (self._stopped and self._ending):
            reply = reply.replace(mended=("stream",))
        error, error_event = self._error or (None, b"")
        ended = EndedMessage(tuple(unsent), text_calls, self._ending, self.unsent() if regular else None, error_event)
        return out, ReceivedReply((reply,), error, self._usage or None, ended)

    def _event(self, raw: bytes, data: bytes | None) -> bytes:
        event = read_json(data) if data else None
        if not isinstance(event, dict) or event.get("type") == "ping":
            return b"" if data == b"[DONE]" else raw  # which older vLLM sends
        match event.get("type"):
            case "content_block_delta":
                return self._delta(event, raw)
            case "content_block_start":
                return self._start(event, raw)
            case "content_block_stop":
                return self._stop(event, raw)
            case "message_start":
                self._usage = object_of(object_of(event.get("message")).get("usage"))
                first, self._writer.started = not self._writer.started, True
                return raw if first else b""
            case "message_delta":
                counts = {key: value for key, value in object_of(event.get("usage")).items() if value is not None}
                self._ending, self._usage = event, self._usage | counts
            case "message_stop":
                self._stopped = True
            case _ if event.get("error"):
                self._error = event, raw
                return b""
            case _ if not self._held:
                return raw
        return self._hold(raw)

    def _hold(self, raw: bytes) -> bytes:
        self._keep(raw)
        return b""

    def _start(self, event: Json, raw: bytes) -> bytes:
        start, out = object_of(event.get("content_block")), b""
        self._regular &= all(one.stopped for one in self._blocks[-1:]) and event.get("index") == len(self._blocks)
        if not self._held:
            out = self._flush()
        hidden = self._writer.dropped and is_thinking(start)
        live = not (self.holding or hidden or start.get("type") == "tool_use")
        block = self._by_index[str(event.get("index"))] = _Block(start, live)
        self._blocks.append(block)
        if not live:
            return out if hidden else out + self._hold(raw)
        self._current, self._scanner = block, TextCallScanner(self._toolset, self._lift)
        out += self._writer.close()
        if start.get("type") != "text" or start.get("text"):
            return out + self._writer.open() + self._renumbered(event, raw)
        block.waiting.append((event, raw))
        return out

    def _delta(self, event: Json, raw: bytes) -> bytes:
        block, delta = self._by_index.get(str(event.get("index"))), object_of(event.get("delta"))
        if block is None:
            return self._hold(raw)
        name = next((key for key in ("text", "partial_json", "thinking", "signature") if key in delta), "")
        text = text_of(delta.get(name))
        if block.live and block is not self._current and name == "text":  # llama.cpp goes back to an earlier block
            self._regular = False
            start = {"type": "content_block_start", "index": event.get("index"), "content_block": text_block("")}
            return self._start(start, sse.write(start, "content_block_start")) + self._delta(event, raw)
        if name:
            block.parts.setdefault(name, []).append(text)
        elif "citation" in delta:
            block.citations.append(delta["citation"])
        if not block.live:
            if name == "partial_json":
                self._note_arguments(raw, text)
            return b"" if self._writer.dropped and is_thinking(block.start) else self._hold(raw)
        if block is not self._current:
            return b""
        if name != "text":
            return self._begun(block) + self._renumbered(event, raw)
        if not self._spaced and text:
            text, raw, self._spaced = SEPARATOR + text, b"", True
        passed = self._scanner.feed(text)
        if not passed:
            return b""
        if passed != text or not raw:
            event = event | {"delta": delta | {"text": passed}}
            raw = sse.write(event, "content_block_delta")
        if block.waiting and passed.isspace():
            block.waiting.append((event, raw))
            return b""
        out, self._writer.spoke = self._begun(block), True
        if self._scanner.idle and event.get("index") == self._writer.index:
            self._learn_shortcut(raw, "text", block.parts["text"])
        return out + self._renumbered(event, raw)

    def _stop(self, event: Json, raw: bytes) -> bytes:
        block = self._by_index.get(str(event.get("index")))
        if block is None or not block.live:
            if block:
                block.stopped = True
            return b"" if block and self._writer.dropped and is_thinking(block.start) else self._hold(raw)
        block.stopped = True
        if block is not self._current:
            return b""
        out = self._flush()
        if self._scanner.holding:
            return self._hold(raw)
        self._current = None
        if block.waiting and not self._writer.dropped:  # the provider's own empty block
            out += self._begun(block)
        was_open, self._writer.is_open = self._writer.is_open, False
        return out + (self._renumbered(event, raw) if was_open else b"")

    def _flush(self) -> bytes:
        """The current text has ended, so what the scanner holds goes out, unless it may be a call."""
        if not self._current or not self._scanner.holding or self._scanner.may_hold_calls():
            return b""
        text = self._scanner.finish(StopReason.COMPLETE)[0]
        if self._current.waiting and self._writer.dropped and text.isspace():
            return b""
        return self._begun(self._current) + self._writer.delta("text", text)

    def _begun(self, block: _Block) -> bytes:
        waiting, block.waiting = block.waiting, []
        return self._writer.open() + b"".join(self._renumbered(*one) for one in waiting) if waiting else b""

    def _renumbered(self, event: Json, raw: bytes) -> bytes:
        if event.get("index") == self._writer.index:
            return raw
        self._regular = False
        return sse.write(event | {"index": self._writer.index}, event["type"])
