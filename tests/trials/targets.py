"""What must hold for any input to our own parsers. `fuzz` searches for exceptions, and tests keep its findings."""

import json

from proxy.core import exact_json
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.results.outcomes import clearly_succeeded, read_result, retry_after
from proxy.core.schemas.schema import Schema
from proxy.core.shortening.truncate import shorten_error, shorten_result
from proxy.core.text_calls.scanner import TextCallScanner
from proxy.core.values import Accept, ModelReply, Outcome, StopReason, ToolCall, ToolSet
from proxy.http import sse
from tests.rig import wire
from tests.rig.offline import POLICY, exchange
from tests.rig.talk import TOOLS

KINDS = {"s": "string", "n": "number", "i": "integer", "b": "boolean", "a": "array", "o": "object"}
SCHEMA = Schema({"type": "object", "properties": {key: {"type": kind} for key, kind in KINDS.items()}})
TOOLSET = ToolSet(dict.fromkeys(("get_weather", "read_file", "write_file"), SCHEMA))


def repairer(data):
    text = data.decode(errors="replace")
    verdict = judge(ModelReply((ToolCall("id", "read_file", text),), announced=True), JudgeContext(TOOLSET, POLICY))
    if isinstance(verdict, Accept):
        assert SCHEMA.accepts(exact_json.as_object(verdict.calls[0].arguments))
        assert judge(ModelReply(verdict.calls, announced=True), JudgeContext(TOOLSET, POLICY)).calls == verdict.calls


def scanner(data):
    text, outcomes = data.decode(errors="replace"), []
    for size in (len(text) or 1, 1 + len(text) % 7):
        reading = TextCallScanner(TOOLSET)
        passed = "".join(map(reading.feed, wire.pieces(text, size)))
        prose, text_calls = reading.finish(StopReason.CUT if len(text) % 5 == 0 else StopReason.COMPLETE)
        assert passed + prose + (text_calls.text if text_calls else "") == text
        outcomes.append(text_calls)
    assert outcomes[0] == outcomes[1]
    judge(ModelReply(text_calls=outcomes[0]), JudgeContext(TOOLSET, POLICY))


def events(data):
    found = []
    for size in (len(data) or 1, 1 + len(data) % 7):
        splitter = sse.Splitter()
        split = [event for chunk in wire.pieces(data, size) for event in splitter.feed(chunk)]
        assert b"".join(raw for raw, _ in split) + splitter.pending == data
        found.append([payload for _, payload in split if payload])
    assert found[0] == found[1]
    exchange(TOOLS, [raw for raw, _ in split], True, "responses" if b"response." in data else "chat")


def truncation(data):
    text, limit = data.decode(errors="replace"), 100 + len(data) % 97
    clearly_succeeded(text, Outcome.OK), read_result(text), retry_after(text)
    shorts = shorten_result(text, limit), shorten_error(text, limit)
    assert all(len(short) <= limit for short in (*shorts, shorten_error(text, limit, "A note. " * (len(data) % 9))))
    if exact_json.as_object(text) is not None:
        assert all(isinstance(json.loads(short), dict) for short in shorts)


TARGETS = {target.__name__: target for target in (repairer, scanner, events, truncation)}
