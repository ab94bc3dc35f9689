"""The provider's side of a Chat Completions stream. One chunk may hold text, reasoning, calls and an ending."""

from collections.abc import Sequence
from typing import Any

from proxy.core.calls.assembly import Assembly
from proxy.core.values import ModelReply, StopReason, ToolSet
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, text_of
from proxy.dialects.openai.chat.messages import NOT_TEXT, read_call, reply_of, stop_reason_of
from proxy.dialects.openai.chat.parts import beside_text, holds_more, said_in, thought_in
from proxy.dialects.openai.chat.signatures import whole_parts
from proxy.dialects.quirks import FINISH_REASONS, HIDES_ERRORS, REASONING_FIELDS, SIGNED_REASONING_FIELDS
from proxy.dialects.stream.events import DONE, Decoder, Ending, Event, FindCalls, Flow, Part, PartKind
from proxy.http import sse

MAX_CHOICES = 128
_HEAD = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
_APART_FROM_TEXT = (*REASONING_FIELDS, "content")
_CALL_FIELDS = ("index", "id", "type", "function", "custom")

_Share = tuple[Part, str, Json]  # of a chunk: the part that it adds to, its text, and a choice with only that


class _Choice:
    def __init__(self, number: int, toolset: ToolSet) -> None:
        self.text, self.thought = Part(PartKind.TEXT, choice=number), Part(PartKind.THOUGHT, choice=number)
        self.assembly = Assembly(toolset.tools)
        self.fields: dict[str, list[Any]] = {}  # reasoning, a refusal, and whatever else a provider streams
        self.other_parts: list[Any] = []  # of content that comes as a list
        self.last: Json = {}  # the chunk's choice that held the finish reason

    def add_call(self, part: Json) -> str:
        call, index, known = read_call(part), part.get("index"), len(self.assembly)
        extras = {key: value for key, value in part.items() if key not in _CALL_FIELDS and value is not None}
        self.assembly.add(
            index if isinstance(index, int) else None, call.id, call.name, call.arguments, extras, call.opaque
        )
        written = object_of(part.get("function")).get("arguments")
        untyped = len(self.assembly) > known and not part.get("type")
        self.assembly.irregular |= untyped or not isinstance(written, str | None)
        return call.arguments

    def add_field(self, key: str, value: Any) -> None:
        if key not in self.fields:
            # The buffer adds plain reasoning straight to the part's pieces.
            is_first_reasoning = key in REASONING_FIELDS and self.fields.keys().isdisjoint(REASONING_FIELDS)
            self.fields[key] = self.thought.pieces if is_first_reasoning else []
        self.fields[key].append(value)

    def message(self) -> Json:
        texts = {key: "".join(parts) for key, parts in self.fields.items() if all(isinstance(p, str) for p in parts)}
        lists = {
            key: whole_parts([one for part in parts for one in part])
            for key, parts in self.fields.items()
            if key in SIGNED_REASONING_FIELDS and all(isinstance(part, list) for part in parts)
        }
        return texts | lists | {"content": "".join(self.text.pieces) or None}


