"""One attempt's stream: which of its events may go out now, and which wait for the verdict.

Events go out in order, as they came. An event of text waits until the scanner knows that its text is prose. From
the first event of a call or of the ending on, all are held. Their bytes are kept so that they can be replayed if
the verdict changes nothing. Otherwise the writer ends the stream from the reply's parts.
"""

import re
import zlib
from collections import deque
from dataclasses import dataclass

from proxy.core.calls.judge import MAX_ARGUMENT_CHARS
from proxy.core.text_calls.scanner import NO_WORD_BEGUN, SIGN_STARTS, OutputScanner, TextCallScanner
from proxy.core.values import StopReason, TextCalls
from proxy.dialects.document import read_reply
from proxy.dialects.stream.events import DONE, Decoder, Ending, Event, Flow, Part, PartKind
from proxy.http import sse

PACKED_FROM = 64_000  # bytes of unsent events; those of a long call are nearly all wrapping, which compresses well
_PER_PIECE = 4  # counted for each piece of arguments, so that empty ones add up too
_TEXT_FIELD = re.compile(rb'"(?:content|reasoning_content|reasoning|text)": ?"')
_PLAIN_TEXT = re.compile(
    rb'([^"\\%s]+)%s"(?:[}\]]|, ?"\w+": ?null|, ?"obfuscation": ?"\w*")+\n\n'
    % (re.escape(SIGN_STARTS).encode(), NO_WORD_BEGUN.encode())
).fullmatch


@dataclass(slots=True)
class _Scan:
    scanner: TextCallScanner
    passed: int = 0  # characters that the scanner has let through and whose events have not gone out
    has_word: bool = False


class _UnsentBytes:
    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._latest = bytearray()
        self.size = 0  # when unpacked

    def add(self, raw: bytes) -> None:
        self.size += len(raw)
        self._latest += raw
        if len(self._latest) > PACKED_FROM:
            self._packed.append(zlib.compress(self._latest, 1))
            self._latest.clear()

    def read(self) -> bytes:
        return b"".join([*map(zlib.decompress, self._packed), self._latest])


