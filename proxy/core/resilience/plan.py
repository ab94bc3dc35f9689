"""What to do with a request, given its history and the breakers: forward it, or replay a call."""

from collections.abc import Mapping

from proxy.core import exact_json
from proxy.core.frozen import Value
from proxy.core.history import heal
from proxy.core.history.replay import Replay, replay
from proxy.core.history.review import HistoryReview, over_budget
from proxy.core.policy.settings import Policy
from proxy.core.resilience import breaker
from proxy.core.resilience.breaker import Breaker, State
from proxy.core.resilience.mask import Mask, mask
from proxy.core.values import Action, ModelRequest, ToolCall, ToolSet, signs_thinking


class Forward(Value, frozen=True):
    mask: Mask
    actions: list[Action]


Plan = Forward | Replay
_AS_IT_IS = Forward(Mask(), [])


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
    if request.one_choice and not request.stored and seen.rounds.due:
        usable = toolset.tools.keys() - sick - reasons.keys()
        if again := replay(
            [run for run in seen.fresh if _was_valid(run.call, toolset)],
            seen.rounds,
            usable if toolset.allowed is None else usable & toolset.allowed,
            policy,
            jitter,
        ):
            return again
    chosen = mask(toolset, reasons, policy, bool(reasons) and signs_thinking(request))
    return Forward(chosen, [Action("mask", reasons[tool], tool) for tool in sorted(chosen.tools)])


def _was_valid(call: ToolCall, toolset: ToolSet) -> bool:
    schema, arguments = toolset.tools.get(call.name), exact_json.as_object(call.arguments)
    return schema is None or (arguments is not None and heal.UNREADABLE not in arguments and schema.accepts(arguments))
