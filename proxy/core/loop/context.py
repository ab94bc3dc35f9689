"""What the loop knows of a request."""

from proxy.core.calls.judge import JudgeContext
from proxy.core.history.key_choice import key_context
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


def loop_context(
    request: ModelRequest, history: PreparedHistory, plan: Plan, policy: Policy, credential: str = ""
) -> LoopContext:
    masked = plan.mask.tools if isinstance(plan, Forward) else frozenset()
    judging = JudgeContext(request.toolset, policy, masked)
    if policy.has_keys:
        judging = judging.replace(keys=key_context(request, history.review.summary, policy, credential))
    return LoopContext(request, history.entries, plan, judging)
