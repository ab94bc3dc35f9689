"""Marking a reply as a strict agent would take it. It shares no code with the repairs that it measures."""

import json
import re
from typing import Any, Literal

import jsonschema_rs

from proxy.app.probe.model_server import Answer
from proxy.app.probe.tasks import TOOLS, Task
from proxy.dialects.base import object_of

Score = Literal["right", "wrong", "failed"]
SCORES: tuple[Score, ...] = ("right", "wrong", "failed")


def score(task: Task, answer: Answer) -> Score:
    """`wrong`: the agent would run a call that was not asked for. `failed`: it gets no result, and does no harm."""
    runnable = [call for call in (_runnable(task, one) for one in answer.calls) if call]
    missing = [(name, _comparable(arguments)) for name, arguments in task.calls]
    for call in runnable:
        if call not in missing:
            return "wrong"
        missing.remove(call)
    if missing or len(runnable) < len(answer.calls):
        return "failed"
    answered = task.answer.lower() in answer.text.lower() and not has_call_in_text(task, answer)
    return "right" if task.calls or answered else "failed"


def has_call_in_text(task: Task, answer: Answer) -> bool:
    return not answer.calls and bool(re.search(rf"(?:{'|'.join(task.tools)})[\"'(<>{{\[]", answer.text))


def _runnable(task: Task, call: object) -> tuple[str, Any] | None:
    function = object_of(object_of(call).get("function"))
    try:
        name, arguments = function["name"], json.loads(function["arguments"])
        fits = name in task.tools and jsonschema_rs.is_valid(TOOLS[name][1], arguments)
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    return (name, _comparable(arguments)) if fits else None


def _comparable(value: Any) -> Any:
    """The case of a string and the order of a list don't matter in any task."""
    if isinstance(value, dict):
        return {key: _comparable(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return sorted(map(_comparable, value), key=repr)
    return value.strip().lower() if isinstance(value, str) else value
