"""The provider's side of a streamed response.

Each item's events get the item's own place as their index, and a text gets the opening events that it lacks. If the
events and the final output disagree, the ending is not regular, and the encoder writes it anew.
"""

from collections import defaultdict
from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, object_of, objects_in, text_of
from proxy.dialects.openai.responses.output import reply_of, said, stop_reason_of
from proxy.dialects.openai.responses.places import ITEM_ADDED, ITEM_DONE, OWNERS, Places, kind_of, paired
from proxy.dialects.stream.events import DONE, Decoder, Ending, Event, FindCalls, Flow, Part, PartKind
from proxy.http import sse

_CLOSINGS = ("response.completed", "response.incomplete")
_CONTENT_ADDED, _CONTENT_DONE = "response.content_part.added", "response.content_part.done"
_TEXT_DELTA, _TEXT_DONE = "response.output_text.delta", "response.output_text.done"
_ARGUMENT_ENDS = ("response.function_call_arguments.done", "response.custom_tool_call_input.done")
_ARGUMENT_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_FLOW_IN_MESSAGE = {
    **dict.fromkeys((ITEM_ADDED, _CONTENT_ADDED), Flow.TEXT_START),
    **dict.fromkeys((_TEXT_DONE, _CONTENT_DONE, ITEM_DONE), Flow.TEXT_END),
    _TEXT_DELTA: Flow.TEXT,
}
_OF_CONTENT = (_CONTENT_ADDED, _TEXT_DELTA, _TEXT_DONE, _CONTENT_DONE)
_OF_AN_ITEM = frozenset((*OWNERS, *_FLOW_IN_MESSAGE))