class StreamBuffer:
    def __init__(self, decoder: Decoder, lift: bool, live: bool) -> None:
        """Unless it is `live`, all its events are held."""
        self.parts, self.live, self._decoder, self._lift = decoder.parts, live, decoder, lift
        self.ending = Ending()
        self.text_calls: dict[Part, TextCalls] = {}
        self.held: list[Event] = []  # without those of calls and of the ending, which can be written anew
        self.size = 0  # in bytes, without the events' wrapping around arguments
        self._argument_chars = 0
        self._splitter, self._unsent, self._blocked = sse.Splitter(), _UnsentBytes(), not live
        self._free_at_fault = b""  # released but never sent, and so before all that is held
        self._scans: dict[Part, _Scan] = {}
        self._queue: deque[Event] = deque()  # the first is a text that may yet prove to be a call
        self._waiting: list[Event] = []  # free to go, but only along with the next word or event
        self._shortcut: tuple[bytes, list[str]] | None = None  # how plain text's events start, and its pieces

    @property
    def holding(self) -> bool:
        return self._blocked or bool(self._queue or self._waiting)

    @property
    def unsent_size(self) -> int:
        return self._unsent.size

    @property
    def ran_away(self) -> bool:
        """Whether its calls are already too long to be delivered, so that reading on is of no use."""
        return self._argument_chars > MAX_ARGUMENT_CHARS

    def take_plain_text(self, chunk: bytes) -> bool:
        """Take a chunk that differs from the event before it only in some plain text. That needs no parsing."""
        shortcut = self._shortcut
        if shortcut and chunk.startswith(shortcut[0]) and (text := _PLAIN_TEXT(chunk, len(shortcut[0]))):
            shortcut[1].append(text[1].decode(errors="replace"))
            self.size += len(chunk)
            return True
        return False

    def feed(self, chunk: bytes) -> list[Event]:
        """Take the provider's next bytes, split anywhere, and give the events that may go out now."""
        self.size, self._shortcut = self.size + len(chunk), None
        free = self._take_all(self._splitter.feed(chunk))
        if free and free[-1].raw == chunk and not self.holding:
            self._learn_shortcut(free[-1])
        return free

    def end(self) -> Ending:
        self._block()
        # A last event that lacks only its blank line counts. One that was cut short doesn't.
        rest = sse.data_of(bytes(self._splitter.pending))
        if rest and (rest == b"[DONE]" or read_reply(rest)):
            self.held += self._take_all(self._splitter.feed(b"\n\n"))
        self.ending = self._decoder.end(self._find_calls).with_silence_read()
        return self.ending

    def unsent(self) -> bytes:
        """All that has not gone out, as it came."""
        self._block()
        return self._free_at_fault + self._unsent.read() + self._splitter.pending

    def _take_all(self, split: list[sse.SseEvent]) -> list[Event]:
        free: list[Event] = []
        for at, (raw, data) in enumerate(split):
            try:
                value = DONE if data == b"[DONE]" else read_reply(data) if data else None
                decoded = self._decoder.decode(raw, value) if isinstance(value, dict) else None
                for event in (Event(raw, None, Flow.AT_ONCE),) if decoded is None else decoded:
                    self._take(event, free)
            except Exception:  # the fault boundary will relay what `unsent` gives
                self._free_at_fault = b"".join(event.raw for event in free)
                self._block()
                self._unsent.add(b"".join(raw for raw, _ in split[at:]))
                raise
        return free

    def _take(self, event: Event, free: list[Event]) -> None:
        flow, part = event.flow, event.part
        if part and flow is Flow.TEXT:
            scan = self._scans.get(part) or self._new_scan(part)
            scan.passed += len(scan.scanner.feed(event.text))
        elif part and flow is Flow.TEXT_END and (ended := self._scans.get(part)):
            if ended.scanner.holding and not ended.scanner.may_hold_calls():
                ended.passed += len(ended.scanner.finish(StopReason.COMPLETE)[0])
        elif flow is Flow.AFTER_VERDICT:
            self._block()
            self._argument_chars += len(event.text)
            self.size -= len(event.raw) - len(event.text) - _PER_PIECE if event.text else 0
        if flow is Flow.AT_ONCE and self.live:
            free.append(event)
        elif self._blocked:
            self._hold(event)
        else:
            self._queue.append(_bytes_only(event) if self._queue else event)
            self._release(free)

    def _new_scan(self, part: Part) -> _Scan:
        toolset = self._decoder.toolset
        scanner = OutputScanner if toolset.output and part.kind is PartKind.TEXT else TextCallScanner
        return self._scans.setdefault(part, _Scan(scanner(toolset, self._lift)))

    def _release(self, free: list[Event]) -> None:
        while self._queue:
            event = self._queue[0]
            says_something = event.flow is Flow.IN_ORDER
            if event.part and event.flow is Flow.TEXT:
                scan = self._scans[event.part]
                if scan.passed < len(event.text):
                    return
                scan.passed -= len(event.text)
                says_something = scan.has_word = scan.has_word or bool(event.text.strip())
            self._waiting.append(self._queue.popleft())
            if says_something:
                free += self._waiting
                self._waiting.clear()

    def _block(self) -> None:
        self._blocked, self._shortcut = True, None
        if self._waiting or self._queue:
            for event in (*self._waiting, *self._queue):
                self._hold(event)
            self._waiting.clear()
            self._queue.clear()

    def _hold(self, event: Event) -> None:
        if self.live:
            self._unsent.add(event.raw)
        if event.flow is not Flow.AFTER_VERDICT or (event.part and event.part.kind is not PartKind.CALL):
            self.held.append(_bytes_only(event))

    def _learn_shortcut(self, event: Event) -> None:
        if event.part and event.text and (start := _TEXT_FIELD.search(event.raw)):
            scan, text = self._scans.get(event.part), _PLAIN_TEXT(event.raw, start.end())
            if text and text[1].decode(errors="replace") == event.text and (not scan or scan.scanner.idle):
                self._shortcut = event.raw[: start.end()], event.part.pieces

    def _find_calls(self, part: Part, stop: StopReason) -> TextCalls | None:
        if (scan := self._scans.get(part)) and (found := scan.scanner.calls_at_end(part.pieces, stop)):
            self.text_calls[part] = found
        return self.text_calls.get(part)


def _bytes_only(event: Event) -> Event:
    """An event's parsed form takes several times its bytes, and very many may be held."""
    return event.replace(data=None) if event.raw else event
