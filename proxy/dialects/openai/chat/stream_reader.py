"""The provider's side of a Chat Completions stream.

A chunk of text goes out at once, as it came, and most are not even parsed. Chunks with calls, the finish
reason, the usage and [DONE] are held. If the stream was regular and the verdict changes nothing, they then go
out as they came too. Otherwise the writer ends the stream anew.
"""

from typing import Any

from proxy.core.calls.assembly import Assembly
from proxy.core.text_calls.scanner import TextCallScanner
from proxy.core.values import StopReason, ToolSet
from proxy.dialects.base import Json, NotInspected, object_of, objects_in
from proxy.dialects.dialect import ReceivedReply
from proxy.dialects.document import read_json
from proxy.dialects.openai.chat.messages import NOT_TEXT, read_call, reply_of, stop_reason_of
from proxy.dialects.openai.chat.signatures import merged
from proxy.dialects.openai.chat.stream_writer import HEAD, ChatStreamWriter, EndedChoice, EndedStream
from proxy.dialects.quirks import FINISH_REASONS, REASONING_FIELDS, SIGNED_REASONING_FIELDS
from proxy.dialects.readers import EventReader

MAX_CHOICES = 128
_NOTES = ("logprobs", "content_filter_results")  # of a choice, which go out even with no text
_CALL_FIELDS = ("index", "id", "type", "function", "custom")


class _Choice:
    def __init__(self, toolset: ToolSet, lift: bool) -> None:
        self.scanner, self.assembly = TextCallScanner(toolset, lift), Assembly(toolset.tools)
        self.said: list[str] = []
        self.other: dict[str, list[Any]] = {}  # reasoning, a refusal, and whatever else a provider streams
        self.finish: str | None = None
        self.last: Json = {}  # the chunk's choice that held the finish reason
        self.withheld = 0  # characters at the end of `said` that have not gone out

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
            key: merged([one for part in parts for one in part])
            for key, parts in self.other.items()
            if key in SIGNED_REASONING_FIELDS and all(isinstance(part, list) for part in parts)
        }
        return texts | lists | {"content": "".join(self.said) or None}


