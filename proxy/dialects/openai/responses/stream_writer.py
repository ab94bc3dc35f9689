"""The client's side of a streamed response, whose deltas, done events and final response must agree."""

from collections.abc import Sequence

from proxy.core.text_calls.scanner import closing
from proxy.core.value import Value
from proxy.core.values import Accept, TextCalls
from proxy.dialects.base import SEPARATOR, Json, object_of, objects_in, text_of
from proxy.dialects.openai.responses.events import NumberedEvents
from proxy.dialects.openai.responses.items import already_run
from proxy.dialects.openai.responses.output import OutputWriter, output_for, said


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
        self.renumbered = False  # an event of our own has taken a sequence number
        self._dropped: list[EndedResponse | None] = []

    def keep_alive(self) -> bytes:
        if not self.events.sequence:
            return b""
        self.renumbered = True
        return self.events.make("in_progress", response=self.head)

    def drop(self, source: EndedResponse | None) -> bytes:
        self.rewritten, items = True, source.items if source else ()
        self._dropped.append(source)
        out = self._close_open(items, keep_text_calls=False)
        unsent = already_run([item.value for item in items if item.client_index is None])
        return out + b"".join(map(self.events.whole_item, unsent))

    def deliver(self, source: EndedResponse | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        (verdict,), ended = verdicts, source or EndedResponse()
        changed, values = bool(verdict and verdict.actions), [item.value for item in ended.items]
        if ended.held is not None and not changed and not self.renumbered and not self.rewritten:
            self._close(ended.response, values, verdict, usage)
            return ended.held
        out = self._begin(ended.response)
        told = {id(item.value) for item in ended.items if item.client_index is not None}
        if source and any(one is source for one in self._dropped):
            told.update(map(id, already_run(values)))
        else:
            out += self._close_open(ended.items, keep_text_calls=not (verdict and (verdict.lifted or verdict.text)))
        if verdict and verdict.text and said(self.events.output).strip():
            verdict = verdict.replace(text=SEPARATOR + verdict.text)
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
        code, message = str(error.get("code") or "server_error"), text_of(error.get("message"))
        # The SDKs raise on the first event, and other clients go by the second.
        out = self._begin({}) + self.events.send(
            {"type": "error", "code": code, "message": message, "param": error.get("param"), "error": error}
        )
        failed = {"status": "failed", "output": self.events.output, "error": {"code": code, "message": message}}
        return out + self.events.make("failed", response=self.head | failed)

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
