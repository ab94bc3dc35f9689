"""The client's side of a Chat Completions stream: one id, one role for each choice, and one end."""

from collections.abc import Sequence

from proxy.core.text_calls.scanner import closing
from proxy.core.value import Value
from proxy.core.values import Accept, ModelReply, changes_anything
from proxy.dialects.base import SEPARATOR, Json, object_of, objects_in, text_of
from proxy.dialects.openai.chat.messages import write_call
from proxy.dialects.openai.chat.signatures import after_hidden_turns
from proxy.dialects.openai.chat.whole import NO_USAGE, finish_of, own_head
from proxy.dialects.quirks import REASONING_FIELDS, SIGNED_REASONING_FIELDS
from proxy.http import sse

DONE = b"data: [DONE]\n\n"
HEAD = ("id", "object", "created", "model", "system_fingerprint", "service_tier")


class EndedChoice(Value, frozen=True):
    number: int = 0
    reply: ModelReply = ModelReply()
    prose: str = ""  # what the scanner still held at the end, up to any calls in the text
    finish: str | None = None
    last: Json = {}  # the chunk's choice that held the finish reason
    spoke: bool = False  # some of its text has gone out


class EndedStream(Value, frozen=True):
    choices: tuple[EndedChoice, ...] = ()
    held: bytes | None = None  # the chunks that were held, if they can go out as they came
    done: bool = False
    usage: Json | None = None
    usage_apart: bool = False  # it came in a chunk of its own
    extras: Json = {}  # other fields of the held chunks
    error_event: bytes = b""


class ChatStreamWriter:
    def __init__(self, fields: Json) -> None:
        self._fields = fields
        self._early: list[Json] = []  # Azure's filter results, which come before there is an id
        self.head: Json | None = None
        self.roles_sent: set[int] = set()  # choices whose role the client has
        self.dropped = False
        self._said: set[str] = set()  # fields whose text the next attempt must not run into
        self._signed_parts = 0  # that the client has from earlier attempts
        self._usage_apart = bool(object_of(fields.get("stream_options")).get("include_usage"))

    def begin(self, chunk: Json) -> bytes | None:
        """Take the stream's id from its first real chunk. None if this is not that chunk."""
        if not chunk.get("id") and not chunk.get("choices") and not chunk.get("usage"):
            self._early.append(chunk)
            return None
        self.head = head = {key: chunk[key] for key in HEAD if key in chunk}
        return b"".join(sse.write(early | head) for early in self._early)

    def live(self, chunk: Json, choices: list[Json]) -> bytes:
        """A chunk with only these parts of its choices."""
        self.roles_sent.update(part["index"] for part in choices if "role" in part["delta"])
        fields = {key: value for key, value in chunk.items() if key != "usage"}
        return sse.write(fields | {"id": object_of(self.head).get("id") or "", "choices": choices})

    def continued(self, delta: Json) -> Json:
        """A later attempt's delta, as it may follow what the client has of the earlier ones."""
        delta = dict(delta)
        for field in [field for field in self._said if text_of(delta.get(field))]:
            delta[field] = SEPARATOR + delta[field]
            self._said.remove(field)
        for field in delta.keys() & SIGNED_REASONING_FIELDS:
            delta[field] = after_hidden_turns(delta[field], self._signed_parts)
        return delta

    def keep_alive(self) -> bytes:
        return self._chunk([{"index": 0, "delta": {"content": ""}, "finish_reason": None}], {}) if self.head else b""

    def drop(self, source: EndedStream | None) -> bytes:
        for choice in source.choices if source else ():
            message = choice.reply.source
            self._said.update(["content"] * choice.spoke, (key for key in REASONING_FIELDS if message.get(key)))
            parts = [part for field in SIGNED_REASONING_FIELDS for part in objects_in(message.get(field))]
            self._signed_parts += max([1 + one["index"] for one in parts if isinstance(one.get("index"), int)] or [0])
        self.dropped = True
        self._usage_apart |= bool(source and source.usage_apart)
        return b""

    def deliver(self, source: EndedStream | None, verdicts: Sequence[Accept | None], usage: Json | None) -> bytes:
        ended = source or EndedStream()
        if ended.held is not None and not self.dropped and not changes_anything(verdicts):
            return ended.held
        out = b"" if self.head else self.begin(own_head("chat.completion.chunk", self._fields)) or b""
        ends = []
        for choice, verdict in zip(ended.choices or (EndedChoice(),), verdicts, strict=True):
            out += self._rest(choice, verdict)
            if choice.finish or ended.done or (verdict and (verdict.calls or verdict.text)):
                finish = finish_of(verdict, choice.finish) if verdict else choice.finish or "stop"
                ends.append(choice.last | {"index": choice.number, "delta": {}, "finish_reason": finish})
        if not ends:
            return out  # the provider's text just stopped, and the client must see that
        apart = ended.usage_apart or self._usage_apart
        usage = usage or ended.usage or (NO_USAGE if apart and not ended.choices else None)
        if usage and apart:
            return out + self._chunk(ends, ended.extras) + self._chunk([], {"usage": usage}) + DONE
        return out + self._chunk(ends, ended.extras | ({"usage": usage} if usage else {})) + DONE

    def fail(self, source: EndedStream | None, error: Json | None) -> bytes:
        if error or not source:
            return sse.write({"error": error}) + DONE
        return self.texts({one.number: one.prose for one in source.choices}) + source.error_event + DONE * source.done

    def texts(self, by_choice: dict[int, str]) -> bytes:
        steps = [{"index": at, "delta": {"content": text}} for at, text in by_choice.items() if text]
        return self._chunk(steps, {}) if steps else b""

    def _rest(self, choice: EndedChoice, verdict: Accept | None) -> bytes:
        """The text and the calls that the client has yet to get."""
        index, text_calls = choice.number, choice.reply.text_calls
        if verdict and verdict.text:
            text = SEPARATOR * (choice.spoke or "content" in self._said) + verdict.text
        elif text_calls:
            text = choice.prose + (closing(text_calls) if verdict and verdict.lifted else text_calls.text)
        else:
            text = choice.prose
        calls = verdict.calls if verdict else choice.reply.calls
        deltas: list[Json] = [{"content": text}] if text else []
        deltas += [{"tool_calls": [{"index": at} | write_call(call)]} for at, call in enumerate(calls)]
        if deltas and index not in self.roles_sent:
            deltas[0] = {"role": "assistant"} | deltas[0]
        return b"".join(self._chunk([{"index": index, "delta": delta, "finish_reason": None}], {}) for delta in deltas)

    def _chunk(self, choices: list[Json], more: Json) -> bytes:
        return sse.write(object_of(self.head) | {"choices": choices} | more)