class ChatStreamReader(EventReader):
    def __init__(self, writer: ChatStreamWriter, toolset: ToolSet, lift: bool) -> None:
        super().__init__()
        self._writer, self._toolset, self._lift = writer, toolset, lift
        self._choices: dict[int, _Choice] = {}
        self._usage: Json | None = None
        self._extras: Json = {}
        self._error: Json | None = None
        self._error_event = b""
        self._done = self._usage_apart = False
        self._regular = not writer.dropped

    def end(self) -> tuple[bytes, ReceivedReply]:
        out = self._last_event()
        if not self._choices and not self._error:
            self._choices[0] = _Choice(self._toolset, self._lift)
        choices = tuple(self._ended(index, self._choices[index]) for index in sorted(self._choices))
        as_it_came = self._regular and self._done and all(choice.finish for choice in choices)
        held = super().unsent() if as_it_came else None
        ended = EndedStream(choices, held, self._done, self._usage, self._usage_apart, self._extras, self._error_event)
        return out, ReceivedReply(tuple(choice.reply for choice in choices), self._error, self._usage, ended)

    @property
    def holding(self) -> bool:
        return super().holding or any(choice.withheld for choice in self._choices.values())

    def unsent(self) -> bytes:
        texts = {at: "".join(one.said)[-one.withheld :] for at, one in self._choices.items() if one.withheld}
        return self._writer.texts(texts) + self._error_event + super().unsent()

    def _event(self, raw: bytes, data: bytes | None) -> bytes:
        if data == b"[DONE]" or self._done:
            if not self._done:
                self._done = True
                self._keep(raw)
            return b""
        chunk = read_json(data) if data else None
        if not isinstance(chunk, dict):
            return raw
        if chunk.get("error"):
            self._error, self._error_event = chunk, raw
            return b""
        if self._packer and (piece := _only_arguments(chunk)) is not None:
            self._note_arguments(raw, piece)
        if (head := self._writer.head) is not None:
            return self._chunk(raw if chunk.get("id") == (head.get("id") or "") else None, chunk)
        early = self._writer.begin(chunk)
        return b"" if early is None else early + self._chunk(raw, chunk)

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
            self._extras |= {key: value for key, value in chunk.items() if key not in (*HEAD, "choices", "usage")}
        if raw is not None and not touched and not (live and holds):
            if holds or (self._held and not live):
                self._keep(raw)
                return b""
            self._writer.roles_sent.update(
                _index(written) for written in choices if "role" in object_of(written.get("delta"))
            )
            if len(live) == 1 == len(live[0]["delta"]) and not chunk.get("usage"):
                choice, (name,) = self._choices[live[0]["index"]], live[0]["delta"]
                if (
                    choice.scanner.idle
                    and name in ("content", *REASONING_FIELDS)
                    and isinstance(live[0]["delta"][name], str)
                ):
                    self._learn_shortcut(raw, name, choice.said if name == "content" else choice.other[name])
            return raw
        self._regular = False
        if not live and (choices or holds):
            return b""
        return self._writer.live(chunk, live)

    def _take(self, written: Json) -> tuple[Json | None, bool, bool]:
        """Note one choice of a chunk. Gives its live part, whether some of it is held, and whether it changed."""
        index, delta = _index(written), object_of(written.get("delta"))
        choice = self._choices.get(index)
        if choice is None:
            if len(self._choices) >= MAX_CHOICES:
                raise NotInspected("too_many_choices")
            choice = self._choices[index] = _Choice(self._toolset, self._lift)
        live: Json = {}
        held = changed = False
        for key in delta.keys() & SIGNED_REASONING_FIELDS:
            choice.other.setdefault(key, []).append(delta[key] or [])
        if self._writer.dropped:
            delta, given = self._writer.continued(delta), delta
            changed = delta != given
        for key, value in delta.items():
            if not value:
                if value == "" and key == "reasoning_content":
                    choice.other.setdefault(key, [])
                continue
            if key == "content" and isinstance(value, str):
                choice.said.append(value)
                passed = choice.scanner.feed(value)
                changed |= passed != value
                choice.withheld += len(value) - len(passed)
                live |= {key: passed} if passed else {}
            elif key == "tool_calls":
                held = True
                for part in objects_in(value):
                    choice.add_call(part)
            elif key in SIGNED_REASONING_FIELDS:
                live[key] = value
            elif key != "role":
                choice.other.setdefault(key, []).append(value)
                live[key] = value
        if finish := written.get("finish_reason"):
            changed |= choice.finish is not None
            held, choice.last = True, {key: value for key, value in written.items() if key != "logprobs"}
            choice.finish = choice.finish if choice.finish in FINISH_REASONS else str(finish)
        if delta.get("role") and index not in self._writer.roles_sent and (live or not held):
            live["role"] = delta["role"]
        elif delta.get("role") and not self._regular:
            changed = True
        part = written | {"index": index, "delta": live, "finish_reason": None}
        return part if live or (not held and any(map(written.get, _NOTES))) else None, held, changed

    def _ended(self, index: int, choice: _Choice) -> EndedChoice:
        stop = (
            stop_reason_of(choice.last | {"finish_reason": choice.finish})
            if choice.finish or self._done
            else StopReason.CUT
        )
        stop = StopReason.REFUSED if "refusal" in choice.other else StopReason.CUT if self._error else stop
        prose, text_calls = choice.scanner.finish(stop)
        calls = choice.assembly.calls(stop)
        mended = ("stream",) if choice.assembly.irregular or (calls and not self._done) else ()
        reply = reply_of(choice.message(), calls, stop, choice.finish == "tool_calls", text_calls, mended)
        reply = reply.replace(holds_more=True) if choice.other.keys() & {"content", *NOT_TEXT} else reply
        text = reply.text
        return EndedChoice(index, reply, prose, choice.finish, choice.last, len(text) > choice.withheld)


def _index(choice: Json) -> int:
    index = choice.get("index")
    return index if isinstance(index, int) else 0


def _only_arguments(chunk: Json) -> str | None:
    """The piece of a call's arguments, if the chunk adds nothing else."""
    match chunk.get("choices"):
        case [{"delta": {"tool_calls": [{"function": {"arguments": str(piece), **function}}], **delta}}]:
            return None if any(function.values()) or any(delta[key] for key in delta.keys() - {"role"}) else piece
    return None