class ResponseDecoder(Decoder):
    def __init__(self, fields: Json, toolset: ToolSet) -> None:
        super().__init__(fields, toolset)
        self._places = Places(self.parts)
        self._seen = defaultdict[Part, set[str]](set)  # the types of each item's events
        self._versions = defaultdict[Part, list[str]](list)  # of a call's arguments, wherever they were given whole
        self._streamed = defaultdict[tuple[int, str], int](int)  # characters, by item and content part
        self._misplaced: set[Part] = set()  # whose events had a wrong index, or none
        self._response: Json = {}
        self._errors: list[Event] = []
        self._opened = False

    def decode(self, raw: bytes, data: Json) -> Sequence[Event]:
        kind = text_of(data.get("type"))
        if kind in _CLOSINGS:
            self._response = object_of(data.get("response"))
        elif kind in ("error", "response.failed") or data.get("error"):
            self._errors.append(Event(raw, data, Flow.AFTER_VERDICT))
        elif isinstance(data.get("output_index"), int) or data.get("item_id") or kind in _OF_AN_ITEM:
            return self._item_events(raw, data)
        elif data is not DONE:
            self._opened |= isinstance(data.get("response"), dict)
            return (Event(raw, data, Flow.IN_ORDER),)
        return (Event(raw, data, Flow.AFTER_VERDICT),)

    def end(self, find_calls: FindCalls) -> Ending:
        final = objects_in(self._response.get("output"))
        finals, unstreamed = paired(self.parts, final)
        in_full = self._opened and not unstreamed and all(part.done and part in finals for part in self.parts)
        self.parts += [Part(kind_of(item), item, done=True) for item in unstreamed]
        agreed = [self._settle(part, finals.get(part, {})) for part in self.parts]
        items = [part.value for part in self.parts]
        regular = not self._response or (in_full and all(agreed) and said(final) == said(items))
        stop = stop_reason_of(self._response, items)
        text_calls = find_calls(self.parts[-1], stop) if self.parts else None
        reply = reply_of(items, stop, text_calls, self.fields, self.toolset)
        if reply.calls and not (self._response and regular):
            reply = reply.replace(mended=("stream",))
        first = self._errors[0].parsed() if self._errors else None
        error = first and (object_of(first.get("response")) or first)
        usage = self._response.get("usage")
        return Ending({0: reply}, bool(self._response), regular, usage, error, tuple(self._errors), self._response)

    def _item_events(self, raw: bytes, data: Json) -> list[Event]:
        kind, place, text = text_of(data.get("type")), self._places.of(data), ""
        part = self.parts[place]
        before, given = self._openings(part, place, data) if part.kind is PartKind.TEXT else [], data
        self._seen[part].add(kind)
        if data.get("output_index") != place:
            data = data | {"output_index": place}
            self._misplaced.add(part)
        if kind in _OF_CONTENT and (data is not given or "content_index" not in data):
            data = {"content_index": 0} | data | {"item_id": part.value.get("id")}
        if kind == ITEM_DONE:
            part.value, part.done = object_of(data.get("item")), True
            self._note_version(part, part.value)
            if part.kind is PartKind.TEXT and any(part.pieces) and not said([part.value]):
                part.value = part.value | {"content": [_content("".join(part.pieces))]}
                data = data | {"item": part.value}
            if part.kind is PartKind.TEXT and _TEXT_DONE not in self._seen[part]:
                before += self._text_endings(part, given)
        elif kind in _ARGUMENT_ENDS:
            self._note_version(part, data)
        elif kind in _ARGUMENT_DELTAS or kind == _TEXT_DELTA:
            part.pieces.append(text := text_of(data.get("delta")))
            self._streamed[place, str(data.get("content_index", 0))] += len(text)
        elif kind == _TEXT_DONE:
            # The scanner must also see text that came in no delta.
            rest = text_of(data.get("text"))[self._streamed[place, str(data.get("content_index", 0))] :]
            delta = {key: value for key, value in data.items() if key != "text"} | {"type": _TEXT_DELTA, "delta": rest}
            before += [one.replace(raw=b"") for one in self._item_events(b"", delta)] if rest else []
        raw = raw if data is given else sse.write(data, kind)
        if part.kind is PartKind.TEXT:
            return [*before, Event(raw, data, _FLOW_IN_MESSAGE.get(kind, Flow.IN_ORDER), part, text)]
        waits = part.kind in (PartKind.CALL, PartKind.CLIENT_ACTION)
        return [Event(raw, data, Flow.AFTER_VERDICT if waits else Flow.IN_ORDER, part, text)]

    def _openings(self, part: Part, place: int, data: Json) -> list[Event]:
        """The events that must come before this one of a message, and have not. The SDKs raise without them."""
        seen, kind = self._seen[part], data.get("type")
        missing: list[Json] = []
        if ITEM_ADDED not in seen and kind != ITEM_ADDED:
            missing.append({"type": ITEM_ADDED, "item": part.value | {"content": [], "status": "in_progress"}})
        opened_with_content = not part.done and part.value.get("content")
        if _CONTENT_ADDED not in seen and kind in (_TEXT_DELTA, _TEXT_DONE) and not opened_with_content:
            where = {"item_id": part.value.get("id"), "content_index": data.get("content_index", 0)}
            missing.append({"type": _CONTENT_ADDED, **where, "part": _content("")})
        events = []
        for one in missing:
            seen.add(one["type"])
            one["output_index"] = place
            events.append(Event(sse.write(one, one["type"]), one, Flow.TEXT_START, part))
        return events

    def _text_endings(self, part: Part, done: Json) -> list[Event]:
        """The events that must end a message's one text before the message is done."""
        item = part.value
        events: list[Event] = []
        contents = objects_in(item.get("content"))
        if len(contents) != 1 or "text" not in contents[0] or _CONTENT_DONE in self._seen[part]:
            return events
        where = {"output_index": done.get("output_index"), "item_id": item.get("id"), "content_index": 0}
        text_done = {"type": _TEXT_DONE, "text": contents[0]["text"], "logprobs": [], **where}
        for step in (text_done, {"type": _CONTENT_DONE, "part": contents[0], **where}):
            events += self._item_events(sse.write(step, str(step["type"])), step)
        return events

    def _note_version(self, part: Part, holder: Json) -> None:
        if isinstance(arguments := holder.get("arguments", holder.get("input")), str):
            self._versions[part].append(arguments)

    def _settle(self, part: Part, final: Json) -> bool:
        """Complete the item from its deltas and its final form. False if a call's events are missing or disagree."""
        joined = "".join(part.pieces)
        if part.kind is PartKind.TEXT and not part.done:
            status = "completed" if self._response.get("status") == "completed" else "incomplete"
            streamed = part.value | {"content": [_content(joined)], "status": status}
            part.value = streamed | final | {"id": streamed.get("id")} if said([final]) else streamed
        elif part.kind is not PartKind.CALL and not part.done:
            part.value = final or part.value
        if part.kind is not PartKind.CALL:
            return True
        self._note_version(part, final)
        given = list(dict.fromkeys(filter(None, (joined, *self._versions[part]))))
        whole = [one for one in given if exact_json.as_object(one) is not None] if len(given) > 1 else given
        # The provider knows a call by the ids in its final output, and the client has yet to see the streamed ones.
        ids = {key: final[key] for key in ("id", "call_id") if final.get(key)}
        same_call = part.value.get("call_id") == ids.get("call_id")
        part.value = {"type": "function_call"} | final | part.value | ids
        # Whole versions that differ are joined, which the judge takes for one call only if they mean the same.
        if given:
            name = "arguments" if part.value["type"] == "function_call" else "input"
            part.value[name] = "".join(whole) or max(given, key=len)
        in_steps = {ITEM_ADDED, _ARGUMENT_ENDS[0]} <= self._seen[part]
        agree = len({*self._versions[part], *filter(None, [joined])}) <= 1 and same_call
        return agree and (in_steps or part.value["type"] != "function_call") and part not in self._misplaced


def _content(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
