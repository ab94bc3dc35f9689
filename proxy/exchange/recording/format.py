"""A recording as it is stored. docs/formats.md describes it, and every later release must open version 1."""

import json
import time
from collections.abc import Iterator

import msgspec

from proxy.core.values import Action
from proxy.exchange.recording.capture import Capture
from proxy.exchange.recording.redaction import Redactor
from proxy.http.copies import MessageCopy

VERSION = 1
MAX_FILE = 16_000_000


class RecordedMessage(msgspec.Struct):
    headers: dict[str, str]
    size: int
    body: str | None  # None if it was too large to keep
    status: int = 0  # of a reply


class RecordedAttempt(msgspec.Struct):
    request: RecordedMessage
    reply: RecordedMessage | None


class Recording(msgspec.Struct):
    toolmend_recording: int  # the version; it comes first, and so marks the file
    time: str
    request_id: str
    api: str
    path: str
    upstream: str
    actions: list[Action]
    request: RecordedMessage
    attempts: list[RecordedAttempt]
    reply: RecordedMessage

    def messages(self) -> Iterator[RecordedMessage]:
        yield from (self.request, self.reply)
        yield from (one for attempt in self.attempts for one in (attempt.request, attempt.reply) if one)


def recording_of(capture: Capture) -> Recording:
    redactor = Redactor()

    def message(copy: MessageCopy) -> RecordedMessage:
        body = redactor.body(copy.body.decode(errors="replace")) if copy.is_kept else None
        return RecordedMessage(redactor.headers(copy.headers), copy.size, body, copy.status)

    recording = Recording(
        VERSION,
        time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(capture.began)),
        capture.trace.headers().get("x-toolmend-request-id", ""),
        capture.api,
        redactor.url(capture.path),
        redactor.url(capture.policy.upstream.base_url),
        capture.trace.actions,
        message(capture.request),
        [RecordedAttempt(message(one.request), message(one.reply) if one.reply else None) for one in capture.attempts],
        message(capture.reply),
    )
    for one in recording.messages():
        one.body = one.body and redactor.without_known(one.body)
        one.headers = {name: redactor.without_known(value) for name, value in one.headers.items()}
    return recording


def encode(recording: Recording) -> bytes:
    """The largest bodies are left out until the file is small enough."""
    bodies = sorted(recording.messages(), key=lambda one: len(one.body or ""))
    while len(text := json.dumps(msgspec.to_builtins(recording), indent=1)) > MAX_FILE:
        bodies.pop().body = None
    return text.encode()


def decode(content: bytes) -> Recording:
    """Raises ValueError, with the cause."""
    written = json.loads(content)
    if written["toolmend_recording"] != VERSION:
        raise ValueError(f"its version is not {VERSION}, so it needs a newer toolmend")
    return msgspec.convert(written, Recording)
