"""A response that comes in one piece."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.text_calls.scanner import read_text, without_text_calls
from proxy.core.value import Value
from proxy.core.values import Accept, TextCalls, ToolSet
from proxy.dialects.base import Json, NotInspected, objects_in, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.openai.responses.items import already_run
from proxy.dialects.openai.responses.output import OutputWriter, output_for, reply_of, said, stop_reason_of
from proxy.dialects.readers import WholeReader


class WholeResponse(Value, frozen=True):
    raw: bytes = b""
    body: Json = {}  # empty if an error came instead
    items: tuple[Json, ...] = ()
    text_calls: TextCalls | None = None


class ResponseReader(WholeReader):
    def __init__(self, writer: OutputWriter, toolset: ToolSet, lift: bool) -> None:
        super().__init__(writer, toolset, lift)
        self._fields = writer.fields

    def _read(self, raw: bytes, body: Json) -> ReceivedReply:
        if body.get("error"):
            return ReceivedReply((), body, source=WholeResponse(raw))
        if not isinstance(body.get("output"), list):
            raise NotInspected("unreadable_reply")
        items = objects_in(body["output"])
        stop, last = stop_reason_of(body, items), items[-1] if items else {}
        parts = objects_in(last.get("content")) if last.get("type") == "message" else []
        text_calls = read_text(text_of(parts[-1].get("text")), stop, self._toolset, self._lift) if parts else None
        reply = reply_of(items, stop, text_calls, self._fields, self._toolset)
        return ReceivedReply((reply,), None, body.get("usage"), WholeResponse(raw, body, tuple(items), text_calls))


class ResponseWriter(OutputWriter):
    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._dropped: list[WholeResponse] = []

    def drop(self, source: WholeResponse | None) -> bytes:
        self._dropped += [source] if source else []
        self.rewritten = True
        return b""

    def deliver(self, source: WholeResponse | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        (verdict,), whole = verdicts, source or WholeResponse()
        items = (
            _without(whole.items, whole.text_calls) if verdict and verdict.lifted and whole.text_calls else whole.items
        )
        earlier = [item for one in self._dropped if one is not source for item in already_run(one.items)]
        response = self._close(whole.body, earlier + output_for(items, verdict), verdict, usage)
        return exact_json.encode(exact_json.dumps(response)) if self.rewritten else whole.raw

    def fail(self, source: WholeResponse, error: Json | None) -> bytes:
        return source.raw


def _without(items: tuple[Json, ...], text_calls: TextCalls) -> tuple[Json, ...]:
    *parts, last = objects_in(items[-1]["content"])
    message = items[-1] | {"content": [*parts, last | {"text": without_text_calls(last["text"], text_calls)}]}
    return (*items[:-1], message) if said([message]) else items[:-1]
