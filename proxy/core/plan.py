"""What to do with a request: first `study` its history, then, knowing the breakers, `plan`."""

import hashlib
from array import array
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from proxy.core import breaker, exact, ids
from proxy.core.breaker import Breaker, Event, State
from proxy.core.history import heal
from proxy.core.history.replay import Replay, fold, replay
from proxy.core.history.review import Past, Review, by_tool, over_budget, review
from proxy.core.history.trim import trim
from proxy.core.mask import ForcedToolMasked, Mask, mask
from proxy.core.model import Action, Entry, Offer, Outcome, ToolCall, ToolResult
from proxy.core.settings import Policy


class Ask(NamedTuple):
    """A request, whichever API it came by."""

    history: list[Entry]
    offer: Offer
    stream: bool = False
    single: bool = True  # it asks for one reply
    whole: bool = True  # every call and result that it builds on is in it
    stored: bool = False  # its earlier turns are with the provider
    adjacent: bool = True  # its API wants each result directly after its call
    shared: bool = False  # the provider appends every reply to a conversation, so no turn can be hidden


class Study(NamedTuple):
    review: Review
    history: list[Entry]  # for the provider; the very list of the request if nothing had to change
    actions: list[Action]
    saved: int  # characters cut from results


class Forward(NamedTuple):
    mask: Mask
    actions: list[Action]


Plan = Forward | Replay | ForcedToolMasked
_AS_IT_IS = Forward(Mask(), [])
_CHECKSUM = attrgetter("checksum")


def study(ask: Ask, policy: Policy, past: Past) -> Study:
    history, actions = ask.history, []
    if policy.repair.heal and ask.whole and not heal.is_sound(history):
        healed, rules = heal.heal(history)
        if ask.adjacent or rules != [heal.MOVED]:
            history, actions = healed, [Action("heal", rule) for rule in rules]
    seen = review(history, policy, past)
    saved = 0
    if seen.notable:
        history, trimmed, saved = trim(history, seen, policy)
        actions += trimmed
    return Study(seen, fold(history) if seen.replayed else history, actions, saved)


def events(seen: Review, policy: Policy) -> dict[str, Event]:
    """What the fresh results say of each tool's health. A tool behind the gateway is judged there."""
    found = {}
    for tool, outcome in by_tool(seen.fresh).items():
        rules = policy.rules(tool)
        if rules.url:
            continue
        if outcome is Outcome.TOOL_FAILURE:
            early = seen.past.streaks[tool].failures <= rules.breaker.failures_per_sample
            found[tool] = Event.FAILURE if early else Event.REPEATED_FAILURE
        else:
            found[tool] = Event.SUCCESS if outcome is Outcome.OK else Event.NEUTRAL
    return found


def fingerprint(history: list[Entry], context: str) -> str:
    """The same for every resending of a conversation's fresh results, and for no other conversation's."""
    end = len(history)
    while not isinstance(history[end - 1], ToolResult):
        end -= 1
    checksums = array("I", map(_CHECKSUM, history[:end])).tobytes()
    return hashlib.blake2b(checksums + exact.encode(context), digest_size=16).hexdigest()


def plan(ask: Ask, seen: Review, breakers: Mapping[str, Breaker], policy: Policy, now: float, jitter: float) -> Plan:
    """`breakers` holds those that are not closed."""
    if not breakers and not seen.past.streaks and not seen.notable:
        return _AS_IT_IS
    reasons = dict.fromkeys(over_budget(seen.past, policy), "budget")
    sick = {
        tool for tool, one in breakers.items() if breaker.state(one, policy.rules(tool).breaker, now) != State.CLOSED
    }
    reasons |= {tool: "breaker" for tool in sick if not breaker.admits(breakers[tool], policy.rules(tool).breaker, now)}
    offer = ask.offer
    if ask.single and not ask.stored and seen.fresh and isinstance(ask.history[-1], ToolResult):
        usable = offer.tools.keys() - sick - reasons.keys()
        if again := replay(
            [run for run in seen.fresh if _was_valid(run.call, offer)],
            usable if offer.allowed is None else usable & offer.allowed,
            policy,
            jitter,
        ):
            return again
    chosen = mask(offer, reasons, policy)
    if isinstance(chosen, ForcedToolMasked):
        return chosen
    return Forward(chosen, [Action("mask", reasons[tool], tool) for tool in sorted(chosen.hidden)])


def _was_valid(call: ToolCall, offer: Offer) -> bool:
    schema, arguments = offer.tools.get(call.name), exact.as_object(call.arguments)
    return schema is None or (arguments is not None and heal.UNREADABLE not in arguments and schema.accepts(arguments))


def mask_of(chosen: Plan) -> Mask:
    return chosen.mask if isinstance(chosen, Forward) else Mask()


def actions_of(chosen: Plan) -> list[Action]:
    match chosen:
        case Forward():
            return chosen.actions
        case Replay():
            return [Action("replay", f"attempt_{ids.attempt(call.id)}", call.name) for call in chosen.calls]
        case ForcedToolMasked():
            return [Action("mask", "forced", chosen.tool)]
