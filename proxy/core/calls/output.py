"""Structured output, which is judged as the arguments of a call are."""

import re

from proxy.core import exact_json
from proxy.core.calls.judge import JudgeContext, judge
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema
from proxy.core.text_calls.recognise import THINK_END
from proxy.core.values import Accept, Action, ModelReply, Problem, Reject, ToolCall, ToolSet, Verdict

OUTPUT = "output"
_PLAIN_POLICY = Policy()  # no tool's rules apply
_FENCED = re.compile(r"```[a-zA-Z]{0,12}(.*)```", re.DOTALL)
_STARTS_AS_OBJECT = re.compile(r"(?:```[a-zA-Z]{0,12}\s*+)?[\"'\[]?\s*+\{")
_MAX_SCHEMA_TOLD = 4000  # characters


def judge_output(reply: ModelReply, schema: Schema, as_it_came: Accept) -> Verdict:
    if _fits(reply.text.removeprefix(reply.commentary), schema):
        return as_it_came
    text = _after_thought(reply.text.strip())
    inner = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    mended = inner if _fits(inner, schema) else _as_arguments(text, schema)
    if isinstance(mended, Problem):
        return Reject((), (mended,))
    return as_it_came.edited(Action("repair", OUTPUT), text=mended, replaces_text=True)


def _fits(text: str, schema: Schema) -> bool:
    try:
        return schema.accepts(exact_json.loads(text))
    except exact_json.UNREADABLE:
        return False


def _after_thought(text: str) -> str:
    """Some templates open the thought themselves, so only its end need be there. In JSON that tag is data."""
    return text if _STARTS_AS_OBJECT.match(text) else text.partition(THINK_END)[2].strip() or text


def _as_arguments(text: str, schema: Schema) -> str | Problem:
    fault, place = "it is not one JSON value", ""
    if _STARTS_AS_OBJECT.match(text):
        reply = ModelReply((ToolCall(OUTPUT, OUTPUT, text),), announced=True)
        verdict = judge(reply, JudgeContext(ToolSet({OUTPUT: schema}), _PLAIN_POLICY))
        if isinstance(verdict, Accept) and verdict.calls:
            return verdict.calls[0].arguments
        if isinstance(verdict, Reject) and (problem := verdict.problems[0]):
            fault, place = problem.detail, problem.place
    # A server that ignores the response format has never shown it to the model.
    told = exact_json.dumps(schema.root)
    told = f". Its JSON Schema is {told}" if schema.root and len(told) <= _MAX_SCHEMA_TOLD else ""
    return Problem(OUTPUT, "", f"your reply does not fit the response format: {fault.rstrip('.')}{told}", place)
