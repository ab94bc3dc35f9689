"""What the loop knows of a request."""

from collections.abc import Mapping

from proxy.core.calls.judge import JudgeContext
from proxy.core.calls.schema import Schema
from proxy.core.history.key_choice import key_context
from proxy.core.history.prepare import PreparedHistory
from proxy.core.loop.commands import ConstraintMethod, ProviderSupport
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import Forward, Plan
from proxy.core.results.pages import PAGER, WholeResult
from proxy.core.value import Value
from proxy.core.values import Entry, ModelRequest

_ANY_ARGUMENTS = Schema({})  # the pager answers a wrong one itself

# What the provider did lately with a method: for any tool (""), or with one tool's schema.
KnownSupport = Mapping[tuple[ConstraintMethod, str], ProviderSupport]


class LoopContext(Value, frozen=True):
    """What stays the same through all attempts."""

    request: ModelRequest
    policy: Policy
    history: list[Entry]  # as prepared for the model
    plan: Plan
    judging: JudgeContext
    pages: Mapping[str, WholeResult] = {}  # empty unless the pager is offered
    support: KnownSupport = {}


def loop_context(
    request: ModelRequest,
    history: PreparedHistory,
    plan: Plan,
    policy: Policy,
    seed: str,
    credential: str,
    support: KnownSupport,
) -> LoopContext:
    """`seed` is random, and all new ids are derived from it."""
    toolset, masked = request.toolset, plan.mask.tools if isinstance(plan, Forward) else frozenset()
    has_pager = history.whole and toolset.tools and toolset.allowed is None and request.one_choice
    if has_pager:
        toolset = toolset.replace(tools={**toolset.tools, PAGER: _ANY_ARGUMENTS})
    judging = JudgeContext(toolset, policy, masked, seed, request.history, request.stored)
    if policy.has_keys:
        judging = judging.replace(keys=key_context(request, history.review.summary, policy, credential))
    return LoopContext(request, policy, history.entries, plan, judging, history.whole if has_pager else {}, support)
