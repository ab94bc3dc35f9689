"""The client's side of a streamed response, whose deltas, done events and final response must agree."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.core.values import Accept, ToolCall
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.document import read_reply
from proxy.dialects.openai.responses.items import CALLS, own_message, write_call
from proxy.dialects.openai.responses.output import closed, own_response, said
from proxy.dialects.stream.events import Encoder, Ending, Event, Flow, Part, PartKind
from proxy.http import sse

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ARGUMENTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


@dataclass
class _Shown:
    """What the client has of an item."""

    index: int
    last_event: str = ""
    content_index: int = 0
    text: list[str] = field(default_factory=list)  # of that content part


class ResponseEncoder(Encoder):
    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._sequence = 0
        self._head: Json = {}  # the response as the client saw it begin
        self._output: list[Json] = []  # each item that the client has been told of, in its latest form
        self._shown: dict[Part, _Shown] = {}

    def relay(self, event: Event) -> bytes:
        data, part = event.parsed(), event.part
        kind = text_of(data.get("type"))
        if kind in _OPENINGS:
            if self._head and self.later_attempt:
                return b""
            self._head = self._head or object_of(data.get("response"))
        if not part:
            return self._send(data, event.raw) if data else event.raw
        start = b"" if self._head else self.begin()
        if part not in self._shown:
            self._shown[part] = _Shown(len(self._output))
            self._output.append(part.value)
        shown = self._shown[part]
        shown.last_event = kind
        if kind == "response.output_item.done":
            self._output[shown.index] = part.value
        elif event.flow is Flow.TEXT:
            if isinstance(at := data.get("content_index"), int) and at != shown.content_index:
                shown.content_index, shown.text = at, []
            shown.text.append(event.text)
        return start + self._send(data, event.raw, shown.index)

    def replay(self, raw: bytes, ending: Ending) -> bytes:
        """A keep-alive takes a sequence number, and some servers give none."""
        self.delivered, splitter = ending.closing, sse.Splitter()
        events = ((one, object_of(read_reply(data or b""))) for one, data in splitter.feed(raw))
        return b"".join([self._send(data, one) if data else one for one, data in events]) + splitter.pending

    def begin(self) -> bytes:
        self._head = self._head or own_response(self.fields)
        if self._sequence:
            return b""
        return self._make("created", response=self._head | {"status": "in_progress", "output": [], "usage": None})

    def finish_text(self, part: Part, text: str) -> bytes:
        shown = self._shown[part]
        if shown.last_event == "response.output_item.done":
            return b""
        index, at, content = shown.index, shown.content_index, objects_in(part.value.get("content"))
        own = content[at] if at < len(content) else {"type": "output_text", "annotations": []}
        last = own | {"text": "".join(shown.text) + text}
        ended = shown.last_event in ("response.output_text.done", "response.content_part.done")
        out = b"" if ended else self._text_delta(index, at, text) + self._close_content(index, at, last)
        shown.last_event = "response.output_item.done"
        return out + self._close_item(index, part.value | {"content": [*content[:at], last], "status": "completed"})

    def close(self, part: Part) -> bytes:
        shown = self._shown.get(part)
        if shown is None:
            return self._whole_item(part.value)
        if part.kind is PartKind.TEXT:
            # The final output may hold more of the text than any event did.
            whole, sent = said([part.value]), "".join(shown.text)
            return self.finish_text(part, whole[len(sent) :] if whole.startswith(sent) else "")
        return b"" if shown.last_event == "response.output_item.done" else self._close_item(shown.index, part.value)

    def text(self, text: str, choice: int, in_place_of: Part | None = None) -> bytes:
        return self._whole_item(own_message(text, in_place_of.value if in_place_of else {}))

    def call(self, call: ToolCall, choice: int, done: bool) -> bytes:
        item, index = write_call(call), len(self._output)
        self._output.append(item)
        (name, event), where = _ARGUMENTS[item["type"]], {"item_id": item.get("id")}
        out = self._make("output_item.added", index, item=item | {name: "", "status": "in_progress"})
        out += self._make(f"{event}.delta", index, **where, delta=call.arguments)
        if done:
            out += self._make(f"{event}.done", index, **where, name=call.name, **{name: call.arguments})
            out += self._close_item(index, item)
        return out

    def end(self, ending: Ending, verdicts: Sequence[Accept], usage: Json | None) -> bytes:
        response = (ending.closing or self._head) | {"id": self._head.get("id")}
        self.delivered = closed(response, self._output, verdicts[0], usage)
        kind = "incomplete" if self.delivered.get("status") == "incomplete" else "completed"
        return self._make(kind, response=self.delivered)

    def fail(self, ending: Ending | None, error: Json | None) -> bytes:
        if error is None:
            return b"".join(map(self._provider_error, ending.error_events if ending else ()))
        code, message = str(error.get("code") or "server_error"), text_of(error.get("message"))
        # The SDKs raise on the first event, and other clients go by the second.
        event = {"type": "error", "code": code, "message": message, "param": error.get("param"), "error": error}
        failed = {"status": "failed", "output": self._output, "error": {"code": code, "message": message}}
        return self.begin() + self._send(event) + self._make("failed", response=self._head | failed)

    def keep_alive(self) -> bytes:
        return self._make("in_progress", response=self._head) if self._sequence else b""

    def _provider_error(self, event: Event) -> bytes:
        data = event.parsed()
        given = failed = object_of(data.get("response"))
        if failed and self._head.get("id") not in (None, failed.get("id")):
            failed = failed | {"id": self._head["id"]}
        items = objects_in(failed.get("output"))
        if any(item.get("type") in CALLS for item in items):  # they were never judged, and a client may run them
            failed = failed | {"output": [item for item in items if item.get("type") not in CALLS]}
        return self._send(data, event.raw) if failed is given else self._send(data | {"response": failed})

    def _send(self, data: Json, raw: bytes = b"", index: int | None = None) -> bytes:
        """One event, as it came if its numbers are right."""
        sequence, self._sequence = self._sequence, self._sequence + 1
        if raw and data.get("sequence_number") == sequence and index in (None, data.get("output_index")):
            return raw
        data = data | {"sequence_number": sequence} | ({} if index is None else {"output_index": index})
        return sse.write(data, text_of(data.get("type")))

    def _make(self, kind: str, index: int | None = None, **fields: object) -> bytes:
        return self._send({"type": f"response.{kind}", **fields}, index=index)

    def _whole_item(self, item: Json) -> bytes:
        index = len(self._output)
        self._output.append(item)
        if item.get("type") != "message":
            return self._make("output_item.added", index, item=item) + self._close_item(index, item)
        out = self._make("output_item.added", index, item=item | {"content": [], "status": "in_progress"})
        for at, content in enumerate(objects_in(item.get("content"))):
            empty = content | ({"text": ""} if "text" in content else {})
            out += self._make("content_part.added", index, **self._where(index, at), part=empty)
            out += self._text_delta(index, at, text_of(content.get("text"))) + self._close_content(index, at, content)
        return out + self._close_item(index, item)

    def _where(self, index: int, at: int) -> Json:
        return {"item_id": self._output[index].get("id"), "content_index": at}

    def _text_delta(self, index: int, at: int, text: str) -> bytes:
        return (
            self._make("output_text.delta", index, **self._where(index, at), delta=text, logprobs=[]) if text else b""
        )

    def _close_content(self, index: int, at: int, content: Json) -> bytes:
        where, out = self._where(index, at), b""
        if "text" in content:
            out = self._make("output_text.done", index, **where, text=content["text"], logprobs=[])
        return out + self._make("content_part.done", index, **where, part=content)

    def _close_item(self, index: int, item: Json) -> bytes:
        self._output[index] = item
        return self._make("output_item.done", index, item=item)
