"""What the exchange needs from an API."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from proxy.core import exact_json, ids
from proxy.core.errors import ProxyError
from proxy.core.frozen import Value
from proxy.core.history.review import HistorySummary
from proxy.core.loop.commands import Prompt
from proxy.core.values import Accept, Entry, Message, ModelReply, ModelRequest, ToolSet
from proxy.dialects.base import ConversationRecord, Json
from proxy.dialects.document import Document
from proxy.dialects.layout import Layout
from proxy.dialects.stream.events import Decoder, Encoder

_CACHE_MARK = re.compile(r',\s{0,99}"cache_control"\s{0,9}:\s{0,9}\{[^{}]{0,200}\}')


class ReceivedReply(Value, frozen=True):
    choices: tuple[ModelReply, ...]
    error: Any = None  # as the provider wrote it, in place of a reply or inside its stream
    usage: Any = None
    source: Any = None  # all else that the writer needs


class Lineage(Value, frozen=True):
    """One request continues another if it has the same setting, and its history starts with the other's."""

    setting: str  # a digest of the tools, the instructions and the first question
    history: bytes  # as the agent wrote it, without what ends the list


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
    hides_tools = False  # the model may know of tools whose names stand nowhere in it
    follows: str | None = None  # the stored reply or conversation that it continues

    @abstractmethod
    def write(self, prompt: Prompt) -> bytes:
        """The body before any rewrite, which is the original one if nothing differs."""

    def given(self, field: str) -> Any:
        """A field as the agent wrote it, or None."""
        return exact_json.loads(self._document.raw(field)) if field in self.fields else None

    def lineage(self) -> Lineage:
        history, fields = self.request.history, (self.layout.history_field, "tools", self.layout.system_field)
        said, *setting = (self._document.raw(name) if name in self.fields else "" for name in fields)
        question = next((entry.user_text for entry in history if isinstance(entry, Message) and entry.user_text), "")
        # Agents move their cache marks along from turn to turn.
        said = _CACHE_MARK.sub("", said) if '"cache_control"' in said else said
        said = said.removesuffix("]").rstrip() if history else said
        return Lineage(ids.digest(*setting, self.follows or "", question), exact_json.encode(said))

    def raw_tools(self) -> str:
        return self._document.raw("tools") if self.fields.get("tools") else "[]"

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
    last_event: re.Pattern[bytes]  # of a stream, at which a client may hang up
    # For `toolmend explain`, which has a file and no route:
    owns: Callable[[Json], bool]  # a saved request
    reply_field: str  # that only its replies have
    event_sign: bytes  # that only its streams hold
    key_header: str = ""  # one that may hold the API key in place of a bearer token
