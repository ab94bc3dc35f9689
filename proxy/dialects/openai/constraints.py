"""The fields that hold a reply to a schema, and that make one attempt a new sample."""

from proxy.core.calls.grammar import grammar_for
from proxy.core.loop.commands import ConstraintMethod, Prompt
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, object_of

SECOND_SAMPLE_TEMPERATURE = 0.7  # where the request's own is 0, at which two samples would always agree


def constraint_changes(fields: Json, prompt: Prompt, toolset: ToolSet, nested: bool) -> Json:
    """Chat Completions nests what the Responses API doesn't."""
    changes, constraint = sampling_changes(fields, prompt), prompt.constraint
    if constraint is None:
        return changes
    if constraint.method is ConstraintMethod.TOOL_CHOICE:
        named = {"name": constraint.tools[0]}
        return changes | {"tool_choice": {"type": "function"} | ({"function": named} if nested else named)}
    form = {"name": "reply", "schema": grammar_for(constraint.tools, toolset)}
    changes |= {"tool_choice": None} if toolset.required else {}  # the grammar demands the call instead
    if nested:
        return changes | {"response_format": {"type": "json_schema", "json_schema": form}}
    return changes | {"text": object_of(fields.get("text")) | {"format": {"type": "json_schema"} | form}}


def sampling_changes(fields: Json, prompt: Prompt) -> Json:
    changes: Json = {}
    if prompt.sample and type(fields.get("seed")) is int:
        changes["seed"] = fields["seed"] ^ prompt.sample
    if prompt.constraint and prompt.constraint.second_sample and fields.get("temperature") == 0:
        changes["temperature"] = SECOND_SAMPLE_TEMPERATURE
    return changes
