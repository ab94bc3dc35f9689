"""A streamed response.

Events go out at once until the first call begins, or a text ends in what may be a leaked call. From there
on they are held, which keeps the items in order. If the verdict changes nothing they then go out as they
came. Otherwise the open items are closed and the rest are written anew, so that the deltas, the done
events and the final response agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.core import exact_json
from proxy.core.policy.settings import Repair
from proxy.core.text_calls.scanner import TextCallScanner, closing
from proxy.core.values import Accept, ModelReply, StopReason, TextCalls, ToolCall, ToolSet, Turn
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.document import read_json
from proxy.dialects.intake import Streamed
from proxy.dialects.openai.responses.events import Events
from proxy.dialects.openai.responses.items import CALLS, CLIENT_RUN
from proxy.dialects.openai.responses.reply import Attempts, already_run, stop_reason_of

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
    prose: str = ""
    text_calls: TextCalls | None = None


class StreamedReply(Attempts, Streamed):
    def __init__(self, toolset: ToolSet, repair: Repair, request: Json) -> None:
        super().__init__(toolset, repair, request)
        self._events = Events()
        self._head: Json = {}
        self._begin()
        self._regular = True

    def _begin(self) -> None:
        self._begin_events()
        self._items: list[_Item] = []
        self._by_index: dict[int, _Item] = {}
        self._text: _Text | None = None
        self._response: Json = {}
        self._error_events: list[tuple[Json, bytes]] = []
        self._regular = False

    def end(self) -> tuple[bytes, list[ModelReply]]:
        out = self._last_event()
        self._items += [
            _Item(value, done=True) for value in objects_in(self._response.get("output"))[len(self._items) :]
        ]
        final = {text_of(one.get("id")): one for one in objects_in(self._response.get("output")) if one.get("id")}
        for item in self._items:
            item.note(final.get(text_of(item.value.get("id")), {}))
        items = [self._settled(item) for item in self._items]
        stop, text, text_calls = stop_reason_of(self._response, items), self._text, None
        if text:
            text.prose, text.text_calls = text.scanner.finish(stop)
            is_last = text.item.value is items[-1] and text.at >= len(objects_in(items[-1].get("content"))) - 1
            text_calls = text.text_calls if is_last else None
        draft = self._draft(items, stop, text_calls)
        if draft.calls and (not self._response or any(map(_disagrees, self._items))):
            draft = draft._replace(mended=("stream",))
        return out, [draft]

    def reject(self, calls: tuple[ToolCall, ...]) -> tuple[bytes, Turn]:
        turn = self._rejected(self._response, [item.value for item in self._items], calls)
        out = self._close_open(keep_text_calls=False)
        unsent = already_run([item.value for item in self._items if item.index is None])
        out += b"".join(map(self._events.whole_item, unsent))
        self._begin()
        return out, turn

    def deliver(self, verdicts: Sequence[Accept | None]) -> bytes:
        (verdict,) = verdicts
        changed = bool(verdict and verdict.actions)
        values = [item.value for item in self._items]
        if self._regular and not changed:
            self._closed(self._response, values, verdict)
            return self.abandon()
        self._head = self._head or self._response or self._own()
        out = b""
        if not self._events.sequence:
            out = self._events.make(
                "created", response=self._head | {"status": "in_progress", "output": [], "usage": None}
            )
        out += self._close_open(keep_text_calls=not (verdict and (verdict.lifted or verdict.text)))
        told = {id(item.value) for item in self._items if item.index is not None}
        for source, item in self._output([item.value for item in self._items], verdict):
            out += b"" if id(source) in told else self._events.whole_item(item)
        if not self._response and not changed:
            return out  # the provider's stream just stopped, and the client must see that
        response = self._closed(
            (self._response or self._head) | {"id": self._head.get("id")}, self._events.output, verdict
        )
        kind = "incomplete" if response.get("status") == "incomplete" else "completed"
        return out + self._events.make(kind, response=response)

    def fail(self, error: Json | None) -> bytes:
        if error is None:
            return b"".join(self._error(*each) for each in self._error_events)
        flat = {"code": error.get("code"), "message": error.get("message"), "param": error.get("param")}
        return self._events.send({"type": "error", **flat, "error": error})

    def _error(self, event: Json, raw: bytes) -> bytes:
        failed = object_of(event.get("response"))
        if failed and self._head.get("id") not in (None, failed.get("id")):
            return self._events.send(event | {"response": failed | {"id": self._head["id"]}})
        return self._events.send(event, raw)

    def _event(self, raw: bytes, data: bytes | None) -> bytes:
        event = read_json(data) if data else None
        if not isinstance(event, dict):
            return self._hold(None, raw) if self._held else raw
        kind = event.get("type")
        if kind in _OPENINGS:
            first = not self._head or (self._regular and not self._items)
            self._head = self._head or object_of(event.get("response"))
            return self._events.send(event, raw) if first else b""
        if kind in _CLOSINGS:
            self._response = object_of(event.get("response"))
        elif kind in ("error", "response.failed") or event.get("error"):
            self.error = self.error or object_of(event.get("response")) or event
            self._error_events.append((event, raw))
        elif isinstance(event.get("output_index"), int):
            return self._item_event(event, raw)
        elif not self._held:
            return self._events.send(event, raw)
        return self._hold(event, raw)

    def _hold(self, event: Json | None, raw: bytes) -> bytes:
        if event and not self._held:
            self._regular &= event.get("sequence_number", self._events.sequence) == self._events.sequence
        self._held.append(raw)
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
        if item.index is None:
            if self._held or item.value.get("type") in (*CALLS, *CLIENT_RUN):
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
            self._text = _Text(item, at, TextCallScanner(self._toolset, self._repair.lift))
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

    def _close_open(self, keep_text_calls: bool) -> bytes:
        """Finish the items that the client has seen begin."""
        out, text = b"", self._text
        for item in self._items:
            if item.index is None or item.closed:
                continue
            if text and text.item is item:
                rest = text.prose + (
                    "" if not text.text_calls else text.text_calls.text if keep_text_calls else closing(text.text_calls)
                )
                parts = objects_in(item.value.get("content"))
                own = parts[text.at] if text.at < len(parts) else {"type": "output_text", "annotations": []}
                part = own | {"text": "".join(text.passed) + rest}
                item.value = item.value | {"content": [*parts[: text.at], part, *parts[text.at + 1 :]]}
                out += self._events.text(item.index, text.at, rest) + self._events.close_part(item.index, text.at, part)
                out += b"".join(
                    self._events.whole_part(item.index, at, one) for at, one in enumerate(parts) if at > text.at
                )
            out += self._events.close_item(item.index, item.value)
        return out


def _disagrees(item: _Item) -> bool:
    """Whether a call's deltas, their done event, the item and the final response fail to say one thing."""
    said = {*item.versions, *filter(None, ["".join(item.fragments)])}
    return item.value.get("type") in CALLS and (not item.done or len(said) > 1)
