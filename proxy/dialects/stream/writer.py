"""The client's one stream, however many attempts it takes."""

from collections import defaultdict
from collections.abc import Sequence

from proxy.core.text_calls.scanner import without_text_calls
from proxy.core.values import Accept, ModelReply, changes_anything
from proxy.dialects.base import SEPARATOR, Json, calls_by_source
from proxy.dialects.stream.buffer import StreamBuffer
from proxy.dialects.stream.events import Encoder, Ending, Event, Flow, Part, PartKind

_OWN_ENDING = Ending({0: ModelReply()})


class StreamWriter:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self.keep_alive = encoder, encoder.keep_alive
        self._showing: StreamBuffer | None = None  # the attempt whose events the client has been getting
        self._abandoned: set[StreamBuffer] = set()
        self._begun: set[Part] = set()  # the parts that the client has seen begin

    @property
    def delivered(self) -> Json:
        return self._encoder.delivered

    def passes_as_it_is(self, buffer: StreamBuffer) -> bool:
        """Whether this attempt's events need no change to follow what the client has."""
        return buffer is self._showing and not self._encoder.later_attempt

    def relay(self, buffer: StreamBuffer, events: Sequence[Event]) -> bytes:
        """Events that go out as they come."""
        if not events:
            return b""
        out = b"" if buffer is self._showing else self._turn_to(buffer, (), has_text=True)
        return out + self._relayed(events)

    def deliver(
        self,
        source: StreamBuffer | None,
        earlier: Sequence[StreamBuffer | None],
        verdicts: Sequence[Accept],
        usage: Json | None,
    ) -> bytes:
        ending, encoder = source.ending if source else _OWN_ENDING, self._encoder
        by_choice = dict(zip(ending.replies, verdicts, strict=True))
        out = b"" if source is self._showing else self._turn_to(source, earlier, _has_text(source, verdicts[0]))
        as_it_came = not (encoder.later_attempt or usage or changes_anything(verdicts))
        if source and source.live and ending.regular and as_it_came:
            return out + encoder.replay(source.unsent(), ending)
        held = _by_part(source)
        out += self._relayed(held[None]) + encoder.begin()
        for choice, verdict in by_choice.items():
            out += self._rest_of_choice(source, ending, held, choice, verdict)
        mended = any(verdict.ends_reply for verdict in verdicts)
        # If the provider's stream just stopped, the client must see that.
        return out + encoder.end(ending, verdicts, usage) if ending.complete or mended else out

    def fail(self, source: StreamBuffer | None, error: Json | None) -> bytes:
        """End in this error, or else in the attempt's own. Its text goes out first, but none of its calls."""
        if source is None:
            return self._encoder.fail(None, error)
        out = b""
        if self._showing in (source, None):
            out = self.relay(source, [event for event in source.held if event.flow is not Flow.AFTER_VERDICT])
        return out + self._encoder.fail(source.ending, error)

    def _relayed(self, events: Sequence[Event]) -> bytes:
        out = []
        for event in events:
            if event.part:
                self._begun.add(event.part)
            out.append(self._encoder.relay(event))
        return b"".join(out)

    def _turn_to(self, buffer: StreamBuffer | None, earlier: Sequence[StreamBuffer | None], has_text: bool) -> bytes:
        out = b""
        for other in (self._showing, *earlier):
            if other and other not in self._abandoned:
                self._abandoned.add(other)
                out += self._abandon(other, has_text)
                self._encoder.later_attempt = True
        self._showing = buffer
        return out

    def _abandon(self, buffer: StreamBuffer, text_follows: bool) -> bytes:
        """Close what the client has seen begin. It also gets what the provider has done, which nothing undoes."""
        held = _by_part(buffer)
        out = self._relayed(held[None])
        for part in buffer.parts:
            if part.kind is PartKind.TEXT:
                out += self._prose(buffer, part, held[part], SEPARATOR * text_follows) if part in self._begun else b""
            elif part in self._begun or part.kind is PartKind.PROVIDER_WORK:
                out += self._relayed(held[part]) + self._encoder.close(part)
        return out

    def _rest_of_choice(
        self,
        buffer: StreamBuffer | None,
        ending: Ending,
        held: dict[Part | None, list[Event]],
        choice: int,
        verdict: Accept,
    ) -> bytes:
        """The parts that the client has yet to get, with the verdict's calls and text in place of the model's."""
        encoder, out = self._encoder, b""
        calls, finished = calls_by_source(verdict.calls), ending.complete or verdict.ends_reply
        replaced = None
        for part in (one for one in buffer.parts if one.choice == choice) if buffer else ():
            assert buffer
            if part.kind is PartKind.CALL:
                out += b"".join(
                    encoder.call(one, choice, finished or part.done) for one in calls.pop(id(part.value), ())
                )
            elif part.kind is PartKind.TEXT and (verdict.text or verdict.replaces_text):
                gap = SEPARATOR * bool(verdict.text)
                replaced = part if verdict.replaces_text and part not in self._begun else None
                out += self._prose(buffer, part, held[part], gap) if part in self._begun else b""
            elif part.kind is PartKind.TEXT and verdict.lifted and part in buffer.text_calls:
                out += self._prose(buffer, part, held[part], "")
            elif not (part.kind is PartKind.CLIENT_ACTION and verdict.text):
                out += self._relayed(held[part]) + (encoder.close(part) if finished or part.done else b"")
        out += encoder.text(verdict.text, choice, replaced) if verdict.text else b""
        return out + b"".join(encoder.call(one, choice, finished) for group in calls.values() for one in group)

    def _prose(self, buffer: StreamBuffer, part: Part, held: list[Event], gap: str) -> bytes:
        """The rest of a text, without the calls that it ends in."""
        text = "".join(event.text for event in held)
        if text_calls := buffer.text_calls.get(part):
            text = without_text_calls(text, text_calls)
        if part in self._begun:
            return self._encoder.finish_text(part, text + gap)
        return self._encoder.text(text, part.choice) if text.strip() else b""


def _by_part(buffer: StreamBuffer | None) -> dict[Part | None, list[Event]]:
    held = defaultdict[Part | None, list[Event]](list)
    for event in buffer.held if buffer else ():
        held[event.part].append(event)
    return held


def _has_text(buffer: StreamBuffer | None, verdict: Accept) -> bool:
    """Whether the client will get any text of this attempt."""
    if verdict.text or verdict.replaces_text:
        return bool(verdict.text)
    reply = next(iter(buffer.ending.replies.values())) if buffer else ModelReply()
    lifted = reply.text_calls if verdict.lifted else None
    return bool((without_text_calls(reply.text, lifted) if lifted else reply.text).strip())
