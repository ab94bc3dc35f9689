"""What is gathered while one exchange runs, and whether it shows a change."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from aiohttp import StreamReader, web

from proxy.core.policy.settings import Policy
from proxy.http.bodies import inflated
from proxy.http.client import Incoming
from proxy.http.copies import CopyingReader, MessageCopy
from proxy.ops.request_trace import RequestTrace

MAX_BODY = 4_000_000
MAX_ATTEMPT_BODIES = 8_000_000  # together


@dataclass
class AttemptCopy:
    request: MessageCopy
    reply: MessageCopy | None = None


class Capture:
    trace: RequestTrace

    def __init__(self, policy: Policy, http: web.BaseRequest, body: bytes, api: str) -> None:
        self.policy, self.api, self.path, self.began = policy, api, http.raw_path, time.time()
        self.request, self.reply = MessageCopy(MAX_BODY, http.headers, body), MessageCopy(MAX_BODY)
        self.attempts: list[AttemptCopy] = []
        self.ended = False  # whether the exchange ran to its end, rather than losing its client

    def sending(self, headers: Mapping[str, str], body: bytes) -> None:
        self.attempts.append(AttemptCopy(MessageCopy(self._room(), headers, body)))

    def receiving(self, answer: Incoming) -> None:
        copy = self.attempts[-1].reply = MessageCopy(self._room(), answer.headers, status=answer.status)
        answer.content = cast(StreamReader, CopyingReader(answer.content, copy))

    def inflate(self) -> None:
        """The provider gets a compressed request in plain form, which is no change."""
        if "Content-Encoding" in self.request.headers and self.request.is_kept:
            plain = inflated(bytes(self.request.body), self.policy.limits)
            self.request = MessageCopy(MAX_BODY, self.request.headers, plain or b"")

    @property
    def size(self) -> int:
        return len(self.request.body) + len(self.reply.body) + self._attempts_size()

    @property
    def was_changed(self) -> bool:
        """The bytes decide, since some actions change nothing and some changes are reported only once."""
        if not self.attempts:
            return any(action.kind == "replay" for action in self.trace.actions)
        first = self.attempts[0]
        if len(self.attempts) > 1 or not first.request.has_body_of(self.request):
            return True
        if not first.reply or first.reply.has_body_of(self.reply):
            return False
        return self.ended or not first.reply.body.startswith(self.reply.body)

    def _attempts_size(self) -> int:
        return sum(len(one.body) for attempt in self.attempts for one in (attempt.request, attempt.reply) if one)

    def _room(self) -> int:
        return min(MAX_BODY, MAX_ATTEMPT_BODIES - self._attempts_size())
