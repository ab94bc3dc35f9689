"""Messages, to and from entries. One user's message may hold several results, and then words of the user's."""

from collections.abc import Iterable, Iterator
from typing import Any

from proxy.core import exact_json
from proxy.core.exact_json import Verbatim
from proxy.core.frozen import Value
from proxy.core.history.heal import ORPHAN
from proxy.core.results.outcomes import read_error, read_result
from proxy.core.values import Entry, Message, Outcome, ToolResult, Turn
from proxy.dialects import content
from proxy.dialects.anthropic.blocks import (
    blocks_of,
    is_signed,
    leading_thinking,
    providers_own,
    read_call,
    text_block,
    write_call,
)
from proxy.dialects.base import Json, by_program, objects_in, text_of
from proxy.dialects.document import checksum

INSTRUCTION = "instruction"  # a system message, which this API takes in the middle of a history


class MessagePart(Value, frozen=True):
    """Where an entry stands in its message."""

    message: Verbatim
    blocks: tuple[int, ...]
    number: int  # among the entries of that message
    of: int


class ReadMessage(Value, frozen=True):
    entries: tuple[Entry, ...]
    unfinished: tuple[str, ...] = ()  # ids of calls that a program made, or whose result is still running
    adds_tools: bool = False


def read_message(message: Any, raw: Verbatim) -> ReadMessage:
    if not isinstance(message, dict):
        raise ValueError("a message is not an object")
    role, blocks, digest = message.get("role"), blocks_of(message.get("content")), checksum(raw)
    if role == "assistant":
        made = [block for block in blocks if block.get("type") == "tool_use"]
        malformed = not all(isinstance(block.get("input"), dict) for block in made)
        said, signed = len(made) < len(blocks), any(map(is_signed, blocks))
        turn = Turn(tuple(map(read_call, made)), said, "", raw, digest, False, malformed, signed)
        unfinished = tuple(text_of(block.get("id")) for block in made if by_program(block))
        return ReadMessage((turn,), unfinished, any(map(_adds_tool, blocks)))
    if role != "user":
        return ReadMessage((Message(INSTRUCTION, source=raw),), adds_tools=any(map(_adds_tool, blocks)))
    places = [at for at, block in enumerate(blocks) if block.get("type") == "tool_result"]
    if not places:
        return ReadMessage((Message("user", "", raw, digest, False, content.joined(blocks)),))
    rest = tuple(at for at, block in enumerate(blocks) if block.get("type") != "tool_result")
    count = len(places) + bool(rest)
    entries: list[Entry] = [
        _result(blocks[at], MessagePart(raw, (at,), n, count), digest) for n, at in enumerate(places)
    ]
    if rest:
        words = content.joined([blocks[at] for at in rest])
        entries.append(Message("user", "", MessagePart(raw, rest, count - 1, count), digest, False, words))
    running = (text_of(blocks[at].get("tool_use_id")) for at in places if blocks[at].get("status") == "running")
    return ReadMessage(tuple(entries), tuple(running))


def _adds_tool(block: Json) -> bool:
    """A compaction block carries the tool changes of the messages that it replaces."""
    changes = objects_in(block.get("tool_changes")) if block.get("type") == "compaction" else [block]
    return any(change.get("type") == "tool_addition" for change in changes)


def _result(block: Json, part: MessagePart, digest: int) -> ToolResult:
    text = content.joined(block.get("content"))
    flagged = block.get("is_error") is True or block.get("status") == "failed"
    return ToolResult(
        text_of(block.get("tool_use_id")), text, (read_error if flagged else read_result)(text), part, digest
    )


