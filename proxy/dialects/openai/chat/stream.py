"""A streamed Chat Completions reply.

A chunk of text goes out at once, as it came, and most are not even parsed.
Chunks with calls, the finish reason, the usage and [DONE]
are held. If the verdict changes nothing and the stream was regular, they then go out as they came too.
Otherwise the end of the stream is written anew, under the id that the client has already seen.
"""

import re
from collections.abc import Sequence
from typing import Any

from proxy.core.calls.assembly import Assembly
from proxy.core.policy.settings import Repair
from proxy.core.text_calls.scanner import SIGN_STARTS, TextCallScanner, closing, read_reasoning
from proxy.core.values import Accept, ModelReply, StopReason, ToolCall, ToolSet, Turn
from proxy.dialects.base import Json, NotInspected, object_of, objects_in, summed, text_of
from proxy.dialects.document import read_json
from proxy.dialects.intake import Streamed
from proxy.dialects.openai.chat.messages import REASONING, STOP_REASONS, read_call, write_call
from proxy.dialects.openai.chat.reply import NO_USAGE, finish_of, own_head
from proxy.http import sse

MAX_CHOICES = 128
DONE = b"data: [DONE]\n\n"
_HEAD = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
_TEXT_FIELD = re.compile(rb'"(content|reasoning_content|reasoning)": ?"')
_PLAIN = re.compile(
    rb'([^"\\%s]+)"(?:[}\]]|, ?"\w+": ?null|, ?"obfuscation": ?"\w*")+\n\n' % re.escape(SIGN_STARTS).encode()
).fullmatch
_CALL_FIELDS = ("index", "id", "type", "function", "custom")


class _Choice:
    def __init__(self, toolset: ToolSet, lift: bool) -> None:
        self.scanner, self.assembly = TextCallScanner(toolset, lift), Assembly(toolset.tools)
        self.said: list[str] = []
        self.other: dict[str, list[Any]] = {}  # reasoning, a refusal, and whatever else a provider streams
        self.finish: str | None = None
        self.last: Json = {}  # the chunk's choice that held the finish reason
        self.prose = ""  # what the gate still held at the end, up to any leak
        self.draft = ModelReply()

    def add_call(self, part: Json) -> None:
        call, index = read_call(part), part.get("index")
        extras = {key: value for key, value in part.items() if key not in _CALL_FIELDS and value is not None}
        known = len(self.assembly)
        self.assembly.add(
            index if isinstance(index, int) else None, call.id, call.name, call.arguments, extras, call.opaque
        )
        written = object_of(part.get("function")).get("arguments")
        untyped = len(self.assembly) > known and not part.get("type")
        self.assembly.irregular |= untyped or not isinstance(written, str | None)

    def message(self) -> Json:
        texts = {key: "".join(parts) for key, parts in self.other.items() if all(isinstance(p, str) for p in parts)}
        lists = {
            key: [one for part in parts for one in part]
            for key, parts in self.other.items()
            if all(isinstance(part, list) for part in parts)
        }
        return texts | lists | {"content": "".join(self.said) or None}


