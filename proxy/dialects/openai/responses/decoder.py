"""The provider's side of a streamed response. Each item's events get the item's own place as their index."""

from collections import defaultdict
from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.openai.responses.items import CALLS, is_client_run
from proxy.dialects.openai.responses.output import reply_of, stop_reason_of
from proxy.dialects.stream.events import DONE, Decoder, Ending, Event, FindCalls, Flow, Part, PartKind
from proxy.http import sse

_CLOSINGS = ("response.completed", "response.incomplete")
_ITEM_ADDED, _ITEM_DONE = "response.output_item.added", "response.output_item.done"
_TEXT_DELTA, _TEXT_DONE = "response.output_text.delta", "response.output_text.done"
_ARGUMENT_ENDS = ("response.function_call_arguments.done", "response.custom_tool_call_input.done")
_ARGUMENT_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_KINDS = {"message": PartKind.TEXT, "reasoning": PartKind.THOUGHT} | dict.fromkeys(CALLS, PartKind.CALL)
_FLOW_IN_MESSAGE = {
    **dict.fromkeys((_ITEM_ADDED, "response.content_part.added"), Flow.TEXT_START),
    **dict.fromkeys((_TEXT_DONE, "response.content_part.done", _ITEM_DONE), Flow.TEXT_END),
    _TEXT_DELTA: Flow.TEXT,
}


class ResponseDecoder(Decoder):
    def __init__(self, fields: Json, toolset: ToolSet) -> None:
        super().__init__(fields, toolset)
        self._places: dict[object, int] = {}  # in `parts`, by the provider's index and by the item's ids
        self._versions = defaultdict[Part, list[str]](list)  # of a call's arguments, wherever they were given whole
        self._streamed = defaultdict[tuple[int, str], int](int)  # characters, by item and content part
        self._misplaced: set[Part] = set()  # whose events had a wrong index, or none
        self._response: Json = {}
        self._errors: list[Event] = []

    def decode(self, raw: bytes, data: Json) -> Sequence[Event]:
        kind = data.get("type")
        if kind in _CLOSINGS:
            self._response = object_of(data.get("response"))
        elif kind in ("error", "response.failed") or data.get("error"):
            self._errors.append(Event(raw, data, Flow.HELD))
        elif isinstance(data.get("output_index"), int) or "item_id" in data or kind in (_ITEM_ADDED, _ITEM_DONE):
            return self._item_events(raw, data)
        elif data is not DONE:
            return (Event(raw, data, Flow.IN_ORDER),)
        return (Event(raw, data, Flow.HELD),)

    def end(self, find_calls: FindCalls) -> Ending:
        final = objects_in(self._response.get("output"))
        regular = not self._response or (len(final) >= len(self.parts) and all(part.done for part in self.parts))
        self.parts += [Part(_kind(item), item, done=True) for item in final[len(self.parts) :]]
        by_id = {text_of(item.get("id")): item for item in final if item.get("id")}
        agreed = [self._settle(part, by_id.get(text_of(part.value.get("id")), {})) for part in self.parts]
        items = [part.value for part in self.parts]
        stop = stop_reason_of(self._response, items)
        text_calls = find_calls(self.parts[-1], stop) if self.parts else None
        reply = reply_of(items, stop, text_calls, self.fields, self.toolset)
        if reply.calls and not (self._response and regular and all(agreed)):
            reply = reply.replace(mended=("stream",))
        first = self._errors[0].parsed() if self._errors else None
        error = first and (object_of(first.get("response")) or first)
        usage = self._response.get("usage")
        return Ending({0: reply}, bool(self._response), regular, usage, error, tuple(self._errors), self._response)

    def _item_events(self, raw: bytes, data: Json) -> list[Event]:
        kind, place, text, before = text_of(data.get("type")), self._place_of(data), "", list[Event]()
        part = self.parts[place]
        if data.get("output_index") != place:
            data = data | {"output_index": place}
            raw = sse.write(data, kind)
            self._misplaced.add(part)
        if kind == _ITEM_DONE:
            part.value, part.done = object_of(data.get("item")), True
            self._note_version(part, part.value)
        elif kind in _ARGUMENT_ENDS:
            self._note_version(part, data)
        elif kind in _ARGUMENT_DELTAS or kind == _TEXT_DELTA:
            part.pieces.append(text := text_of(data.get("delta")))
            self._streamed[place, str(data.get("content_index", 0))] += len(text)
        elif kind == _TEXT_DONE:
            # The scanner must also see text that came in no delta.
            rest = text_of(data.get("text"))[self._streamed[place, str(data.get("content_index", 0))] :]
            delta = {key: value for key, value in data.items() if key != "text"} | {"type": _TEXT_DELTA, "delta": rest}
            before = [one.replace(raw=b"") for one in self._item_events(b"", delta)] if rest else []
        if part.kind is PartKind.TEXT:
            return [*before, Event(raw, data, _FLOW_IN_MESSAGE.get(kind, Flow.IN_ORDER), part, text)]
        waits = part.kind in (PartKind.CALL, PartKind.CLIENT_ACTION)
        return [Event(raw, data, Flow.HELD if waits else Flow.IN_ORDER, part, text)]

    def _place_of(self, data: Json) -> int:
        """The place of the event's item, which is added if it is new."""
        item, index, kind = object_of(data.get("item")), data.get("output_index"), data.get("type")
        names = [name for name in (data.get("item_id"), item.get("id"), item.get("call_id")) if text_of(name)]
        keys = [index] if isinstance(index, int) else names
        place = next((self._places[key] for key in keys if key in self._places), None)
        if place is None or (kind == _ITEM_ADDED and self._is_another(self.parts[place], item)):
            place = len(self.parts)
            item = item or ({"type": "message", "id": data.get("item_id")} if kind == _TEXT_DELTA else {})
            self.parts.append(Part(PartKind.CALL if kind in _ARGUMENT_DELTAS else _kind(item), item))
            self._places |= dict.fromkeys([*keys, *names], place)
        return place

    @staticmethod
    def _is_another(known: Part, added: Json) -> bool:
        return known.done or any(known.value.get(key) != added.get(key) for key in ("type", "id", "call_id"))

    def _note_version(self, part: Part, holder: Json) -> None:
        if isinstance(arguments := holder.get("arguments", holder.get("input")), str):
            self._versions[part].append(arguments)

    def _settle(self, part: Part, final: Json) -> bool:
        """Complete the item from its deltas. False if a call's events are misplaced or disagree."""
        joined = "".join(part.pieces)
        if part.kind is PartKind.TEXT and not part.done:
            content = [{"type": "output_text", "text": joined, "annotations": []}]
            part.value = final or part.value | {"content": content, "status": "incomplete"}
        if part.kind is not PartKind.CALL:
            return True
        self._note_version(part, final)
        given = list(dict.fromkeys(filter(None, (joined, *self._versions[part]))))
        whole = [one for one in given if exact_json.as_object(one) is not None] if len(given) > 1 else given
        part.value = {"type": "function_call"} | part.value
        # Whole versions that differ are joined, which the judge takes for one call only if they mean the same.
        if given:
            name = "arguments" if part.value["type"] == "function_call" else "input"
            part.value[name] = "".join(whole) or max(given, key=len)
        return len({*self._versions[part], *filter(None, [joined])}) <= 1 and part not in self._misplaced


def _kind(item: Json) -> PartKind:
    other = PartKind.CLIENT_ACTION if is_client_run(item) else PartKind.PROVIDER_WORK
    return _KINDS.get(text_of(item.get("type")), other)
