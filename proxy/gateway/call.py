"""A call on its way through the gateway's layers, and its result: the tool's answer, or why there is none."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from proxy.core.policy.settings import Fallback, Policy, ToolRules
from proxy.core.resilience.idempotency import StoredAnswer


class ToolAnswer(ABC):
    """What the layers need to know of an answer. The rest is its transport's business."""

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

    @abstractmethod
    def stored(self) -> StoredAnswer:
        """What to keep for a repeat of the call."""


@dataclass(frozen=True)
class NoAnswer:
    code: str
    message: str
    timed_out: bool = False
    retry_after: float = 0

    failed: ClassVar[bool] = True
    succeeded: ClassVar[bool] = False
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


class CallTransport(Protocol):
    """One call's way to its tool, and to an answer in the form that its caller expects."""

    async def send(self, call: "GatewayCall", on_sending: Callable[[], None]) -> CallResult:
        """Make one attempt, which a timeout cancels.

        Calls `on_sending` before any of it can reach the service, and raises ConnectionError if the connection fails.
        """

    def repeated(self, stored: StoredAnswer) -> ToolAnswer: ...

    def fallback(self, fallback: Fallback) -> ToolAnswer: ...


@dataclass(frozen=True)
class GatewayCall:
    tool: str
    rules: ToolRules
    policy: Policy
    transport: CallTransport
    credential: str
    key: str | None  # the caller's own idempotency key, which takes a lock
    payload: str  # a digest that is the same for a repeat of the same call
    report: Callable[[str], None]
    sent: asyncio.Event = field(default_factory=asyncio.Event)  # set once any attempt may have reached the service

    @property
    def writes(self) -> bool:
        return self.rules.effect == "write"

    def outcome_unknown(self, code: str, what: str, timed_out: bool = False) -> OutcomeUnknown:
        warning = "; the write may have happened" if self.writes else ""
        return OutcomeUnknown(code, f"{self.tool} {what}{warning}", timed_out)


Layer = Callable[[GatewayCall], Awaitable[CallResult]]
