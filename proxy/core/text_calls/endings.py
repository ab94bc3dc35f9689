"""What a finished text ends in. It is read only once the reply is whole, so it holds back nothing in a stream."""

import re
from collections import deque

from proxy.core.text_calls.recognise import THINK_END, starts_a_call, unmarked
from proxy.core.values import StopReason, TextCalls, ToolSet

MAX_LINES = 32  # of the last ones that start like a call, which are looked at
_THINK_START = "<think>"
_LIKE_A_CALL = re.compile(r"\n(?=[{\[]|[\w.-]{1,128}(?:\(|\n\{))")
_FENCE = re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE)


def call_after_prose(text: str, stop: StopReason, toolset: ToolSet) -> TextCalls | None:
    """The bare calls that start on a line of their own and end the text. They may be only a suggestion."""
    if stop is not StopReason.COMPLETE or toolset.wants_format or not text.rstrip().endswith(("}", "]", ")")):
        return None
    lines = deque(_LIKE_A_CALL.finditer(text, max(text.rfind(THINK_END), 0)), MAX_LINES)
    # Only the first call can begin the run. Calls with prose between them are a list of examples.
    start = next((line.end() for line in lines if starts_a_call(text, line.end(), toolset)), None)
    if start is None or len(_FENCE.findall(text, 0, start)) % 2:
        return None
    found = unmarked(text, start, toolset, stop)
    return found.replace(after_prose=True) if isinstance(found, TextCalls) and not found.fault else None


def has_answer(text: str) -> bool:
    """False if the text is blank or only a thought. A template may have opened the thought's tag itself."""
    text = text.strip()
    if text.startswith(_THINK_START):
        _, closed, answer = text.partition(THINK_END)
        return bool(answer) if closed else not text.startswith("\n", len(_THINK_START))
    return bool(text) and not (f"\n{text}".endswith(f"\n{THINK_END}") and _THINK_START not in text)
