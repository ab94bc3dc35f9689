"""The hidden tools. Another one is a row here.

The model is offered one beside the agent's tools while its prompt needs it. The proxy answers its calls in hidden
turns, and the agent never gets one.
"""

from collections.abc import Callable, Mapping
from typing import Any

from proxy.core.frozen import Value
from proxy.core.schemas.schema import Schema
from proxy.core.shortening import pager
from proxy.core.shortening.shorten import Shortened
from proxy.core.values import Accept, Action, ToolSet

_ANY_ARGUMENTS = Schema({})  # a hidden tool answers wrong ones itself


class HiddenTool(Value, frozen=True):
    name: str
    description: str
    parameters: Mapping[str, Any]
    kind: str  # of its actions
    is_needed: Callable[[Shortened], bool]
    answer: Callable[[Mapping[str, Any], Shortened], tuple[str, str]]  # the text for the model, and the action's rule


def _page(arguments: Mapping[str, Any], shown: Shortened) -> tuple[str, str]:
    return pager.read_page(shown.readable, arguments, shown.page_size), "find" if arguments.get("find") else "offset"


_ROWS = (
    HiddenTool(pager.PAGER, pager.DESCRIPTION, pager.PARAMETERS, "page", lambda shown: bool(shown.readable), _page),
)
HIDDEN_TOOLS = {tool.name: tool for tool in _ROWS}


def needed_for(shown: Shortened) -> tuple[HiddenTool, ...]:
    return tuple(tool for tool in _ROWS if tool.is_needed(shown))


def with_hidden(toolset: ToolSet, hidden: tuple[HiddenTool, ...]) -> ToolSet:
    names = dict.fromkeys((tool.name for tool in hidden), _ANY_ARGUMENTS)
    return toolset.replace(tools={**toolset.tools, **names}, hidden=frozenset(names))


def is_hidden(name: str, declared: ToolSet) -> bool:
    """An agent may have a tool of its own under such a name."""
    return name in HIDDEN_TOOLS and name not in declared.tools


def for_the_agent(verdict: Accept, declared: ToolSet) -> Accept:
    """Without its calls to hidden tools. The agent's own don't wait, and the model can ask again in its next turn."""
    for call in verdict.calls:
        if is_hidden(call.name, declared):
            own = tuple(one for one in verdict.calls if not is_hidden(one.name, declared))
            return verdict.edited(Action(HIDDEN_TOOLS[call.name].kind, "dropped"), calls=own)
    return verdict
