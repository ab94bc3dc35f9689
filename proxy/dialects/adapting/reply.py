"""Undoing aliases in a reply."""

from collections.abc import Mapping

from proxy.core.calls import names
from proxy.core.loop.commands import Prompt
from proxy.core.request.aliases import ALIAS
from proxy.core.values import Adaptation, ModelReply, ModelRequest, ToolCall, ToolSet
from proxy.dialects.adapting.request import aliases_for


def as_the_model_knows_it(toolset: ToolSet, request: ModelRequest, prompt: Prompt) -> ToolSet:
    """With the aliases too, so that a call in the text is recognised."""
    if Adaptation.ALIASES not in prompt.adaptations:
        return toolset
    known = {alias: toolset.tools[name] for name, alias in aliases_for(request).items() if name in toolset.tools}
    return toolset.replace(tools={**toolset.tools, **known})


def with_own_names(reply: ModelReply, request: ModelRequest) -> ModelReply:
    own = {alias: name for name, alias in aliases_for(request).items()}
    calls, in_text = _renamed(reply.calls, own), reply.text_calls
    return reply.replace(
        calls=calls,
        text_calls=in_text and in_text.replace(calls=_renamed(in_text.calls, own)),
        mended=reply.mended + (ALIAS,) * (calls != reply.calls),
    )


def _renamed(calls: tuple[ToolCall, ...], own: Mapping[str, str]) -> tuple[ToolCall, ...]:
    return tuple(call.replace(name=own.get(names.resolve(call.name, own) or "", call.name)) for call in calls)
