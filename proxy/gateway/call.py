"""A call on its way through the gateway's layers, and its result: the tool's answer, or why there is none."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from proxy.core import ids
from proxy.core.frozen import Value
from proxy.core.policy import mcp_names
from proxy.core.policy.settings import Fallback, Policy, ToolRules
from proxy.core.values import Action
from proxy.core.writes.idempotency import StoredAnswer
from proxy.core.writes.refusals import Correctable
from proxy.ops.request_trace import OWN_ID
from proxy.ops.telemetry import Telemetry


class ToolAnswer(ABC):
    """What the layers need to know of an answer. The rest is its transport's business."""

    is_fallback: bool = False

    @property
    @abstractmethod
    def failed(self) -> bool:
        """The tool is at fault, and another attempt may do better."""

    @property
    @abstractmethod
    def succeeded(self) -> bool:
        """An answer that blames the caller has neither failed nor succeeded."""

    @property
    @abstractmethod
    def may_have_run(self) -> bool:
        """False only if the call certainly took no effect."""

    @property
    @abstractmethod
    def retry_after(self) -> float:
        """Seconds that the tool asks to be left alone."""

    @property
    @abstractmethod
    def opening(self) -> str:
        """The start of what it says, as text."""

    @abstractmethod
    def stored(self) -> StoredAnswer | None:
        """What to keep for a repeat of the call. None if its outcome reaches the caller another way."""


@dataclass(frozen=True)
class NoAnswer:
    code: str
    message: str
    timed_out: bool = False
    retry_after: float = 0
    lock_id: str = ""  # of the lock that is in its way

    failed: ClassVar[bool] = True
    succeeded: ClassVar[bool] = False
    is_fallback: ClassVar[bool] = False
    may_have_run: ClassVar[bool] = False


class NeverSent(NoAnswer):
    """The service could not be reached."""


class OutcomeUnknown(NoAnswer):
    """It was sent, or may have been, and no whole answer came."""

    may_have_run = True


class Declined(NoAnswer):
    """The gateway itself said no."""


class KeyConflict(Declined):
    """An earlier call with the same idempotency key stands in the way."""


class KeyUnchecked(Declined):
    """The store is down, so an earlier call with the same idempotency key can't be ruled out."""

    may_have_run = True


CallResult = ToolAnswer | NoAnswer


class AttemptWatch:
    """What a transport tells of an attempt while it runs."""

    def __init__(self, call: "GatewayCall", timeout: asyncio.Timeout) -> None:
        self._call, self._timeout = call, timeout
        self._ceiling = asyncio.get_running_loop().time() + max(call.policy.limits.max_stream, call.rules.timeout)
        self.sent = False

    def sending(self) -> None:
        """Before any of it can reach the service."""
        self.sent = True
        self._call.sent.set()

    def allow(self, seconds: float) -> None:
        """It shows signs of life, so it gets this long from now, up to `limits.max_stream` in all."""
        self._timeout.reschedule(min(asyncio.get_running_loop().time() + seconds, self._ceiling))

    @property
    def timed_out(self) -> bool:
        return self._timeout.expired()


class CallTransport(Protocol):
    """One call's way to its tool, and to an answer in the form that its caller expects."""

    @property
    def may_retry(self) -> bool:
        """False once the caller has seen something that another attempt would contradict."""

    async def send(self, call: "GatewayCall", watch: AttemptWatch) -> CallResult:
        """Make one attempt, which a timeout cancels. Raises ConnectionError if the connection fails."""

    def repeated(self, stored: StoredAnswer) -> ToolAnswer: ...

    def fallback(self, fallback: Fallback) -> ToolAnswer: ...


@dataclass(frozen=True)
class Reporter:
    """For the actions of one call, which share an id in the log."""

    telemetry: Telemetry
    tool: str
    request_id: str

    def __call__(self, rule: str, detail: str = "") -> None:
        self.telemetry.report(Action("gateway", rule, self.tool, detail), self.request_id)


class OnceKey(Value, frozen=True):
    """What a call has beside its key, if that comes from `once`."""

    correctable: Correctable
    by: Mapping[str, str]
    former: str  # the key that version 1 would have given it
    former_payload: str


@dataclass(frozen=True)
class GatewayCall:
    tool: str
    rules: ToolRules
    policy: Policy
    transport: CallTransport
    credential: str
    key: str | None  # the caller's own idempotency key, which takes a lock
    payload: str  # a digest that is the same for a repeat of the same call
    report: Reporter
    make_room: Callable[[int], Awaitable[None]]  # waits until an answer of that many bytes may be held
    service: str = ""  # the name of a breaker that it shares with the other tools of its service
    has_breaker: bool = True
    once: OnceKey | None = None
    refusal: Declined | None = None  # if it has no key, and must not run without one
    sent: asyncio.Event = field(default_factory=asyncio.Event)  # set once any attempt may have reached the service
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)  # set once no further attempt is wanted
    failures: list[CallResult] = field(default_factory=list)  # the last attempt that failed, if any did

    @property
    def writes(self) -> bool:
        return self.rules.effect == "write"

    @property
    def reply_headers(self) -> dict[str, str]:
        """A reply that a lock may have caused names its request, which leads to the lock."""
        return {OWN_ID: self.report.request_id} if self.key is not None or self.refusal else {}

    def outcome_unknown(self, code: str, what: str, timed_out: bool = False) -> OutcomeUnknown:
        warning = "; the write may have happened" if self.writes else ""
        return OutcomeUnknown(code, f"{self.tool} {what}{warning}", timed_out)

    def answer_too_large(self) -> OutcomeUnknown:
        return self.outcome_unknown("tool_response_too_large", "answered with more than limits.max_body")


Layer = Callable[[GatewayCall], Awaitable[CallResult]]


def caller_of(credential: str, cookie_headers: Iterable[str], tool: str) -> str:
    """A digest of the client's own credential and cookies. Only the same caller gets the answer that its key stored."""
    cookies = "; ".join(cookie_headers)
    if not cookies and mcp_names.split(tool):
        return credential  # as version 1 of the records names this caller
    return ids.digest(credential, cookies)
