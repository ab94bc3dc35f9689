"""What the loop knows of a request."""

from collections.abc import Mapping

from proxy.core.calls.judge import JudgeContext
from proxy.core.frozen import Value
from proxy.core.hidden_tools.table import with_hidden
from proxy.core.history.prepare import PreparedHistory
from proxy.core.loop.commands import ConstraintMethod, Lesson, Prompt, ProviderSupport
from proxy.core.policy.settings import Policy
from proxy.core.resilience.plan import Forward, Plan
from proxy.core.shortlist.catalog import Catalog
from proxy.core.values import Entry, ModelRequest
from proxy.core.writes.key_choice import key_context

KnownSupport = Mapping[ConstraintMethod, ProviderSupport]  # what the provider did lately with each


class Sizing:
    """What fitting needs to know of a request beside its history. Most requests never need it worked out."""

    @property
    def max_tokens(self) -> int:
        """Of the reply, or 0 if the request doesn't say."""
        return 0

    @property
    def agent_compacts(self) -> bool:
        """Whether the agent shortens its history by itself when it is told of an overflow."""
        return False

    @property
    def beside_history(self) -> int:
        """What the tools and the instructions take, in bytes of text."""
        return 0

    @property
    def of_tools(self) -> int:
        """The tools' part of that."""
        return 0

    @property
    def catalog(self) -> Catalog:
        return Catalog()

    def size_of(self, entry: Entry) -> int:
        """Of a message or a turn."""
        return 0


class LoopContext(Value, frozen=True):
    request: ModelRequest
    policy: Policy
    history: PreparedHistory
    plan: Plan
    judging: JudgeContext
    sizing: Sizing = Sizing()
    tenant: str = ""  # whose locks its `once` calls take
    lesson: Lesson = Lesson()  # with what the policy states and the server says
    support: KnownSupport = {}
    model: str = ""

    def may_copy_markers(self, prompt: Prompt) -> bool:
        return prompt.is_shortened or self.history.before.seen_in_part is not None

    def judging_for(self, prompt: Prompt) -> JudgeContext:
        hidden = prompt.tools.hidden
        return self.judging.replace(toolset=with_hidden(self.judging.toolset, hidden)) if hidden else self.judging


def judge_context(
    request: ModelRequest, history: PreparedHistory, plan: Plan, policy: Policy, seed: str, credential: str
) -> JudgeContext:
    """`seed` is random, and all new ids are derived from it."""
    masked = plan.mask.tools if isinstance(plan, Forward) else frozenset()
    toolset = request.toolset if policy.repair.output else request.toolset.replace(output=None)
    judging = JudgeContext(toolset, policy, masked, seed, request.history, history.before if request.stored else None)
    if policy.has_keys:
        return judging.replace(keys=key_context(request, history.review.summary, policy, credential))
    return judging
