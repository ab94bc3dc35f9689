"""A response that comes in one piece."""

from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.core.text_calls.scanner import read_text, without_text_calls
from proxy.core.values import Accept, TextCalls, ToolSet, changes_anything
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_reply
from proxy.dialects.openai.responses.items import CALLS, already_run
from proxy.dialects.openai.responses.output import closed, output_for, own_response, reply_of, said, stop_reason_of


class WholeResponse(Value, frozen=True):
    raw: bytes = b""
    body: Json = {}
    items: tuple[Json, ...] = ()
    text_calls: TextCalls | None = None


def read_response(raw: bytes, fields: Json, toolset: ToolSet, lift: bool) -> ReceivedReply:
    body = object_of(read_reply(raw))
    if body.get("error"):
        if any(item.get("type") in CALLS for item in objects_in(body.get("output"))):
            raise NotInspected("unreadable_reply")  # its calls can't be judged, and a client may run them
        return ReceivedReply((), body)
    if not isinstance(body.get("output"), list):
        raise NotInspected("unreadable_reply")
    items = objects_in(body["output"])
    stop, last = stop_reason_of(body, items), items[-1] if items else {}
    parts = objects_in(last.get("content")) if last.get("type") == "message" else []
    text_calls = read_text(text_of(parts[-1].get("text")), stop, toolset, lift) if parts else None
    reply = reply_of(items, stop, text_calls, fields, toolset)
    return ReceivedReply((reply,), None, body.get("usage"), WholeResponse(raw, body, tuple(items), text_calls))


class ResponseWriter:
    def __init__(self, fields: Json) -> None:
        self._fields = fields
        self.delivered: Json = {}

    def deliver(
        self,
        source: WholeResponse | None,
        earlier: Sequence[WholeResponse | None],
        verdicts: Sequence[Accept],
        usage: Json | None,
    ) -> bytes:
        (verdict,), whole = verdicts, source or WholeResponse()
        if source and not earlier and not usage and not changes_anything(verdicts):
            self.delivered = source.body
            return source.raw
        text_calls = whole.text_calls if verdict.lifted else None
        done = [item for one in earlier if one for item in already_run(one.items)]
        output = done + output_for(_without(whole.items, text_calls) if text_calls else whole.items, verdict)
        self.delivered = closed(whole.body or own_response(self._fields), output, verdict, usage)
        return exact_json.as_bytes(self.delivered)


def _without(items: tuple[Json, ...], text_calls: TextCalls) -> tuple[Json, ...]:
    *parts, last = objects_in(items[-1]["content"])
    message = items[-1] | {"content": [*parts, last | {"text": without_text_calls(last["text"], text_calls)}]}
    return (*items[:-1], message) if said([message]) else items[:-1]
