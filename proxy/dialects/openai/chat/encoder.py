"""The client's side of a Chat Completions stream: one id, one role for each choice, and one end."""

from collections import Counter
from collections.abc import Sequence

from proxy.core.values import Accept, ToolCall
from proxy.dialects.base import SEPARATOR, Json, object_of, objects_in, text_of
from proxy.dialects.openai.chat.messages import write_call
from proxy.dialects.openai.chat.signatures import after_hidden_turns
from proxy.dialects.openai.chat.whole import NO_USAGE, finish_of, own_head
from proxy.dialects.quirks import REASONING_FIELDS, SIGNED_REASONING_FIELDS
from proxy.dialects.stream.events import Encoder, Ending, Event, Part
from proxy.http import sse

_DONE = b"data: [DONE]\n\n"


class ChatEncoder(Encoder):
    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._head: Json = {}
        self._has_role: set[object] = set()  # the choices whose role the client has
        self._calls: Counter[int] = Counter()  # that the client has, by choice
        self._thoughts: dict[str, Part | None] = {}  # the part whose reasoning each field has shown last
        self._signed_parts = self._signed_before = 0  # that the client has, and that it had from earlier attempts
        self._thought: Part | None = None

    def relay(self, event: Event) -> bytes:
        chunk = event.parsed()
        if "choices" not in chunk:
            self._head = self._head or ({} if event.raw else chunk)
            return event.raw
        choices = [self._continued(choice, event.part) for choice in objects_in(chunk["choices"])]
        if event.raw and not self.later_attempt:
            return event.raw
        rest = {key: value for key, value in chunk.items() if key != "usage"}
        return sse.write(rest | {"id": self._head.get("id") or "", "choices": choices})

    def begin(self) -> bytes:
        self._head = self._head or own_head("chat.completion.chunk", self.fields)
        return b""

    def finish_text(self, part: Part, text: str) -> bytes:
        return self.text(text, part.choice) if text else b""

    def close(self, part: Part) -> bytes:
        return b""

    def text(self, text: str, choice: int, in_place_of: Part | None = None) -> bytes:
        return self._delta({"content": text}, choice)

    def call(self, call: ToolCall, choice: int, done: bool) -> bytes:
        self._calls[choice] += 1
        return self._delta({"tool_calls": [{"index": self._calls[choice] - 1} | write_call(call)]}, choice)

    def end(self, ending: Ending, verdicts: Sequence[Accept], usage: Json | None) -> bytes:
        closing, ends = ending.closing, []
        for number, verdict in zip(ending.replies, verdicts, strict=True):
            last = object_of(closing.get("choices", {}).get(number))
            finish = finish_of(verdict, last.get("finish_reason"))
            rest = {key: value for key, value in last.items() if key != "logprobs"}
            ends.append(rest | {"index": number, "delta": {}, "finish_reason": finish})
        apart = closing.get("usage_apart") or object_of(self.fields.get("stream_options")).get("include_usage")
        usage = usage or ending.usage or (NO_USAGE if apart and not closing else None)
        extras = {key: value for key, value in closing.get("extras", {}).items() if key != "id"}
        if usage and apart:
            return self._chunk(ends, extras) + self._chunk([], extras | {"usage": usage}) + _DONE
        return self._chunk(ends, extras | ({"usage": usage} if usage else {})) + _DONE

    def fail(self, ending: Ending | None, error: Json | None) -> bytes:
        if error or not ending:
            return sse.write({"error": error}) + _DONE
        return b"".join(event.raw for event in ending.error_events) + (_DONE if ending.closing["done"] else b"")

    def keep_alive(self) -> bytes:
        return self._chunk([{"index": 0, "delta": {"content": ""}, "finish_reason": None}], {}) if self._head else b""

    def _continued(self, choice: Json, part: Part | None) -> Json:
        """Note a choice's delta, and give it as it may follow what the client has."""
        delta = dict(object_of(choice.get("delta")))
        if choice.get("index", 0) in self._has_role:
            delta.pop("role", None)
        elif delta.get("role"):
            self._has_role.add(choice.get("index", 0))
        for field in REASONING_FIELDS:
            if text_of(delta.get(field)):
                follows_another = self.later_attempt and self._thoughts.get(field, part) is not part
                delta[field], self._thoughts[field] = SEPARATOR * follows_another + delta[field], part
        for field in SIGNED_REASONING_FIELDS:
            if delta.get(field):
                delta[field] = self._signed(delta[field], part)
        return choice | {"delta": delta}

    def _signed(self, parts: object, thought: Part | None) -> object:
        if thought is not self._thought:
            self._thought, self._signed_before = thought, self._signed_parts
        parts = after_hidden_turns(parts, self._signed_before) if self.later_attempt else parts
        indices = [one["index"] + 1 for one in objects_in(parts) if isinstance(one.get("index"), int)]
        self._signed_parts = max([self._signed_parts, *indices])
        return parts

    def _delta(self, delta: Json, choice: int) -> bytes:
        role = {} if choice in self._has_role else {"role": "assistant"}
        self._has_role.add(choice)
        return self._chunk([{"index": choice, "delta": role | delta, "finish_reason": None}], {})

    def _chunk(self, choices: list[Json], more: Json) -> bytes:
        return sse.write(self._head | more | {"choices": choices})