class ChatDecoder(Decoder):
    def __init__(self, fields: Json, toolset: ToolSet) -> None:
        super().__init__(fields, toolset)
        self._choices: dict[int, _Choice] = {}
        self._head: Json | None = None
        self._early: list[Json] = []  # Azure's filter results, which come before there is an id
        self._extras: Json = {}  # the fields of the held chunks
        self._usage: Json | None = None
        self._error: Event | None = None
        self._done = self._usage_apart = self._finished_twice = False

    def decode(self, raw: bytes, data: Json) -> Sequence[Event]:
        if self._done:
            return ()
        if data is DONE or data.get("error"):
            event = Event(raw, data, Flow.AFTER_VERDICT)
            self._done, self._error = data is DONE, self._error if data is DONE else event
            return (event,)
        if self._head is not None:
            if data.get("id") != self._head.get("id") and self.toolset.tools:
                data = data | {"id": self._head.get("id") or ""}
                raw = sse.write(data)
            return self._events(raw, data)
        if not data.get("id") and not data.get("choices") and not data.get("usage"):
            self._early.append(data)
            return ()
        self._head = head = {key: data[key] for key in _HEAD if key in data}
        early = [Event(sse.write(one | head), None, Flow.AT_ONCE) for one in self._early]
        return [Event(b"", head, Flow.AT_ONCE), *early, *self._events(raw, data)]

    def end(self, find_calls: FindCalls) -> Ending:
        if not self._choices and not self._error:
            self._choice(0)
        choices = dict(sorted(self._choices.items()))
        finished = [bool(choice.last) for choice in choices.values()]
        is_regular = not self._finished_twice and all(one == self._done for one in finished)
        closing = {"choices": {number: one.last for number, one in choices.items()}, "extras": self._extras}
        return Ending(
            {number: self._reply(choice, find_calls) for number, choice in choices.items()},
            complete=self._done or any(finished),
            regular=is_regular or not self.toolset.tools,  # without tools it is read only for its response format
            usage=self._usage,
            error=self._error and self._error.data,
            error_events=(self._error,) if self._error else (),
            closing=closing | {"done": self._done, "usage_apart": self._usage_apart},
            hides_errors=object_of(self._head).get("system_fingerprint") == HIDES_ERRORS,
        )

    def _events(self, raw: bytes, chunk: Json) -> list[Event]:
        choices = objects_in(chunk.get("choices"))
        arguments: list[str] = []
        if len(choices) == 1 and choices[0].get("index") is None:
            choices = [choices[0] | {"index": 0}]
            raw = sse.write(chunk := chunk | {"choices": choices})
        holds = bool(chunk.get("usage")) and not choices
        self._usage, self._usage_apart = chunk.get("usage") or self._usage, self._usage_apart or holds
        shares: list[_Share] = []
        for written in choices:
            shares += self._take(written, arguments)
            holds = holds or bool(arguments or written.get("finish_reason"))
        if not holds and len(shares) < 2:
            part, text, _ = shares[0] if shares else (None, "", None)
            return [Event(raw, chunk, _flow(part), part, text)]
        rest = {key: value for key, value in chunk.items() if key not in ("choices", "usage")}
        apart = [(part, text, rest | {"choices": [choice]}) for part, text, choice in shares]
        if not holds:
            return [Event(sse.write(data), data, _flow(part), part, text) for part, text, data in apart]
        self._extras |= rest
        held = Event(raw, chunk, Flow.AFTER_VERDICT, None, "".join(arguments))
        return [held, *(Event(b"", data, _flow(part, Flow.IN_ORDER), part, text) for part, text, data in apart)]

    def _take(self, written: Json, arguments: list[str]) -> list[_Share]:
        """Note one choice of a chunk, and give its shares of reasoning and text."""
        index, delta = written.get("index"), object_of(written.get("delta"))
        choice, others, text = self._choice(index if isinstance(index, int) else 0), {}, ""
        for key, value in delta.items():
            if not value:
                if value == "" and key == "reasoning_content" and key not in choice.fields:
                    choice.fields[key] = []
            elif key == "content" and isinstance(value, str):
                choice.text.pieces.append(text := value)
            elif key == "content" and isinstance(value, list):
                choice.text.pieces.append(text := said_in(value))
                if rest := beside_text(value):
                    choice.other_parts += rest
                    others[key] = rest
            elif key == "tool_calls":
                arguments += map(choice.add_call, objects_in(value))
            elif key != "role":
                choice.add_field(key, value)
                others[key] = value
        if finish := written.get("finish_reason"):
            self._finished_twice |= bool(choice.last)
            earlier = choice.last.get("finish_reason")
            choice.last = written | {"finish_reason": earlier if earlier in FINISH_REASONS else str(finish)}
        own = written | {"index": choice.text.choice, "finish_reason": None}
        role = {"role": delta["role"]} if delta.get("role") else {}
        if text and others.keys().isdisjoint(_APART_FROM_TEXT):
            return [(choice.text, text, own | {"delta": role | others | {"content": text}})]
        thought = next(
            (text_of(value) for key, value in others.items() if choice.fields.get(key) is choice.thought.pieces), ""
        )
        shares = [(choice.thought, thought, own | {"delta": role | others})] if others else []
        return [*shares, (choice.text, text, own | {"delta": {"content": text}})] if text else shares

    def _choice(self, number: int) -> _Choice:
        if number not in self._choices:
            if len(self._choices) >= MAX_CHOICES:
                raise NotInspected("too_many_choices")
            choice = self._choices[number] = _Choice(number, self.toolset)
            self.parts += [choice.thought, choice.text]
        return self._choices[number]

    def _reply(self, choice: _Choice, find_calls: FindCalls) -> ModelReply:
        stop = stop_reason_of(choice.last) if (choice.last or self._done) and not self._error else StopReason.CUT
        stop = StopReason.REFUSED if "refusal" in choice.fields else stop
        calls = choice.assembly.calls(stop)
        mended = ("stream",) if choice.assembly.irregular or (calls and not self._done) else ()
        reply = reply_of(choice.message(), choice.last, calls, stop, find_calls(choice.text, stop), mended)
        if choice.fields.keys() & {"content", *NOT_TEXT} or holds_more(choice.other_parts):
            return reply.replace(holds_more=True)
        return reply.replace(reasoning=thought_in(choice.other_parts)) if choice.other_parts else reply


def _flow(part: Part | None, of_thought: Flow = Flow.AT_ONCE) -> Flow:
    """Reasoning has a field of its own here, so it need not wait for the text before it."""
    return Flow.IN_ORDER if part is None else Flow.TEXT if part.kind is PartKind.TEXT else of_thought
