"""The events of a Responses stream, with sequence numbers and output indices that stay dense."""

from proxy.dialects.base import Json, objects_in, text_of
from proxy.http import sse

_FIELDS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


class NumberedEvents:
    def __init__(self) -> None:
        self.sequence = 0
        self.output: list[Json] = []  # each item that the client has been told of, in its latest form

    def send(self, event: Json, raw: bytes | None = None, index: int | None = None) -> bytes:
        """One event, as it came if its numbers are right."""
        sequence, self.sequence = self.sequence, self.sequence + 1
        if raw and event.get("sequence_number", sequence) == sequence and event.get("output_index", index) == index:
            return raw
        event = event | {"sequence_number": sequence} | ({} if index is None else {"output_index": index})
        return sse.write(event, text_of(event.get("type")))

    def make(self, kind: str, index: int | None = None, **fields: object) -> bytes:
        return self.send({"type": f"response.{kind}", **fields}, index=index)

    def whole_item(self, item: Json) -> bytes:
        index, kind = len(self.output), item.get("type")
        self.output.append(item)
        if kind == "message":
            out = self.make("output_item.added", index, item=item | {"content": [], "status": "in_progress"})
            out += b"".join(self.whole_part(index, *each) for each in enumerate(objects_in(item.get("content"))))
        elif kind in _FIELDS:
            (field, event), where = _FIELDS[kind], {"item_id": item.get("id")}
            out = self.make("output_item.added", index, item=item | {field: "", "status": "in_progress"})
            out += self.make(f"{event}.delta", index, **where, delta=item.get(field))
            out += self.make(f"{event}.done", index, **where, name=item.get("name"), **{field: item.get(field)})
        else:
            out = self.make("output_item.added", index, item=item)
        return out + self.close_item(index, item)

    def whole_part(self, index: int, at: int, part: Json) -> bytes:
        where = {"item_id": self.output[index].get("id"), "content_index": at}
        out = self.make("content_part.added", index, **where, part=part | ({"text": ""} if "text" in part else {}))
        return out + self.text(index, at, text_of(part.get("text"))) + self.close_part(index, at, part)

    def text(self, index: int, part: int, delta: str) -> bytes:
        where = {"item_id": self.output[index].get("id"), "content_index": part}
        return self.make("output_text.delta", index, **where, delta=delta, logprobs=[]) if delta else b""

    def close_part(self, index: int, at: int, part: Json) -> bytes:
        where = {"item_id": self.output[index].get("id"), "content_index": at}
        out = self.make("output_text.done", index, **where, text=part["text"], logprobs=[]) if "text" in part else b""
        return out + self.make("content_part.done", index, **where, part=part)

    def close_item(self, index: int, item: Json) -> bytes:
        self.output[index] = item
        return self.make("output_item.done", index, item=item)
