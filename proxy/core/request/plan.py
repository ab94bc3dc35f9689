"""What to do with a request: first `study` its history, then, knowing the breakers, `plan`."""

import hashlib
from array import array
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from proxy.core import exact_json, ids
from proxy.core.history import heal
from proxy.core.history.replay import Replay, fold, replay
from proxy.core.history.review import HistoryReview, HistorySummary, by_tool, over_budget, review
from proxy.core.history.trim import trim
from proxy.core.policy.settings import Policy
from proxy.core.request.mask import ForcedToolMasked, Mask, mask
from proxy.core.resilience import breaker
from proxy.core.resilience.breaker import Breaker, BreakerEvent, State
from proxy.core.values import Action, Entry, Outcome, ToolCall, ToolResult, ToolSet


class ModelRequest(NamedTuple):
    """A request, whichever API it came by."""

    history: list[Entry]
    toolset: ToolSet
    stream: bool = False
    single: bool = True  # it asks for one reply
    whole: bool = True  # every call and result that it builds on is in it
    stored: bool = False  # its earlier turns are with the provider
    adjacent: bool = True  # its API wants each result directly after its call
    shared: bool = False  # the provider appends every reply to a conversation, so no turn can be hidden


class PreparedHistory(NamedTuple):
    review: HistoryReview
    history: list[Entry]  # for the provider; the very list of the request if nothing had to change
    actions: list[Action]
    saved: int  # characters cut from results


class Forward(NamedTuple):
    mask: Mask
    actions: list[Action]


Plan = Forward | Replay | ForcedToolMasked
_AS_IT_IS = Forward(Mask(), [])
_CHECKSUM = attrgetter("checksum")


def prepare_history(request: ModelRequest, policy: Policy, summary: HistorySummary) -> PreparedHistory:
    history, actions = request.history, []
    if policy.repair.heal and request.whole and not heal.is_sound(history):
        healed, rules = heal.heal(history)
        if request.adjacent or rules != [heal.MOVED]:
            history, actions = healed, [Action("heal", rule) for rule in rules]
    seen = review(history, policy, summary)
    saved = 0
    if seen.notable:
        history, trimmed, saved = trim(history, seen, policy)
        actions += trimmed
    return PreparedHistory(seen, fold(history) if seen.replayed else history, actions, saved)


def events(seen: HistoryReview, policy: Policy) -> dict[str, BreakerEvent]:
    """What the fresh results say of each tool's health. A tool behind the gateway is judged there."""
    found = {}
    for tool, outcome in by_tool(seen.fresh).items():
        rules = policy.rules(tool)
        if rules.url:
            continue
        if outcome is Outcome.TOOL_FAILURE:
            early = seen.summary.streaks[tool].failures <= rules.breaker.failures_per_sample
            found[tool] = BreakerEvent.FAILURE if early else BreakerEvent.REPEATED_FAILURE
        else:
            found[tool] = BreakerEvent.SUCCESS if outcome is Outcome.OK else BreakerEvent.NEUTRAL
    return found


def fingerprint(history: list[Entry], context: str) -> str:
    """The same for every resending of a conversation's fresh results, and for no other conversation's."""
    end = len(history)
    while not isinstance(history[end - 1], ToolResult):
        end -= 1
    checksums = array("I", map(_CHECKSUM, history[:end])).tobytes()
    return hashlib.blake2b(checksums + exact_json.encode(context), digest_size=16).hexdigest()


def plan(
    request: ModelRequest,
    seen: HistoryReview,
    breakers: Mapping[str, Breaker],
    policy: Policy,
    now: float,
    jitter: float,
) -> Plan:
    """`breakers` holds those that are not closed."""
    if not breakers and not seen.summary.streaks and not seen.notable:
        return _AS_IT_IS
    reasons = dict.fromkeys(over_budget(seen.summary, policy), "budget")
    sick = {
        tool for tool, one in breakers.items() if breaker.state(one, policy.rules(tool).breaker, now) != State.CLOSED
    }
    reasons |= {tool: "breaker" for tool in sick if not breaker.admits(breakers[tool], policy.rules(tool).breaker, now)}
    toolset = request.toolset
    if request.single and not request.stored and seen.fresh and isinstance(request.history[-1], ToolResult):
        usable = toolset.tools.keys() - sick - reasons.keys()
        if again := replay(
            [run for run in seen.fresh if _was_valid(run.call, toolset)],
            usable if toolset.allowed is None else usable & toolset.allowed,
            policy,
            jitter,
        ):
            return again
    chosen = mask(toolset, reasons, policy)
    if isinstance(chosen, ForcedToolMasked):
        return chosen
    return Forward(chosen, [Action("mask", reasons[tool], tool) for tool in sorted(chosen.hidden)])


def _was_valid(call: ToolCall, toolset: ToolSet) -> bool:
    schema, arguments = toolset.tools.get(call.name), exact_json.as_object(call.arguments)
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
