"""Whether one exchange's prompts get a shortlist of the tools, and what must be on it."""

from collections.abc import Iterator, Sequence

from proxy.core import exact_json
from proxy.core.loop.commands import Constraint
from proxy.core.loop.context import LoopContext
from proxy.core.shortening.fit import Room
from proxy.core.shortlist import choice, finder
from proxy.core.values import Entry, Message, Turn

USUAL_MAX_TOOLS = 128
_LEAST_FREE, _WORTH_CUTTING = 0.15, 0.25  # of the room: what the turns need, and what the tools must take of it


def max_tools_after(named: Sequence[int], sent: int) -> int:
    """From the numbers in a refusal of so many tools."""
    plausible = [number for number in named if 8 <= number < sent]
    return min(plausible, default=USUAL_MAX_TOOLS if sent > USUAL_MAX_TOOLS else sent // 2)


def share_in_overflow(context: LoopContext, room: Room) -> bool:
    """Whether the prompt overflows, and the tools take enough of it to be worth cutting."""
    are_large = context.sizing.of_tools >= room.size * _WORTH_CUTTING
    return are_large and room.taken_by(context.history.shown.history) > room.unfitted


def leave_no_room(context: LoopContext, room: Room) -> bool:
    """Whether the tools crowd out the conversation, however short its history is cut."""
    opening = room.taken_by(_opening(context.history.shown.history))
    if context.sizing.agent_compacts:  # it does better with the error, unless no summary could fit
        return opening > room.unfitted
    return opening > room.size * (1 - _LEAST_FREE)


def shortlist_for(
    context: LoopContext,
    max_tools: int,
    tokens: int,
    room: Room | None,
    hidden: Sequence[Entry],
    constraint: Constraint | None,
) -> choice.Shortlist | None:
    """`room` is that of a window of so many `tokens` which the tools crowd. None if nothing would be left out."""
    request, catalog, before = context.request, context.sizing.catalog, context.history.before
    toolset, masked, limits = request.toolset, context.judging.masked, choice.Limits(max_tools)
    if room:
        beside = room.taken_by(_opening(request.history)) - context.sizing.of_tools + catalog.size_of_others
        limits = choice.Limits(max_tools, tokens, room.size - beside)
    said = (one.user_text for one in request.history if isinstance(one, Message) and one.user_text)
    matches = choice.matches_for(catalog, limits, said, before.shortlist or ())
    final = (name for name in catalog.tools if context.policy.rules(name).final)
    needed = (*(constraint.tools if constraint else ()), *sorted(toolset.allowed or ()), *final)

    def used() -> Iterator[str]:
        turns = (one for one in reversed((*request.history, *hidden)) if isinstance(one, Turn))
        for call in (call for turn in turns for call in turn.calls):
            is_search = call.name == finder.FINDER and call.name not in catalog.tools
            arguments = exact_json.as_object(call.arguments) or {} if is_search else {}
            yield from finder.found_by(arguments, catalog, limits, masked) if is_search else (call.name,)
        yield from before.called or ()

    listed = choice.shortlist(catalog, limits, matches, needed, list(dict.fromkeys(used())))
    may_search = toolset.allowed is None and finder.FINDER not in toolset.tools and request.can_be_asked_again
    is_of_use = 0 < len(listed.left_out) < len(catalog.tools)
    return listed.replace(masked=masked, may_search=may_search) if is_of_use else None


def _opening(history: Sequence[Entry]) -> Sequence[Entry]:
    """The instructions and the first question."""
    return history[: next((at for at, one in enumerate(history) if not isinstance(one, Message)), len(history))]
