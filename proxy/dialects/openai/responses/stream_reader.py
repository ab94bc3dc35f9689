"""The provider's side of a streamed response.

Events go out at once until the first call begins, or a text ends in what may be a call. From there on they
are held, which keeps the items in order. If the verdict changes nothing they then go out as they came.
"""

from dataclasses import dataclass, field

from proxy.core import exact_json
from proxy.core.text_calls.scanner import TextCallScanner
from proxy.core.values import StopReason, ToolSet
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_json
from proxy.dialects.openai.responses.items import CALLS, is_client_run
from proxy.dialects.openai.responses.output import reply_of, said, stop_reason_of
from proxy.dialects.openai.responses.spacing import Spacer
from proxy.dialects.openai.responses.stream_writer import EndedItem, EndedResponse, OpenText, ResponseStreamWriter
from proxy.dialects.readers import EventReader
from proxy.http import sse

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_CLOSINGS = ("response.completed", "response.incomplete")
_ARGUMENT_ENDS = ("response.function_call_arguments.done", "response.custom_tool_call_input.done")
_ARGUMENT_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")


@dataclass(eq=False)
class _Item:
    value: Json
    index: int | None = None  # the client's, once it has been told of the item
    done: bool = False  # the provider has finished it
    closed: bool = False  # and the client knows
    fragments: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)  # of a call's arguments, wherever else they were given

    def note(self, holder: Json) -> None:
        if isinstance(arguments := holder.get("arguments", holder.get("input")), str):
            self.versions.append(arguments)


@dataclass
class _Text:
    """The part of a message that is being written."""

    item: _Item
    at: int
    scanner: TextCallScanner
    passed: list[str] = field(default_factory=list)
    length: int = 0


