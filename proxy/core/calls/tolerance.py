"""An agent may accept more than it declares. These are the wider tool sets that a rejected reply is tried against."""

import re
from collections import defaultdict
from collections.abc import Sequence

from proxy.core import exact_json
from proxy.core.policy.settings import Policy
from proxy.core.results.outcomes import outcome_of
from proxy.core.schemas.schema import Schema
from proxy.core.values import Entry, ModelReply, Outcome, Reject, StopReason, ToolCall, ToolResult, ToolSet, Turn

_NAME = re.compile(r"[\w.:-]{1,128}")


def agent_may_accept(reply: ModelReply, rejected: Reject, toolset: ToolSet) -> bool:
    """Whether the calls came whole and structured, and break no rule but a mask or the agent's own declaration."""
    if reply.stop is not StopReason.COMPLETE or not rejected.calls or all(c.source is None for c in rejected.calls):
        return False
    return all(
        (problem.rule == "schema" and call.arguments.strip())
        or problem.rule == "masked_tool"
        or (problem.rule == "unknown_tool" and toolset.allowed is None and _NAME.fullmatch(call.name))
        for call, problem in zip(rejected.calls, rejected.problems, strict=True)
        if problem
    )


def as_proven(toolset: ToolSet, history: Sequence[Entry], policy: Policy) -> ToolSet | None:
    """With each undeclared name and key that the history shows running with success. None if it shows none."""
    waiting: dict[str, ToolCall] = {}
    keys: defaultdict[str, set[str]] = defaultdict(set)
    for entry in history:
        if isinstance(entry, Turn):
            waiting = {call.id: call for call in entry.calls}
        elif (
            isinstance(entry, ToolResult)
            and (call := waiting.get(entry.call_id))
            and outcome_of(entry, call.name, policy.rules(call.name), toolset) is Outcome.OK
        ):
            keys[call.name].update(exact_json.as_object(call.arguments) or ())
    wider = {name: Schema({}) for name in keys.keys() - toolset.tools.keys()}
    for name, used in keys.items():
        if (schema := toolset.tools.get(name)) and (extra := used - schema.shape.declared):
            wider[name] = Schema(_with_keys(schema, extra))
    return toolset.replace(tools={**toolset.tools, **wider}) if wider else None


def without_objection(toolset: ToolSet, rejected: Reject) -> ToolSet:
    """With any arguments allowed for the calls at fault. Their keys stay declared, for `idempotency_arg`."""
    wider = {}
    for call, problem in zip(rejected.calls, rejected.problems, strict=True):
        if problem:
            schema = toolset.tools.get(problem.tool)
            declared = schema.shape.declared if schema else ()
            wider[problem.tool or call.name] = Schema({"properties": {key: {} for key in declared}})
    return toolset.replace(tools={**toolset.tools, **wider})


def _with_keys(schema: Schema, keys: set[str]) -> dict[str, object]:
    properties = schema.root.get("properties")
    return schema.root | {
        "properties": {key: {} for key in keys} | (properties if isinstance(properties, dict) else {})
    }
