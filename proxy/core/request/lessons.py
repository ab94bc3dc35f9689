"""What a provider's refusals have taught of one conversation.

A refusal may be about anything in its request, such as an attached file, or about nothing at all. So a lesson binds
only the requests that continue the refused one, and every other request is first sent as it came.
"""

from proxy.core.history.window import Window
from proxy.core.policy.settings import Policy
from proxy.core.value import Value
from proxy.core.values import Adaptation

LASTS = 600  # seconds from the refusal. Use doesn't prolong it, so a provider that has changed is noticed.


class Lesson(Value, frozen=True):
    window: Window = Window()
    adaptations: frozenset[Adaptation] = frozenset()


def allowed_adaptations(policy: Policy) -> frozenset[Adaptation]:
    if not policy.repair.heal:
        return frozenset()
    by_prompt = policy.upstream.tools != "native" and policy.repair.lift
    return frozenset(one for one in Adaptation if by_prompt or one is not Adaptation.TOOLS_BY_PROMPT)
