"""Shortening a result. The same text and limit always give the same answer, so prompt caches keep working."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from proxy.core import exact_json

MAX_JSON_CHARS = 8_000_000
MAX_DEPTH = 8  # what must be cut below this level becomes a string, since each level measures it anew
_MARKER_ROOM = 44
_RANGE_ROOM = 44
_SMALLEST = 60
_MAX_PATH = 60
_NAMES_PATH_FROM = 400  # characters of room
_MARKER_END = re.compile(r"(\[…\d+ (?:of \d+ )?(?:items|characters) cut[^…]{0,400})…\]")
_ERROR_EDGE = 20_000
_SMALLEST_BLOB = 1000  # characters
# It may be in one piece, or in lines of equal length.
_BLOB = re.compile(
    rf"(?<![\w+/\\-])(?:[\w+/-]{{{_SMALLEST_BLOB},}}+|(?:[A-Za-z0-9+/]{{64,76}}(?:\r?\n|(?:\\r)?\\n)){{14,}}+[A-Za-z0-9+/]*+)={{0,2}}",
    re.ASCII,
)
# A table that turns each byte which a blob may hold into "x" and any other into a space, and how each blob then opens.
_BLOB_BYTES, _BLOB_OPENING = bytes(b"x "[not re.match(rb"[\w+/-]", bytes([one]))] for one in range(256)), b"x" * 64
_PYTHON_FRAME = re.compile(r'\s+File "')
# This takes far more for a frame than frames.py does, since a frame that stayed could push out the root cause.
_NOISE = re.compile(
    r"\s+at .*(?:[(<]|:\d|line \d)|\s+from \S+:\d|\s*\.\.\. \d+ (?:more|common)|\s*\[Previous line repeated"
    r"|Traceback \(most recent|During handling of the above|The above exception was"
    r"|\s*For (?:more|further) information|\s*--- End of|\t/\S+\.go:\d|#\d+ /|\s*\Z"
)

Shorten = Callable[[str, int], str]
Fit = Callable[[Any, int, str], str]  # a value, its room and its label


def shorten_result(text: str, limit: int, advice: str = "") -> str:
    """Head and tail. JSON stays JSON. The first marker ends in the advice, if there is room for that."""
    if len(text) <= limit or not advice or limit < 2 * (len(advice) + _RANGE_ROOM):
        return _shorten(text, limit, clip)
    escaped = exact_json.dumps(advice)[1:-1]
    short = _shorten(text, limit - len(escaped) - _RANGE_ROOM, clip)
    if is_bracketed(text) and short != clip(text, limit - len(escaped) - _RANGE_ROOM):
        return _MARKER_END.sub(lambda found: f"{found[1]}. {escaped}…]", short, count=1)
    head, tail = _kept(len(text), limit - len(escaped) - _RANGE_ROOM, 0.6)
    end = len(text) - tail
    return f"{text[:head]} […{end - head} characters cut, from offset {head} to {end}. {advice}…] {text[end:]}"


def shorten_error(text: str, limit: int, note: str = "", advice: str = "") -> str:
    """Status, message and root cause without the frames, and then the note. The advice goes as in a result."""
    note = note[: limit // 2]
    room = limit - len(note) - 1 if note else limit
    if note and text.lstrip().startswith("{"):
        room = max(limit - len(_note_member(note)), 0)
    escaped = exact_json.dumps(advice)[1:-1]
    if not advice or room < 2 * len(escaped) + _SMALLEST:
        return with_note(_shorten(text, room, _condense), note)
    short = _shorten(text, room - len(escaped) - 2, _condense)
    return with_note(_MARKER_END.sub(lambda found: f"{found[1]}. {escaped}…]", short, count=1), note)


def with_note(text: str, note: str) -> str:
    """A JSON object takes the note as a member, and so stays JSON."""
    if not note:
        return text
    fields = exact_json.as_object(text) if text.lstrip().startswith("{") else None
    return text.rstrip()[:-1] + _note_member(note) if fields and "note" not in fields else f"{text}\n{note}"


def _note_member(note: str) -> str:
    return f',"note":{exact_json.dumps(note)}}}'


def clip(text: str, limit: int, head_share: float = 0.6) -> str:
    if len(text) <= limit:
        return text
    head, tail = _kept(len(text), limit, head_share)
    if head + tail < 2:
        return text[:limit]
    return text[:head] + _marker(len(text) - head - tail) + text[len(text) - tail :]


def _kept(length: int, limit: int, head_share: float) -> tuple[int, int]:
    room = limit - len(_marker(length))
    return int(room * head_share), room - int(room * head_share)


def is_bracketed(text: str) -> bool:
    bare = text.strip()
    return bare[:1] + bare[-1:] in ("{}", "[]", '""')


def _marker(count: int) -> str:
    return f" […{count} characters cut…] "


def _shorten(text: str, limit: int, shorten: Shorten) -> str:
    if len(text) <= limit:
        return text
    if not is_bracketed(text):
        return shorten(text, limit)
    if len(text) > MAX_JSON_CHARS:
        return _string(text, limit, shorten)
    try:
        return _fit(exact_json.loads(text), limit, shorten)
    except exact_json.UNREADABLE:
        return shorten(text, limit)


def _condense(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    lines = text.splitlines()
    if len(text) > 2 * _ERROR_EDGE and len(lines) > 400:
        lines = [*lines[:200], *(line for line in lines[200:-200] if line.startswith("Caused by")), *lines[-200:]]
    kept, in_frame = [], False
    for line in lines:
        in_frame = bool(_PYTHON_FRAME.match(line, 0, 200)) or (in_frame and line.startswith("    "))
        if not in_frame and not _NOISE.match(line, 0, 200):
            kept.append(line)
    short = "\n".join(dict.fromkeys(kept))
    if len(kept) == len(lines) or not short:
        return clip(text, limit, 0.5)
    marker = _marker(len(text) - len(short)).rstrip()
    return clip(short, max(limit - len(marker), 0), 0.5) + marker[:limit]


def _whole(value: Any, room: int) -> str | None:
    """The value as JSON if that fits, at a cost bounded by `room`."""
    if not isinstance(value, dict | list):
        text = None if isinstance(value, str) and len(value) > room else exact_json.dumps(value)
        return text if text and len(text) <= room else None
    parts, left = [], room - 1
    for key, inner in value.items() if isinstance(value, dict) else ((None, one) for one in value):
        label = "" if key is None else exact_json.dumps(key) + ":"
        part = _whole(inner, left - len(label) - 1) if left > 0 else None
        if part is None:
            return None
        parts.append(label + part)
        left -= len(parts[-1]) + 1
    return _bracketed(value, parts) if room >= 2 else None


def _bracketed(value: Any, parts: list[str]) -> str:
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ",".join(parts)


def _fit(value: Any, room: int, shorten: Shorten, depth: int = 0, path: str = "") -> str:
    if (text := _whole(value, room)) is not None:
        return text
    if isinstance(value, str):
        return _string(value, room, shorten)
    if room < _SMALLEST or not isinstance(value, dict | list):
        return '"…"'
    if depth == MAX_DEPTH:
        return _string(exact_json.dumps(value), room, shorten)

    def fit(inner: Any, room: int, label: str) -> str:
        step = f".{label[1:-2]}" if label else "[]"
        return _fit(inner, room, shorten, depth + 1, path + step)

    if isinstance(value, list):
        return _bracketed(value, _ends([("", one) for one in _edges(value, room)], len(value), room, fit, path))
    members = [(exact_json.dumps(key) + ":", value[key]) for key in _edges(list(value), room)]
    shared = _shared(members, room, fit) if len(members) == len(value) else None
    return _bracketed(value, shared or _ends(members, len(value), room, fit, path))


def _edges(items: list[Any], room: int) -> list[Any]:
    """No more items than could possibly fit, from both ends."""
    return items if len(items) <= room else items[: room // 2] + items[-(room // 2) :]


def _string(text: str, room: int, shorten: Shorten) -> str:
    limit = room - 2
    while len(written := exact_json.dumps(shorten(text, limit))) > room and limit > 0:
        limit = min(limit - 1, limit * room // len(written))
    return written


def _shared(members: list[tuple[str, Any]], room: int, fit: Fit) -> list[str] | None:
    """Every key of an object: small values whole, and the large ones share what is left."""
    left = room - 1 - sum(len(label) + 1 for label, _ in members)
    small = [_whole(value, left // len(members)) for _, value in members]
    left -= sum(len(text) for text in small if text)
    large = small.count(None)
    if left < _SMALLEST * max(large, 1):
        return None
    parts = []
    for (label, value), text in zip(members, small, strict=True):
        if text is None:
            text = fit(value, left // large, label)
            left, large = left - len(text), large - 1
        parts.append(label + text)
    return parts


def _ends(members: Sequence[tuple[str, Any]], count: int, room: int, fit: Fit, path: str) -> list[str]:
    """The first and last members that fit, and between them one that says how many are gone, and from where."""
    where = f" from {path.removeprefix('.')[-_MAX_PATH:]}" if path and room >= _NAMES_PATH_FROM else ""
    of = f"of {count} " if room >= _NAMES_PATH_FROM else ""
    left = room - _MARKER_ROOM - len(of) - len(exact_json.dumps(where)[1:-1])
    if count <= 3 and (shared := _shared(list(members), room, fit)):
        return shared
    head = _taken(members, left * 2 // 3)
    if not head and left * 2 // 3 - len(members[0][0]) > _SMALLEST:
        label, value = members[0]
        head = [label + fit(value, left * 2 // 3 - len(label) - 1, label)]
    tail = _taken(members[len(head) :][::-1], left - sum(len(part) + 1 for part in head))
    gone = exact_json.dumps(f"[…{count - len(head) - len(tail)} {of}items cut{where}…]")
    return [*head, '"…":' + gone if members[0][0] else gone, *tail[::-1]]


def _taken(members: Sequence[tuple[str, Any]], room: int) -> list[str]:
    parts = []
    for label, value in members:
        text = _whole(value, room - len(label) - 1)
        if text is None:
            break
        parts.append(label + text)
        room -= len(parts[-1]) + 1
    return parts


def size_of(text: str) -> int:
    """In bytes, which follow tokens more closely than characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def without_blobs(text: str) -> str:
    """A model can read nothing in base64. JSON stays JSON."""
    if len(text) <= _SMALLEST_BLOB:
        return text
    # The pattern is tried only where a blob may open. One search of a huge text would hold up every other request.
    runs = text.encode("ascii", "replace").translate(_BLOB_BYTES) + b" "
    pieces, copied, at = list[str](), 0, 0
    while (at := runs.find(_BLOB_OPENING, at)) >= 0:
        found = _BLOB.match(text, at)
        if found and (len(set(found[0][:2000])) > 40 or text.endswith(";base64,", 0, at)):
            pieces += text[copied:at], f"[…{len(found[0])} characters cut, of base64…]"
            copied = found.end()
        at = found.end() if found else runs.index(b" ", at)
    return "".join((*pieces, text[copied:]))