class StreamedReply(Streamed):
    def __init__(self, toolset: ToolSet, repair: Repair, request: Json) -> None:
        self._toolset, self._repair, self._request = toolset, repair, request
        self._head: Json = {}
        self._id: Any = None
        self._early: list[Json] = []  # Azure's filter results, which come before there is an id
        self._greeted: set[int] = set()  # choices whose role the client has
        self._spent: Json | None = None
        self._usage_apart = bool(object_of(request.get("stream_options")).get("include_usage"))
        self._begin()
        self._regular = True

    def _begin(self) -> None:
        self._begin_events()
        self._choices: dict[int, _Choice] = {}
        self._usage: Json | None = None
        self._extras: Json = {}
        self._error_event = b""
        self._lane: tuple[bytes, list[str]] | None = None  # how a chunk of plain text starts, and where its text goes
        self._done = self._regular = False

    def feed(self, chunk: bytes) -> bytes:
        lane = self._lane
        if lane and chunk.startswith(lane[0]) and not self._splitter.pending and (text := _PLAIN(chunk, len(lane[0]))):
            lane[1].append(text[1].decode(errors="replace"))
            return chunk
        return super().feed(chunk)

    def end(self) -> tuple[bytes, list[ModelReply]]:
        out = self._last_event()
        if not self._choices and not self.error:
            self._choices[0] = _Choice(self._toolset, self._repair.lift)
        self._choices = dict(sorted(self._choices.items()))
        return out, [self._draft(choice) for choice in self._choices.values()]

    def reject(self, calls: tuple[ToolCall, ...]) -> tuple[bytes, Turn]:
        message = next(iter(self._choices.values())).message() if self._choices else {}
        if self._repair.usage == "sum":
            self._spent = summed(self._spent, self._usage)
        self._begin()
        if all(call.source is None for call in calls):
            return b"", Turn(text=text_of(message.get("content")), source=message)
        return b"", Turn(calls, source=message)

    def deliver(self, verdicts: Sequence[Accept | None]) -> bytes:
        choices = self._choices or {0: _Choice(self._toolset, False)}
        ended = self._done and all(choice.finish for choice in choices.values())
        if self._regular and ended and not any(verdict and verdict.actions for verdict in verdicts):
            return self.abandon()
        out = self._identify(self._head or own_head("chat.completion.chunk", self._request))
        ends = []
        for (index, choice), verdict in zip(choices.items(), verdicts, strict=True):
            out += self._rest(index, choice, verdict)
            if choice.finish or self._done or (verdict and (verdict.calls or verdict.text)):
                finish = finish_of(verdict, choice.finish) if verdict else choice.finish or "stop"
                ends.append(choice.last | {"index": index, "delta": {}, "finish_reason": finish})
        if not ends:
            return out  # the provider's text just stopped, and the client must see that
        usage = summed(self._spent, self._usage) or (NO_USAGE if self._usage_apart and not self._choices else None)
        last = self._head | self._extras | {"choices": ends}
        if usage and self._usage_apart:
            return out + sse.write(last) + sse.write(self._head | {"choices": [], "usage": usage}) + DONE
        return out + sse.write(last | ({"usage": usage} if usage else {})) + DONE

    def fail(self, error: Json | None) -> bytes:
        if error:
            return sse.write({"error": error}) + DONE
        steps = [{"index": at, "delta": {"content": one.prose}} for at, one in self._choices.items() if one.prose]
        return (sse.write(self._head | {"choices": steps}) if steps else b"") + self._error_event + DONE * self._done

    def _event(self, raw: bytes, data: bytes | None) -> bytes:
        self._lane = None
        if data == b"[DONE]" or self._done:
            if not self._done:
                self._done = True
                self._held.append(raw)
            return b""
        chunk = read_json(data) if data else None
        if not isinstance(chunk, dict):
            return raw
        if chunk.get("error"):
            self.error, self._error_event = chunk, raw
            return b""
        if self._id is not None:
            return self._chunk(raw if chunk.get("id") == self._id else None, chunk)
        if not chunk.get("id") and not chunk.get("choices") and not chunk.get("usage"):
            self._early.append(chunk)
            return b""
        return self._identify({key: chunk[key] for key in _HEAD if key in chunk}) + self._chunk(raw, chunk)

    def _identify(self, head: Json) -> bytes:
        self._head, self._id = head, head.get("id") or ""
        early, self._early = self._early, []
        return b"".join(sse.write(chunk | head) for chunk in early)

    def _chunk(self, raw: bytes | None, chunk: Json) -> bytes:
        """`raw` is None if the chunk can't go out as it came."""
        choices, live, holds, touched = objects_in(chunk.get("choices")), [], False, raw is None
        if chunk.get("usage"):
            self._usage, holds = chunk["usage"], not choices
            self._usage_apart |= holds
        for written in choices:
            part, held, changed = self._take(written)
            live += [part] if part else []
            holds, touched = holds or held, touched or changed
        if holds:
            self._extras |= {key: value for key, value in chunk.items() if key not in (*_HEAD, "choices", "usage")}
        if raw is not None and not touched and not (live and holds):
            if holds or (self._held and not live):
                self._held.append(raw)
                return b""
            self._greeted.update(_index(written) for written in choices if "role" in object_of(written.get("delta")))
            if len(live) == 1 == len(live[0]["delta"]) and not chunk.get("usage"):
                self._learn_lane(raw, self._choices[live[0]["index"]], *live[0]["delta"])
            return raw
        self._regular = False
        if not live and (choices or holds):
            return b""
        self._greeted.update(part["index"] for part in live if "role" in part["delta"])
        return sse.write(
            {key: value for key, value in chunk.items() if key != "usage"} | {"id": self._id, "choices": live}
        )

    def _learn_lane(self, raw: bytes, choice: _Choice, field: str) -> None:
        """Chunks that start as this one does, up to its text, and end as plain text does need no parsing."""
        start = _TEXT_FIELD.search(raw)
        if start and start[1] == field.encode() and choice.scanner.idle and _PLAIN(raw, start.end()):
            self._lane = raw[: start.end()], choice.said if field == "content" else choice.other[field]

    def _take(self, written: Json) -> tuple[Json | None, bool, bool]:
        """Note one choice of a chunk. Gives its live part, whether some of it is held, and whether it changed."""
        index, delta = _index(written), object_of(written.get("delta"))
        choice = self._choices.get(index)
        if choice is None:
            if len(self._choices) >= MAX_CHOICES:
                raise NotInspected("too_many_choices")
            choice = self._choices[index] = _Choice(self._toolset, self._repair.lift)
        live: Json = {}
        held = changed = False
        for key, value in delta.items():
            if not value:
                continue
            if key == "content" and isinstance(value, str):
                choice.said.append(value)
                passed = choice.scanner.feed(value)
                changed |= passed != value
                live |= {key: passed} if passed else {}
            elif key == "tool_calls":
                held = True
                for part in objects_in(value):
                    choice.add_call(part)
            elif key != "role":
                choice.other.setdefault(key, []).append(value)
                live[key] = value
        if finish := written.get("finish_reason"):
            changed |= choice.finish is not None
            held, choice.last = True, {key: value for key, value in written.items() if key != "logprobs"}
            choice.finish = choice.finish if choice.finish in STOP_REASONS else str(finish)
        if delta.get("role") and index not in self._greeted and (live or not held):
            live["role"] = delta["role"]
        elif delta.get("role") and not self._regular:
            changed = True
        part = written | {"index": index, "delta": live, "finish_reason": None}
        return part if live or (written.get("logprobs") and not held) else None, held, changed

    def _draft(self, choice: _Choice) -> ModelReply:
        stop = STOP_REASONS.get(
            choice.finish or "", StopReason.COMPLETE if choice.finish or self._done else StopReason.CUT
        )
        stop = StopReason.REFUSED if "refusal" in choice.other else StopReason.CUT if self.error else stop
        choice.prose, text_calls = choice.scanner.finish(stop)
        calls = choice.assembly.calls(stop)
        if not calls and "content" not in choice.other and not "".join(choice.said).strip():
            message = choice.message()
            thought = next((message[key] for key in REASONING if text_of(message.get(key))), "")
            text_calls = read_reasoning(thought, stop, self._toolset, self._repair.lift)
        mended = ("stream",) if choice.assembly.irregular or (calls and not self._done) else ()
        choice.draft = ModelReply(calls, stop, choice.finish == "tool_calls", text_calls, mended)
        return choice.draft

    def _rest(self, index: int, choice: _Choice, verdict: Accept | None) -> bytes:
        """The text and the calls that the client has yet to get."""
        text_calls = choice.draft.text_calls
        if verdict and verdict.text:
            text = ("\n\n" if index in self._greeted and choice.said else "") + verdict.text
        else:
            text = choice.prose + (
                "" if not text_calls else closing(text_calls) if verdict and verdict.lifted else text_calls.text
            )
        calls = verdict.calls if verdict else choice.draft.calls
        deltas: list[Json] = [{"content": text}] if text else []
        deltas += [{"tool_calls": [{"index": at} | write_call(call)]} for at, call in enumerate(calls)]
        if deltas and index not in self._greeted:
            deltas[0] = {"role": "assistant"} | deltas[0]
        steps = ({"index": index, "delta": delta, "finish_reason": None} for delta in deltas)
        return b"".join(sse.write(self._head | {"choices": [step]}) for step in steps)


def _index(choice: Json) -> int:
    index = choice.get("index")
    return index if isinstance(index, int) else 0
