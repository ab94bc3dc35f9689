"""Server-sent events, from bytes split anywhere."""

import re
from typing import Any

from proxy.core import exact_json

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"
_LF, _CR = b"\n\r"
_NAMED = re.compile(rb"event: [\w.]+\ndata: (\{[^\r\n]*\})\n\n")
_END = re.compile(rb"\r?\n\r?\n|\r\r")

SseEvent = tuple[bytes, bytes | None]  # as it came, and its data if it has any


class Splitter:
    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[SseEvent]:
        pending = self.pending
        one_line = not pending and chunk.find(_LF) == len(chunk) - 2 and _CR not in chunk
        if one_line and chunk.startswith(b"data: ") and chunk[-1] == _LF:
            return [(chunk, chunk[6:-2].strip())]
        if not pending and (named := _NAMED.fullmatch(chunk)):
            return [(chunk, named[1])]
        searched = max(len(pending) - 3, 0)
        pending += chunk
        events, start = [], 0
        for end in [found.end() for found in _END.finditer(pending, searched)]:
            events.append((raw := bytes(pending[start:end]), data_of(raw)))
            start = end
        del pending[:start]
        return events


def data_of(raw: bytes) -> bytes | None:
    lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
    data = [line[5:].strip() for line in lines if line.startswith(b"data:")]
    return b"\n".join(data) if data else None


def write(value: Any, name: str = "") -> bytes:
    label = f"event: {name}\n" if name.isprintable() and name else ""
    return exact_json.encode(f"{label}data: {exact_json.dumps(value)}\n\n")
