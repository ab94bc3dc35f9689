"""How a reply's bytes come in: in one piece, or as events."""

from abc import ABC, abstractmethod

from proxy.core import exact_json
from proxy.dialects.base import Json
from proxy.dialects.document import read_json
from proxy.http import sse


class Whole:
    def _begin_body(self) -> None:
        self.error: Json | None = None
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        return b""

    def fail(self, error: Json | None) -> bytes:
        return exact_json.encode(exact_json.dumps({"error": error})) if error else self.abandon()

    def abandon(self) -> bytes:
        return b"".join(self._chunks)


class Streamed(ABC):
    """If handling an event fails, what was held and all that follows pass as they came."""

    def _begin_events(self) -> None:
        self.error: Json | None = None
        self._splitter = sse.Splitter()
        self._held: list[bytes] = []
        self._fault: Exception | None = None

    @abstractmethod
    def _event(self, raw: bytes, data: bytes | None) -> bytes: ...

    def feed(self, chunk: bytes) -> bytes:
        return self._handle(self._splitter.feed(chunk))

    def abandon(self) -> bytes:
        return b"".join(self._held) + self._splitter.pending

    def _last_event(self) -> bytes:
        """Handle an event that lacks only its blank line. One that was cut short is dropped."""
        if self._fault:
            raise self._fault
        rest = self._splitter.rest()
        return self._handle([(raw, data) for raw, data in rest if data and (data == b"[DONE]" or read_json(data))])

    def _handle(self, events: list[sse.SseEvent]) -> bytes:
        out = []
        for raw, data in events:
            try:
                out.append(raw if self._fault else self._event(raw, data))
            except Exception as fault:
                out += [*self._held, raw]
                self._fault, self._held = fault, []
        return b"".join(out)
