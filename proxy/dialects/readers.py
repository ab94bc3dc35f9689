"""How a reply's bytes come in: in one piece, or as events."""

import re
import zlib
from abc import ABC, abstractmethod
from typing import Any

from proxy.core.text_calls.scanner import NO_WORD_BEGUN, SIGN_STARTS
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, object_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_json
from proxy.http import sse

MAX_HELD = 2_000_000  # bytes of events that are kept as they came; past this the writer writes them anew
_PER_PIECE = 4  # counted for each piece of arguments, so that empty ones add up too
_TEXT_FIELD = re.compile(rb'"(content|reasoning_content|reasoning|text)": ?"')
_PLAIN = re.compile(
    rb'([^"\\%s]+)%s"(?:[}\]]|, ?"\w+": ?null|, ?"obfuscation": ?"\w*")+\n\n'
    % (re.escape(SIGN_STARTS).encode(), NO_WORD_BEGUN.encode())
).fullmatch


class WholeReader(ABC):
    holding, wrapping = True, 0

    def __init__(self, _writer: Any, toolset: ToolSet, lift: bool) -> None:
        self._toolset, self._lift = toolset, lift
        self._chunks: list[bytes] = []

    @abstractmethod
    def _read(self, raw: bytes, body: Json) -> ReceivedReply: ...

    def feed(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        return b""

    def end(self) -> tuple[bytes, ReceivedReply]:
        raw = self.unsent()
        return b"", self._read(raw, object_of(read_json(raw)))

    def unsent(self) -> bytes:
        return b"".join(self._chunks)


class ErrorReader:
    """For a body whose status says that it is an error, in any API."""

    holding, wrapping = True, 0

    def __init__(self) -> None:
        self._body = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._body += chunk
        return b""

    def end(self) -> tuple[bytes, ReceivedReply]:
        return b"", ReceivedReply((), read_json(self.unsent()) or {})

    def unsent(self) -> bytes:
        return bytes(self._body)


class EventReader(ABC):
    def __init__(self) -> None:
        self._splitter = sse.Splitter()
        self._held: list[bytes] = []
        self._held_size = self.wrapping = 0
        self._packer: Any = None  # of the events past MAX_HELD, which only a fault would need
        self._packed, self._unhandled = bytearray(), b""
        self._regular = True  # every event has either gone out or is held, as it came
        self._shortcut: tuple[bytes, list[str]] | None = (
            None  # how an event of plain text starts, and where its text goes
        )

    @abstractmethod
    def _event(self, raw: bytes, data: bytes | None) -> bytes:
        """Take one event, and give what the client may have now."""

    def feed(self, chunk: bytes) -> bytes:
        if not self._splitter.pending and self._is_plain_text(chunk):
            return chunk
        return self._handle(self._splitter.feed(chunk))

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def unsent(self) -> bytes:
        held = b"".join(self._held)
        if self._packer:
            self._packed += self._packer.flush(zlib.Z_SYNC_FLUSH)
            held += zlib.decompressobj().decompress(self._packed)
        return held + self._unhandled + self._splitter.pending

    def _keep(self, raw: bytes) -> None:
        self._held_size += len(raw)
        if self._held_size > MAX_HELD and self._held:
            self._packer, self._regular = self._packer or zlib.compressobj(1), False
            self._packed += self._packer.compress(raw)
        else:
            self._held.append(raw)

    def _note_arguments(self, raw: bytes, piece: str) -> None:
        self.wrapping += len(raw) - len(piece) - _PER_PIECE

    def _learn_shortcut(self, raw: bytes, field: str, texts: list[str]) -> None:
        """Events that start as this one does, up to its text, and end as plain text does need no parsing."""
        start = _TEXT_FIELD.search(raw)
        if start and start[1] == field.encode() and _PLAIN(raw, start.end()):
            self._shortcut = raw[: start.end()], texts

    def _is_plain_text(self, event: bytes) -> bool:
        """If it is, its text is noted."""
        shortcut = self._shortcut
        if shortcut and event.startswith(shortcut[0]) and (text := _PLAIN(event, len(shortcut[0]))):
            shortcut[1].append(text[1].decode(errors="replace"))
            return True
        return False

    def _last_event(self) -> bytes:
        """Handle an event that lacks only its blank line. One that was cut short is dropped."""
        rest = self._splitter.rest()
        return self._handle([(raw, data) for raw, data in rest if data and (data == b"[DONE]" or read_json(data))])

    def _handle(self, events: list[sse.SseEvent]) -> bytes:
        out = []
        try:
            for raw, data in events:
                if not self._is_plain_text(raw):
                    self._shortcut = None
                    raw = self._event(raw, data)
                out.append(raw)
        except Exception:
            self._held[:0], self._unhandled = out, b"".join(raw for raw, _ in events[len(out) :])  # for `unsent`
            raise
        return b"".join(out)
