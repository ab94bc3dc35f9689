"""What the loop knows of a request."""

from proxy.core.calls.judge import JudgeContext
from proxy.core.history.prepare import PreparedHistory
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import Forward, Plan
from proxy.core.value import Value
from proxy.core.values import Entry, ModelRequest


class LoopContext(Value, frozen=True):
    """What stays the same through all attempts."""

    request: ModelRequest
    history: list[Entry]  # as prepared for the model
    plan: Plan
    judging: JudgeContext


def loop_context(request: ModelRequest, history: PreparedHistory, plan: Plan, policy: Policy) -> LoopContext:
    masked = plan.mask.tools if isinstance(plan, Forward) else frozenset()
    judging = JudgeContext(request.toolset, policy, masked, history.review.summary.keys)
    return LoopContext(request, history.entries, plan, judging)