class MessageWriter:
    """Writes one history. A message whose entries are all there, as they were, keeps its very text."""

    def __init__(self, given: list[Entry], history: list[Entry]) -> None:
        self._history = history
        self._parsed: dict[int, Json] = {}
        self._marks = self._moved_marks(given)

    def messages(self) -> list[Any]:
        written: list[Any] = []
        for run in _runs(self._history):
            first = run[0]
            if isinstance(first, Turn):
                written.append(self._turn(first))
            elif whole := _whole_messages(run):
                written += whole
            else:
                blocks = [block for entry in run for block in self._blocks(entry)]
                written.append({"role": "user", "content": blocks})
        return written

    def _turn(self, turn: Turn) -> Any:
        if isinstance(turn.source, str):
            if not turn.edited:
                return turn.source
            blocks = blocks_of(self._message(turn.source).get("content"))
        else:  # a hidden turn. Its calls or its text may differ, which would void any thinking after them.
            given: list[Json] = turn.source or []
            said = [block for block in given if text_of(block.get("text")).strip() and not turn.text]
            blocks = leading_thinking(given) + providers_own(given) + said
        calls = iter(map(write_call, turn.calls))
        placed = [next(calls, None) if block.get("type") == "tool_use" else block for block in blocks]
        text = [text_block(turn.text)] if turn.text else []
        return {"role": "assistant", "content": [*filter(None, placed), *text, *calls]}

    def _blocks(self, entry: Entry) -> list[Json]:
        blocks = self._given_blocks(entry)
        if not isinstance(entry, ToolResult):
            return blocks or [text_block(entry.text)]
        block: Json = blocks[0] if blocks else {"type": "tool_result"}
        mark = self._marks.get(id(entry), {})
        if entry.orphan:
            *parts, last = content.with_text(blocks_of(block.get("content")), ORPHAN + entry.text, "text")
            return [*parts, last | _mark_on(block)]
        if entry.source is None and entry.reading.outcome is not Outcome.OK:
            block["is_error"] = True
        said = {"content": content.with_text(block.get("content"), entry.text, "text")} if entry.text else {}
        return [block | {"tool_use_id": entry.call_id} | said | mark]

    def _given_blocks(self, entry: Entry) -> list[Json]:
        if isinstance(part := entry.source, MessagePart):
            blocks = blocks_of(self._message(part.message).get("content"))
            return [blocks[at] for at in part.blocks]
        return blocks_of(self._message(part).get("content")) if part else []

    def _message(self, raw: str) -> Json:
        if id(raw) not in self._parsed:
            self._parsed[id(raw)] = exact_json.loads(raw)
        return self._parsed[id(raw)]

    def _moved_marks(self, given: list[Entry]) -> dict[int, Json]:
        """A cache mark in a round that is folded away goes to the result that is kept of it."""
        kept = {id(entry.source): entry for entry in self._history}
        marks: dict[int, Json] = {}
        pending: Json = {}
        for entry in given:
            raw = entry.source.message if isinstance(entry.source, MessagePart) else entry.source
            if (written := kept.get(id(entry.source))) is None:
                for block in self._given_blocks(entry) if "cache_control" in raw else ():
                    for part in (*objects_in(block.get("content")), block):
                        pending = _mark_on(part) or pending
            elif pending and isinstance(written, ToolResult) and written.edited:
                marks[id(written)], pending = pending, {}
        return marks


def _mark_on(block: Json) -> Json:
    return {"cache_control": block["cache_control"]} if "cache_control" in block else {}


def _runs(history: Iterable[Entry]) -> Iterator[list[Entry]]:
    """The entries of each message: results stay together, and with the words that came beside them."""
    run: list[Entry] = []
    for entry in history:
        joins = isinstance(entry, ToolResult) or isinstance(entry.source, MessagePart)
        if run and not (joins and isinstance(run[-1], ToolResult)):
            yield run
            run = []
        run.append(entry)
    yield from [run] if run else ()


def _whole_messages(run: list[Entry]) -> list[Verbatim]:
    """The messages that the run was read from, if it is just those; else none."""
    whole: list[Verbatim] = []
    left = 0
    for entry in run:
        if entry.source is None or entry.edited:
            return []
        part = entry.source if isinstance(entry.source, MessagePart) else MessagePart(entry.source, (), 0, 1)
        if not left and part.number == 0:
            whole.append(part.message)
            left = part.of
        if not left or part.message is not whole[-1] or part.number != part.of - left:
            return []
        left -= 1
    return [] if left else whole
