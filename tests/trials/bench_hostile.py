"""Texts and schemas that are small but made to be costly. Work on them must grow no faster than their size."""

import itertools
import json
import sys
import time

from proxy.core.calls import prose
from proxy.core.calls.arguments import read_arguments
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.calls.lifting import is_quotation
from proxy.core.calls.output import judge_output
from proxy.core.calls.syntax import Unreadable
from proxy.core.gate.markers import markers_in
from proxy.core.policy.settings import Policy
from proxy.core.results.frames import without_frames
from proxy.core.results.outcomes import clearly_succeeded, read_error
from proxy.core.schemas.portable import portable_schemas
from proxy.core.schemas.schema import Schema
from proxy.core.shortening.excerpts import excerpt
from proxy.core.shortening.truncate import shorten_error
from proxy.core.text_calls.scanner import read_text
from proxy.core.values import Accept, ModelReply, Outcome, StopReason, TextCalls, ToolCall, ToolResult, ToolSet
from proxy.dialects.overflows import overflow_in
from proxy.dialects.rewrites.blame import blame_in

SIZE = 40_000  # characters
MOST_SECONDS = 0.5  # for that much, in one text or in many
TOOLSET = ToolSet({"f": Schema({"properties": {"a": {"type": "string"}}})})
RUNS = (
    " ",
    "\n",
    "a",
    "1",
    "-",
    "\\",
    '"',
    "`",
    "<",
    "[",
    "{",
    "--|",
    "a.",
    " a",
    '\\"',
    "/*",
    ": ",
    "f(",
    "<a ",
    "},",
)
RESULT_STARTS = ("", "Error: ", '{"error": "', "  at ", "|", "<p>", "Traceback (most recent call last):\n")
REPLY_STARTS = (
    *("", "```", '{"a": ', "<tool_call>", "<tool_call>f", "<function=f>", "<function=f><parameter=a>", "[TOOL_CALLS]"),
    *(
        '<invoke name="f"><parameter name="a">',
        "<tool_call>f<arg_key>a</arg_key><arg_value>",
        '<tool_call>{"name": "f"}',
    ),
)


def arguments(text):
    try:
        read_arguments(text)
    except Unreadable:
        judge(ModelReply((ToolCall("id", "f", text),)), JudgeContext(TOOLSET, Policy()))


def quotation(text):
    is_quotation(TextCalls("", "", (ToolCall("", "f", text),)), [ToolResult("id", f"f({text}")])


def in_value(text):
    judge(ModelReply((ToolCall("id", "f", json.dumps({"a": f"</parameter>{text}"})),)), JudgeContext(TOOLSET, Policy()))


READERS = {
    "an outcome": (RESULT_STARTS, lambda text: (read_error(text), clearly_succeeded(text, Outcome.OK))),
    "an excerpt": (RESULT_STARTS, lambda text: excerpt(text + "\npara\n\n" * 4, "para a", len(text) // 4, "", True)),
    "an error": (RESULT_STARTS, lambda text: (without_frames(text), shorten_error(text, 300))),
    "a refusal": (("",), lambda text: overflow_in(blame_in({"message": text}, 400), {"message": text}, 400)),
    "calls in a text": (REPLY_STARTS, lambda text: read_text(text, StopReason.COMPLETE, TOOLSET, True)),
    "arguments": (REPLY_STARTS, arguments),
    "a value": (("",), in_value),
    "an answer": (REPLY_STARTS[:3], lambda text: judge_output(ModelReply(text=text), Schema({}), Accept(()))),
    "a quotation": (("",), quotation),
    "prose": (("",), lambda text: (prose.holds_back(prose.before(text, TextCalls("", "", ()))), markers_in(text, ()))),
}


def seconds(job, *given):
    began = time.process_time()
    job(*given)
    return time.process_time() - began


def nested_tools(count):
    levels = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcdefgh"}} for n in range(20)}
    return [{"properties": {"x": {"$ref": "#/$defs/d0"}}, "$defs": levels, "title": str(n)} for n in range(count)]


def main():
    worst = {}
    for (name, (starts, read)), run in itertools.product(READERS.items(), RUNS):
        # Some readers bound the work on one text, so there are also many short ones.
        for start, length in itertools.product(starts, (SIZE, 2000, 450)):
            text = start + run * (length // len(run)) + "!"
            took = seconds(read, text) * SIZE / length
            if took > worst.get(name, (0,))[0]:  # the first run may have compiled a pattern
                took = min(took, seconds(read, text) * SIZE / length)
                worst[name] = max(worst.get(name, (0,)), (took, start, run, length))
    for count in (8, 128):
        schemas = nested_tools(count)
        worst[f"{count} schemas"] = (seconds(portable_schemas, schemas) * SIZE / len(json.dumps(schemas)),)
    for name, (took, *case) in worst.items():
        print(f"{name}: {took * 1000:.0f} ms for {SIZE} characters", *map(repr, case))
    return int(any(took > MOST_SECONDS for took, *_ in worst.values()))


if __name__ == "__main__":
    sys.exit(main())
