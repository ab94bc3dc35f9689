"""What the loop knows of a request."""

from collections.abc import Mapping

from proxy.core.calls.judge import JudgeContext
from proxy.core.calls.schema import Schema
from proxy.core.history.key_choice import key_context
from proxy.core.history.prepare import PreparedHistory
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import Forward, Plan
from proxy.core.results.pages import PAGER, WholeResult
from proxy.core.value import Value
from proxy.core.values import Entry, ModelRequest

_ANY_ARGUMENTS = Schema({})  # the pager answers a wrong one itself


class LoopContext(Value, frozen=True):
    """What stays the same through all attempts."""

    request: ModelRequest
    history: list[Entry]  # as prepared for the model
    plan: Plan
    judging: JudgeContext
    pages: Mapping[str, WholeResult] = {}  # empty unless the pager is offered


def loop_context(
    request: ModelRequest, history: PreparedHistory, plan: Plan, policy: Policy, credential: str = ""
) -> LoopContext:
    masked = plan.mask.tools if isinstance(plan, Forward) else frozenset()
    judging = JudgeContext(request.toolset, policy, masked)
    if policy.has_keys:
        judging = judging.replace(keys=key_context(request, history.review.summary, policy, credential))
    toolset = request.toolset
    if not (history.whole and toolset.tools and toolset.allowed is None and request.one_choice):
        return LoopContext(request, history.entries, plan, judging)
    judging = judging.replace(toolset=toolset.replace(tools={**toolset.tools, PAGER: _ANY_ARGUMENTS}))
    return LoopContext(request, history.entries, plan, judging, history.whole)
