"""What the loop knows of a request."""

from collections.abc import Mapping, Sequence

from proxy.core.calls.judge import JudgeContext
from proxy.core.calls.schema import Schema
from proxy.core.history.key_choice import key_context
from proxy.core.history.prepare import PreparedHistory
from proxy.core.history.window import Window
from proxy.core.loop.commands import ConstraintMethod, Prompt, ProviderSupport
from proxy.core.policy.settings import Policy
from proxy.core.request.plan import Forward, Plan
from proxy.core.request.tool_prompt import has_tools_for_prompt
from proxy.core.results.pages import PAGER, WholeResult, may_offer_pager
from proxy.core.value import Value
from proxy.core.values import Adaptation, Entry, ModelRequest, ToolSet

_ANY_ARGUMENTS = Schema({})  # the pager answers a wrong one itself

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

    def size_without_results(self, history: Sequence[Entry]) -> int:
        """Of a prompt with this history, in bytes of text."""
        return 0


class LoopContext(Value, frozen=True):
    """Only fitting the history to the window changes this from one attempt to the next."""

    request: ModelRequest
    policy: Policy
    history: list[Entry]  # as prepared for the model
    plan: Plan
    judging: JudgeContext
    pages: Mapping[str, WholeResult] = {}  # empty unless the pager is offered
    support: KnownSupport = {}
    window: Window = Window()
    sizing: Sizing = Sizing()
    tenant: str = ""  # whose locks its `once` calls take
    adaptations: frozenset[Adaptation] = frozenset()  # that the provider is known to need for this request
    seen_in_part: Sequence[Sequence[str]] | None = None  # as in the summary of the stored turns

    def may_copy_markers(self, prompt: Prompt) -> bool:
        return prompt.is_shortened or self.seen_in_part is not None

    def with_pages(self, pages: Mapping[str, WholeResult]) -> "LoopContext":
        """With the pager offered for these results too, where it can be."""
        if not (pages and may_offer_pager(self.request)):
            return self
        judging = self.judging.replace(toolset=with_pager(self.judging.toolset))
        return self.replace(judging=judging, pages={**self.pages, **pages})

    def without_pages(self) -> "LoopContext":
        toolset = self.judging.toolset.replace(tools=self.request.toolset.tools)
        return self.replace(judging=self.judging.replace(toolset=toolset), pages={})


def with_pager(toolset: ToolSet) -> ToolSet:
    return toolset.replace(tools={**toolset.tools, PAGER: _ANY_ARGUMENTS})


def loop_context(
    request: ModelRequest, history: PreparedHistory, plan: Plan, policy: Policy, seed: str, credential: str
) -> LoopContext:
    """`seed` is random, and all new ids are derived from it."""
    masked = plan.mask.tools if isinstance(plan, Forward) else frozenset()
    toolset = request.toolset if policy.repair.output else request.toolset.replace(output=None)
    judging = JudgeContext(toolset, policy, masked, seed, request.history, history.before if request.stored else None)
    if policy.has_keys:
        judging = judging.replace(keys=key_context(request, history.review.summary, policy, credential))
    context = LoopContext(request, policy, history.entries, plan, judging, seen_in_part=history.before.seen_in_part)
    if policy.upstream.tools == "prompt" and has_tools_for_prompt(request):
        context = context.replace(adaptations=frozenset({Adaptation.TOOLS_BY_PROMPT}))
    return context.with_pages(history.whole) if history.whole else context