class ResponseStreamReader(EventReader):
    def __init__(self, writer: ResponseStreamWriter, toolset: ToolSet, lift: bool) -> None:
        super().__init__()
        self._writer, self._events, self._toolset, self._lift = writer, writer.events, toolset, lift
        self._items: list[_Item] = []
        self._by_index: dict[int, _Item] = {}
        self._text: _Text | None = None
        self._response: Json = {}
        self._error_events: list[tuple[Json, bytes]] = []
        self._spacer = Spacer() if said(writer.events.output).strip() else None
        self._regular = not writer.rewritten

    @property
    def holding(self) -> bool:
        return super().holding or bool(self._text and self._text.scanner.holding)

    def end(self) -> tuple[bytes, ReceivedReply]:
        out = self._last_event()
        self._items += [
            _Item(value, done=True) for value in objects_in(self._response.get("output"))[len(self._items) :]
        ]
        final = {text_of(one.get("id")): one for one in objects_in(self._response.get("output")) if one.get("id")}
        for item in self._items:
            item.note(final.get(text_of(item.value.get("id")), {}))
        values = [self._settled(item) for item in self._items]
        stop, text, open_text, text_calls = stop_reason_of(self._response, values), self._text, None, None
        if text:
            open_text = OpenText(text.at, "".join(text.passed), *text.scanner.finish(stop))
            is_last = text.item.value is values[-1] and text.at >= len(objects_in(values[-1].get("content"))) - 1
            text_calls = open_text.text_calls if is_last else None
        reply = reply_of(values, stop, text_calls, self._writer.fields, self._toolset)
        if reply.calls and (not self._response or any(map(_disagrees, self._items))):
            reply = reply.replace(mended=("stream",))
        items = tuple(
            EndedItem(item.value, item.index, item.closed, open_text if text and text.item is item else None)
            for item in self._items
        )
        errors = tuple(self._error_events)
        ended = EndedResponse(self._response, items, self.unsent() if self._regular else None, errors)
        error = object_of(errors[0][0].get("response")) or errors[0][0] if errors else None
        return out, ReceivedReply((reply,), error, self._response.get("usage"), ended)

    def _event(self, raw: bytes, data: bytes | None) -> bytes:
        event = read_json(data) if data else None
        if not isinstance(event, dict):
            return self._hold(None, raw) if self._held else raw
        if self._spacer and (spaced := self._spacer.spaced(event)) is not event:
            event, raw = spaced, sse.write(spaced, spaced["type"])
        kind = event.get("type")
        if kind in _OPENINGS:
            first = not self._writer.head or (self._regular and not self._items)
            self._writer.head = self._writer.head or object_of(event.get("response"))
            return self._events.send(event, raw) if first else b""
        if kind in _CLOSINGS:
            self._response = object_of(event.get("response"))
        elif kind in ("error", "response.failed") or event.get("error"):
            self._error_events.append((event, raw))
        elif isinstance(event.get("output_index"), int):
            return self._item_event(event, raw)
        elif not self._held:
            return self._events.send(event, raw)
        return self._hold(event, raw)

    def _hold(self, event: Json | None, raw: bytes) -> bytes:
        if event and not self._held:
            self._regular &= event.get("sequence_number", self._events.sequence) == self._events.sequence
        self._keep(raw)
        return b""

    def _item_event(self, event: Json, raw: bytes) -> bytes:
        kind, written = event.get("type"), object_of(event.get("item"))
        item = self._by_index.get(event["output_index"])
        if item is None or (kind == "response.output_item.added" and item.done):
            self._regular &= event["output_index"] == len(self._items)
            item = self._by_index[event["output_index"]] = _Item(written)
            self._items.append(item)
        if kind == "response.output_item.done":
            item.value, item.done = written, True
            item.note(written)
        elif kind in _ARGUMENT_ENDS:
            item.note(event)
        elif kind in _ARGUMENT_DELTAS:
            item.fragments.append(text_of(event.get("delta")))
            self._note_arguments(raw, item.fragments[-1])
        if item.index is None:
            if self._held or item.value.get("type") in CALLS or is_client_run(item.value):
                return self._hold(event, raw)
            item.index = len(self._events.output)
            self._events.output.append(item.value)
        if kind == "response.output_text.delta" and (text := self._text_of(item, event)):
            return self._delta(text, text_of(event.get("delta")), event, raw)
        out = b""
        if kind == "response.output_text.done" and (text := self._text_of(item, event)):
            rest = text_of(event.get("text"))[text.length :]
            out = self._delta(text, rest, None, None) if rest else b""
            if text.scanner.holding and not text.scanner.may_hold_calls():
                out += self._events.text(item.index, text.at, text.scanner.finish(StopReason.COMPLETE)[0])
                self._text = None
        text = self._text
        if text and text.item is item and kind != "response.output_text.annotation.added":
            if text.scanner.holding:
                return out + self._hold(event, raw)
            self._text = None if kind in ("response.content_part.done", "response.output_item.done") else text
        if item.done:
            item.closed, self._events.output[item.index] = True, item.value
        return out + self._events.send(event, raw, item.index)

    def _text_of(self, item: _Item, event: Json) -> _Text | None:
        at = event.get("content_index")
        at = at if isinstance(at, int) else 0
        if self._text is None or (not self._text.scanner.holding and (self._text.item, self._text.at) != (item, at)):
            self._text = _Text(item, at, TextCallScanner(self._toolset, self._lift))
        return self._text if self._text.item is item and self._text.at == at else None

    def _delta(self, text: _Text, delta: str, event: Json | None, raw: bytes | None) -> bytes:
        assert text.item.index is not None
        passed = text.scanner.feed(delta)
        text.passed.append(passed)
        text.length += len(delta)
        text.item.fragments.append(delta)
        if event and passed == delta:
            return self._events.send(event, raw, text.item.index)
        self._regular = False
        return self._events.text(text.item.index, text.at, passed)

    def _settled(self, item: _Item) -> Json:
        """The item with what its deltas said, if the stream ended before it did."""
        kind, joined = item.value.get("type"), "".join(item.fragments)
        if kind in CALLS:
            name = "arguments" if kind == "function_call" else "input"
            given = list(dict.fromkeys(filter(None, (joined, *item.versions))))
            whole = [one for one in given if exact_json.as_object(one) is not None] if len(given) > 1 else given
            # Whole versions that differ are joined, which the judge takes for one call only if they mean the same.
            if given:
                item.value = item.value | {name: "".join(whole) or max(given, key=len)}
        elif kind == "message" and not item.done:
            part = {"type": "output_text", "text": joined, "annotations": []}
            item.value = item.value | {"content": [part], "status": "incomplete"}
        return item.value


def _disagrees(item: _Item) -> bool:
    """Whether a call's deltas, their done event, the item and the final response fail to say one thing."""
    versions = {*item.versions, *filter(None, ["".join(item.fragments)])}
    return item.value.get("type") in CALLS and (not item.done or len(versions) > 1)
