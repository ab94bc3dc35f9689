"""What the exchange needs from a dialect."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Repair
from proxy.core.request.mask import Mask
from proxy.core.request.plan import ModelRequest
from proxy.core.values import Accept, Entry, ModelReply, ToolCall, Turn

Json = dict[str, Any]


class NotInspected(Exception):
    """The body is relayed as it is. The message is a fixed word, fit for a metric label."""


class ConversationRecord(NamedTuple):
    """How a conversation that the provider stores goes on from one reply."""

    summary: HistorySummary = HistorySummary()
    parent: str | None = None
    items: tuple[str, ...] = ()  # to send again, where the provider's copy differs from what the client saw


class Reply(Protocol):
    """One answer to the client, made from one or more of the provider's. Bytes in, bytes out."""

    error: Json | None  # one that the provider sent in place of a reply

    def feed(self, chunk: bytes) -> bytes:
        """Take the provider's next bytes, and give those that the client may have now."""

    def end(self) -> tuple[bytes, list[ModelReply]]:
        """The provider's reply is over: what else the client may have now, and a draft for each choice."""

    def reject(self, calls: tuple[ToolCall, ...]) -> tuple[bytes, Turn]:
        """Drop what is held and expect another reply. Gives the dropped one as a turn for the history."""

    def deliver(self, verdicts: Sequence[Accept | None]) -> bytes:
        """The rest of the answer. A choice with no verdict goes out as the provider gave it."""

    def fail(self, error: Json | None) -> bytes:
        """The end of an answer that can't be completed: this error, or else the provider's own."""

    def abandon(self) -> bytes:
        """All that is held, as it came."""


class Request(Protocol):
    ask: ModelRequest
    linked: bool  # a later request may build on the provider's copy of the reply
    follows: str | None  # the stored reply or conversation that it continues

    def resume(self, link: ConversationRecord) -> None: ...

    def write(self, history: list[Entry], mask: Mask) -> bytes:
        """The body for the provider, which is the original one if nothing differs."""

    def mend(self, complaint: str) -> list[str]:
        """Apply this API's own rules for a 400 to later writes, and name them."""

    def reply(self, repair: Repair) -> Reply: ...

    def link(
        self, reply: Reply, history: list[Entry], before: HistorySummary, after: HistorySummary
    ) -> tuple[str, ConversationRecord] | None:
        """What to remember of a delivered reply, and under which name."""


def summed(total: Any, more: Any) -> Any:
    """Two usage reports as one."""
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {key: summed(total.get(key), value) for key, value in more.items()}
    if all(type(one) in (int, Decimal) for one in (total, more)):
        return total + more
    return total if more is None else more


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def object_of(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []
