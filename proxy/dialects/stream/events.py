"""The events that all dialects share, and what a dialect must do to read and write them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from proxy.core.frozen import Value
from proxy.core.text_calls.endings import has_answer
from proxy.core.values import Accept, ModelReply, StopReason, TextCalls, ToolCall, ToolSet
from proxy.dialects.base import Json, object_of
from proxy.dialects.document import read_reply
from proxy.http import sse

DONE: Json = {"type": "[DONE]"}  # stands for the one event whose data is not JSON


class PartKind(Enum):
    TEXT = auto()
    THOUGHT = auto()
    CALL = auto()
    CLIENT_ACTION = auto()  # asks the client to act, other than by a call
    PROVIDER_WORK = auto()  # the provider has done it already, as with a web search


@dataclass(eq=False, slots=True)
class Part:
    """A block of Messages, an item of Responses, or a choice's text or reasoning in Chat Completions."""

    kind: PartKind
    value: Json = field(default_factory=dict)  # in the dialect's form; it is whole once the stream has ended
    pieces: list[str] = field(default_factory=list)  # of its text or its arguments
    done: bool = False  # the provider has finished it
    choice: int = 0


class Flow(Enum):
    """When an event may go out."""

    AT_ONCE = auto()  # its place among the others doesn't matter
    IN_ORDER = auto()
    TEXT_START = auto()  # with the first word, so that lifting a call leaves no blank text behind
    TEXT = auto()  # once its text is known to be prose
    TEXT_END = auto()  # with the next event, so that a later attempt's text can still be set apart
    AFTER_VERDICT = auto()  # it belongs to a call or to the reply's ending


class Event(Value, frozen=True):
    raw: bytes  # empty if it is only a share of another event, and so has to be written from its data
    data: Json | None  # None if it has none, or if only the bytes were kept
    flow: Flow
    part: Part | None = None
    text: str = ""  # the piece of text or of arguments that it adds

    def parsed(self) -> Json:
        if self.data is not None:
            return self.data
        return object_of(read_reply(sse.data_of(self.raw) or b""))


class Ending(Value, frozen=True):
    """How an attempt's stream ended."""

    replies: dict[int, ModelReply] = {}  # by the number of their choice
    complete: bool = True  # false if the stream stopped before its ending
    regular: bool = True  # what was held may go out as it came
    usage: Any = None
    error: Any = None  # as the provider wrote it
    error_events: tuple[Event, ...] = ()
    closing: Json = {}  # the closing events' fields, in the dialect's form
    hides_errors: bool = False  # the server is known to stop with no word when it can't parse a call

    def with_silence_read(self) -> "Ending":
        """A stream that just ends before any answer has lost a call that the server could not parse."""
        if self.complete or self.error or len(self.replies) != 1:
            return self
        ((choice, reply),) = self.replies.items()
        if reply.calls or reply.text_calls or (has_answer(reply.text) and not self.hides_errors):
            return self
        # Its reasoning may be cut off, so no call is lifted from it.
        return self.replace(replies={choice: reply.replace(stop=StopReason.MALFORMED, reasoning="")})


FindCalls = Callable[[Part, StopReason], TextCalls | None]


class Decoder(ABC):
    """Reads one attempt's events. Those that it gives back follow the protocol, whatever the provider sent."""

    def __init__(self, fields: Json, toolset: ToolSet) -> None:
        self.fields, self.toolset = fields, toolset
        self.parts: list[Part] = []

    @abstractmethod
    def decode(self, raw: bytes, data: Json) -> Sequence[Event]:
        """The shared events for one of the provider's."""

    @abstractmethod
    def end(self, find_calls: FindCalls) -> Ending:
        """`find_calls` gives the calls in which a text ends."""


class Encoder(ABC):
    """Writes the client's one stream, and knows what the client has seen of it."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.later_attempt = False  # the events now come from another attempt than those that went out first
        self.delivered: Json = {}  # the reply as the client got it, in an API that stores replies

    @abstractmethod
    def relay(self, event: Event) -> bytes:
        """The event as it came, or changed as much as its place in the client's stream needs."""

    def replay(self, raw: bytes, ending: Ending) -> bytes:
        """All the held events of the first attempt, which needs no change."""
        return raw

    @abstractmethod
    def begin(self) -> bytes:
        """The start of the stream, unless the client has had one."""

    @abstractmethod
    def finish_text(self, part: Part, text: str) -> bytes:
        """End a text that the client has seen begin, with these last words."""

    @abstractmethod
    def close(self, part: Part) -> bytes:
        """Whatever the client still lacks of a part once all its events have been relayed."""

    @abstractmethod
    def text(self, text: str, choice: int, in_place_of: Part | None = None) -> bytes:
        """A whole text."""

    @abstractmethod
    def call(self, call: ToolCall, choice: int, done: bool) -> bytes:
        """A whole call. It is left open unless it is `done`, since a client may run any call that is closed."""

    @abstractmethod
    def end(self, ending: Ending, verdicts: Sequence[Accept], usage: Json | None) -> bytes:
        """The events that close the stream."""

    @abstractmethod
    def fail(self, ending: Ending | None, error: Json | None) -> bytes:
        """The events that end the stream in this error, or else in the attempt's own."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """An event that says nothing, or none if the stream has not begun."""
