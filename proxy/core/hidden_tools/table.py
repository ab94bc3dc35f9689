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
from proxy.core.shortlist import finder
from proxy.core.shortlist.choice import Shortlist
from proxy.core.values import Accept, Action, ToolSet

_ANY_ARGUMENTS = Schema({})  # a hidden tool answers wrong ones itself


class View(Value, frozen=True):
    """What one prompt keeps from the model."""

    shown: Shortened
    shortlist: Shortlist | None = None


class Declaration(Value, frozen=True):
    name: str
    description: str
    parameters: Mapping[str, Any]


class HiddenTool(Value, frozen=True):
    name: str
    description: str
    kind: str  # of its actions
    parameters: Callable[[View], Mapping[str, Any] | None]  # None if the prompt doesn't need it
    answer: Callable[[Mapping[str, Any], View], tuple[str, str]]  # the text for the model, and the action's rule


def _page(arguments: Mapping[str, Any], view: View) -> tuple[str, str]:
    text = pager.read_page(view.shown.readable, arguments, view.shown.page_size)
    return text, "find" if arguments.get("find") else "offset"


def _search(arguments: Mapping[str, Any], view: View) -> tuple[str, str]:
    assert view.shortlist
    return finder.answer(arguments, view.shortlist)


def _for_pager(view: View) -> Mapping[str, Any] | None:
    return pager.PARAMETERS if view.shown.places and view.shown.readable else None


def _for_finder(view: View) -> Mapping[str, Any] | None:
    return finder.parameters_for(view.shortlist) if view.shortlist and view.shortlist.may_search else None


_ROWS = (
    HiddenTool(finder.FINDER, finder.DESCRIPTION, "search", _for_finder, _search),
    HiddenTool(pager.PAGER, pager.DESCRIPTION, "page", _for_pager, _page),
)
HIDDEN_TOOLS = {tool.name: tool for tool in _ROWS}


def needed_for(view: View) -> tuple[Declaration, ...]:
    return tuple(Declaration(one.name, one.description, found) for one in _ROWS if (found := one.parameters(view)))


def with_hidden(toolset: ToolSet, hidden: tuple[Declaration, ...]) -> ToolSet:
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
