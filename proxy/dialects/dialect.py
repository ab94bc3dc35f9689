"""What the exchange needs from an API."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from proxy.core.errors import ProxyError
from proxy.core.history.review import HistorySummary
from proxy.core.loop.commands import Prompt
from proxy.core.value import Value
from proxy.core.values import Accept, Adaptation, Entry, ModelReply, ModelRequest, ToolSet
from proxy.dialects.adapting.layout import Layout
from proxy.dialects.adapting.request import adapted, cause_for
from proxy.dialects.base import ConversationRecord, Json
from proxy.dialects.document import Document
from proxy.dialects.stream.events import Decoder, Encoder


class ReceivedReply(Value, frozen=True):
    choices: tuple[ModelReply, ...]
    error: Any = None  # as the provider wrote it, in place of a reply or inside its stream
    usage: Any = None
    source: Any = None  # all else that the writer needs


class ReplyWriter(Protocol):
    """Writes the client's one reply, however many attempts it took."""

    @property
    def delivered(self) -> Json:
        """The reply as the client got it, in an API that stores replies."""

    def deliver(self, source: Any, earlier: Sequence[Any], verdicts: Sequence[Accept], usage: Json | None) -> bytes:
        """All that the client still lacks of an attempt's reply.

        `earlier` has the sources of the replies before it, which were not delivered. A source is None where no reply
        came. `usage` is given only if it differs from the attempt's own.
        """


class WireRequest(ABC):
    """A request's body, read. The defaults are those of an API that stores nothing."""

    request: ModelRequest
    fields: Json
    layout: Layout
    _body: bytes
    _document: Document
    remembered = False  # a later request may build on the provider's copy of the reply
    deferred = False  # its reply is fetched later, by a route that is only relayed
    follows: str | None = None  # the stored reply or conversation that it continues

    def write(self, prompt: Prompt) -> bytes:
        """The body for the provider, which is the original one if nothing differs."""
        body = self._write(prompt)
        return adapted(body, prompt.adaptations, self.layout, self.request) if prompt.adaptations else body

    @abstractmethod
    def _write(self, prompt: Prompt) -> bytes:
        """The body without the prompt's adaptations."""

    def cause_for(self, adaptation: Adaptation) -> frozenset[str]:
        """Digests of what the adaptation would change in the agent's request. With none it is of no use."""
        return cause_for(adaptation, self._body, self._document, self.layout, self.request)

    def size_beside_history(self) -> int:
        return self._document.size_beside("messages", "input")

    def resume(self, record: ConversationRecord) -> None:
        """Take up what was kept of the turns that it follows."""
        return

    def record_of(
        self,
        delivered: Json,
        rewritten: bool,
        reply: ModelReply | None,
        history: list[Entry],
        before: HistorySummary,
        after: HistorySummary,
    ) -> tuple[str, ConversationRecord] | None:
        """What to remember once the reply is written, and under which name.

        The delivered reply is `rewritten` if it differs from the provider's copy.
        """
        return None


class Dialect(Value, frozen=True):
    path: str  # after /v1/
    error_body: Callable[[ProxyError], Json]
    read_request: Callable[[bytes], WireRequest]  # raises NotInspected
    # From a whole reply's bytes, the request's fields, its tools, and whether to lift calls. Raises NotInspected.
    read_reply: Callable[[bytes, Json, ToolSet, bool], ReceivedReply]
    whole_writer: Callable[[Json], ReplyWriter]  # from the request's fields, as are the next two
    decoder: Callable[[Json, ToolSet], Decoder]
    encoder: Callable[[Json], Encoder]
    # For `toolmend explain`, which has a file and no route:
    owns: Callable[[Json], bool]  # a saved request
    reply_field: str  # that only its replies have
    event_sign: bytes  # that only its streams hold
    key_header: str = ""  # one that may hold the API key in place of a bearer token
