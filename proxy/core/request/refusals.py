"""Which adaptations a request needs, from what its provider has refused before."""

from collections.abc import Callable, Mapping

from proxy.core.policy.settings import Policy
from proxy.core.values import Adaptation

Cause = frozenset[str]  # digests of all that an adaptation changed in a refused request
Refusals = Mapping[Adaptation, tuple[Cause, ...]]


def allowed_adaptations(policy: Policy) -> frozenset[Adaptation]:
    if not policy.repair.heal:
        return frozenset()
    by_prompt = policy.upstream.tools != "native" and policy.repair.lift
    return frozenset(one for one in Adaptation if by_prompt or one is not Adaptation.TOOLS_BY_PROMPT)


def needed_adaptations(
    refusals: Refusals, cause_for: Callable[[Adaptation], Cause], policy: Policy
) -> frozenset[Adaptation]:
    """A request that holds the whole cause of a refusal would be refused too. Any other is sent as it came."""
    known = allowed_adaptations(policy).intersection(refusals)
    return frozenset(one for one in known if any(map(cause_for(one).issuperset, refusals[one])))
