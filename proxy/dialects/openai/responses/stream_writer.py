"""The client's side of a streamed response, whose deltas, done events and final response must agree."""

from collections.abc import Sequence

from proxy.core.text_calls.scanner import closing
from proxy.core.value import Value
from proxy.core.values import Accept, TextCalls
from proxy.dialects.base import Json, object_of, objects_in
from proxy.dialects.openai.responses.events import NumberedEvents
from proxy.dialects.openai.responses.items import already_run
from proxy.dialects.openai.responses.output import OutputWriter, output_for


class OpenText(Value, frozen=True):
    """The part of a message whose end the client has not seen."""

    at: int
    passed: str
    prose: str  # what the scanner still held, up to any calls in the text
    text_calls: TextCalls | None


class EndedItem(Value, frozen=True):
    value: Json
    client_index: int | None  # its index at the client, if that has seen it begin
    closed: bool
    text: OpenText | None


class EndedResponse(Value, frozen=True):
    response: Json = {}  # empty if the stream stopped before it
    items: tuple[EndedItem, ...] = ()
    held: bytes | None = None  # the events that were held, if they can go out as they came
    errors: tuple[tuple[Json, bytes], ...] = ()


class ResponseStreamWriter(OutputWriter):
    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self.events = NumberedEvents()
        self.head: Json = {}  # the response as the client saw it begin

    def drop(self, source: EndedResponse | None) -> bytes:
        self.rewritten, items = True, source.items if source else ()
        out = self._close_open(items, keep_text_calls=False)
        unsent = already_run([item.value for item in items if item.client_index is None])
        return out + b"".join(map(self.events.whole_item, unsent))

    def deliver(self, source: EndedResponse | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        (verdict,), ended = verdicts, source or EndedResponse()
        changed, values = bool(verdict and verdict.actions), [item.value for item in ended.items]
        if ended.held is not None and not changed:
            self._close(ended.response, values, verdict, usage)
            return ended.held
        out = self._begin(ended.response)
        out += self._close_open(ended.items, keep_text_calls=not (verdict and (verdict.lifted or verdict.text)))
        told = {id(item.value) for item in ended.items if item.client_index is not None}
        out += b"".join(self.events.whole_item(item) for item in output_for(values, verdict) if id(item) not in told)
        if not ended.response and not changed:
            return out  # the provider's stream just stopped, and the client must see that
        response = (ended.response or self.head) | {"id": self.head.get("id")}
        response = self._close(response, self.events.output, verdict, usage)
        kind = "incomplete" if response.get("status") == "incomplete" else "completed"
        return out + self.events.make(kind, response=response)

    def fail(self, source: EndedResponse | None, error: Json | None) -> bytes:
        if error is None:
            return b"".join(self._provider_error(*each) for each in (source.errors if source else ()))
        flat = {"code": error.get("code"), "message": error.get("message"), "param": error.get("param")}
        return self.events.send({"type": "error", **flat, "error": error})

    def _begin(self, response: Json) -> bytes:
        self.head = self.head or response or self._own()
        if self.events.sequence:
            return b""
        return self.events.make("created", response=self.head | {"status": "in_progress", "output": [], "usage": None})

    def _provider_error(self, event: Json, raw: bytes) -> bytes:
        failed = object_of(event.get("response"))
        if failed and self.head.get("id") not in (None, failed.get("id")):
            return self.events.send(event | {"response": failed | {"id": self.head["id"]}})
        return self.events.send(event, raw)

    def _close_open(self, items: Sequence[EndedItem], keep_text_calls: bool) -> bytes:
        """Finish the items that the client has seen begin."""
        out, events = b"", self.events
        for item in items:
            value, index, text = item.value, item.client_index, item.text
            if index is None or item.closed:
                continue
            if text:
                calls = text.text_calls
                rest = text.prose + ("" if not calls else calls.text if keep_text_calls else closing(calls))
                parts = objects_in(value.get("content"))
                own = parts[text.at] if text.at < len(parts) else {"type": "output_text", "annotations": []}
                part = own | {"text": text.passed + rest}
                value = value | {"content": [*parts[: text.at], part, *parts[text.at + 1 :]]}
                out += events.text(index, text.at, rest) + events.close_part(index, text.at, part)
                out += b"".join(events.whole_part(index, at, one) for at, one in enumerate(parts) if at > text.at)
            out += events.close_item(index, value)
        return out
