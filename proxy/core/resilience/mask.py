"""Which tools are hidden from the model, and what it is told."""

from collections.abc import Mapping

from proxy.core.frozen import Value
from proxy.core.policy.settings import Policy
from proxy.core.results.workspace import breaker_applies, budget_applies
from proxy.core.values import ToolSet

_APPLIES = {"breaker": breaker_applies, "budget": budget_applies}


class Mask(Value, frozen=True):
    tools: frozenset[str] = frozenset()
    notice: str = ""
    narrow: bool = False  # leave `tools` and the start of the prompt alone, and narrow `tool_choice`
    unsaid: bool = False  # leave the whole request alone, and only reject calls to them


def mask(toolset: ToolSet, unavailable: Mapping[str, str], policy: Policy, signed: bool = False) -> Mask:
    """`unavailable` has the reason for each tool: its breaker, or its budget. `signed` thinking allows no edit."""
    callable_ = [name for name in toolset.tools if toolset.allowed is None or name in toolset.allowed]
    asked = {name: policy.rules(name) for name in callable_ if name in unavailable}
    names = sorted(
        name for name, rules in asked.items() if not rules.final and _APPLIES[unavailable[name]](name, rules, toolset)
    )
    if not names or toolset.forced:
        return Mask()
    hints = dict.fromkeys(policy.rules(name).hint for name in names)
    narrow = policy.upstream.mask == "allowed_tools"
    # That notice is a message, which a provider may store and show again in later turns.
    when = "for the next reply only" if narrow else "for now"
    notice = " ".join((f"These tools are unavailable {when}, so do not call them: {', '.join(names)}.", *hints))
    # A model that must call something, and has no way to end the run, would be forced onto another tool.
    cornered = toolset.required and not any(policy.rules(name).final for name in callable_)
    if signed or policy.upstream.mask == "reject":
        return Mask(frozenset(() if cornered else names), unsaid=True)
    return Mask(frozenset(() if cornered else names), notice.strip(), narrow)
