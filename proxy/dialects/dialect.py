"""What the exchange needs from an API."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from proxy.core.errors import ProxyError
from proxy.core.history.review import HistorySummary
from proxy.core.loop.steps import Send
from proxy.core.value import Value
from proxy.core.values import Accept, Entry, ModelReply, ModelRequest, ToolSet
from proxy.dialects.base import ConversationRecord, Json


class ReceivedReply(Value, frozen=True):
    choices: tuple[ModelReply, ...]
    error: Any = None  # as the provider wrote it, in place of a reply or inside its stream
    usage: Any = None
    source: Any = None  # all else that the writer needs


class ReplyReader(Protocol):
    """Reads one attempt's reply, from bytes split anywhere."""

    wrapping: int  # bytes of the events around a call's arguments, which don't count towards its size

    def feed(self, chunk: bytes) -> bytes:
        """Take the provider's next bytes, and give those that the client may have now."""

    def end(self) -> tuple[bytes, ReceivedReply]:
        """The reply is over: what else the client may have now, and what the model said."""

    @property
    def holding(self) -> bool:
        """Whether the provider has sent more than the client has got."""

    def unsent(self) -> bytes:
        """All that the client has not been given, for when inspection fails."""


class ReplyWriter(Protocol):
    """Writes the client's one reply, however many attempts it takes. `source` is None where no reply came."""

    def keep_alive(self) -> bytes:
        """An event that says nothing, for a stream whose next real one is held back. None before it has begun."""

    def drop(self, source: Any) -> bytes:
        """An attempt won't be delivered: close whatever the client has seen begin."""

    def deliver(self, source: Any, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        """The rest of the reply. `usage` is given only if it differs from the attempt's own."""

    def fail(self, source: Any, error: Json | None) -> bytes:
        """The end of a reply that can't be completed: this error, or else the one that the attempt holds."""


class WireRequest(ABC):
    """A request's body, read. The defaults are those of an API that stores nothing."""

    request: ModelRequest
    fields: Json
    remembered = False  # a later request may build on the provider's copy of the reply
    acts = False  # the provider does more than answer it, so it is never sent twice
    follows: str | None = None  # the stored reply or conversation that it continues

    @abstractmethod
    def write(self, send: Send) -> bytes:
        """The body for the provider, which is the original one if nothing differs."""

    def resume(self, record: ConversationRecord) -> None:
        """Take up what was kept of the turns that it follows."""
        return

    def record_of(
        self, writer: Any, reply: ModelReply | None, history: list[Entry], before: HistorySummary, after: HistorySummary
    ) -> tuple[str, ConversationRecord] | None:
        """What to remember once the reply is written, and under which name."""
        return None


class ReplyFormat(Value, frozen=True):
    reader: Callable[[Any, ToolSet, bool], ReplyReader]  # from the writer, the tools, and whether to lift calls
    writer: Callable[[Json], ReplyWriter]  # from the request's fields


class Dialect(Value, frozen=True):
    path: str  # after /v1/
    error_body: Callable[[ProxyError], Json]
    read_request: Callable[[bytes], WireRequest]  # raises NotInspected
    whole: ReplyFormat
    streamed: ReplyFormat
    # For `toolmend explain`, which has a file and no route:
    owns: Callable[[Json], bool]  # a saved request
    history_field: str
    reply_field: str  # that only its replies have
    event_sign: bytes  # that only its streams hold
    key_header: str = ""  # one that may hold the API key in place of a bearer token

    def reply_format(self, request: ModelRequest) -> ReplyFormat:
        return self.streamed if request.stream else self.whole
