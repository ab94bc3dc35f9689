"""The fields that hold a reply to a schema, and that make one attempt a new sample."""

from proxy.core.calls.grammar import grammar_for
from proxy.core.loop.commands import ConstraintMethod, Prompt
from proxy.core.values import ToolSet
from proxy.dialects.base import Json, object_of
from proxy.dialects.sampling import sampling_changes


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
