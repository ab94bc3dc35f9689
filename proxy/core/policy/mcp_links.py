"""Which of a request's tools go through the MCP gateway. There they are retried and have their breaker."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from proxy.core.frozen import Value
from proxy.core.policy import mcp_names
from proxy.core.policy.settings import EFFECTS, Policy, ToolRules
from proxy.core.resilience.breaker import Breaker

Effect = Literal["read", "idempotent", "write"]


class McpLinks(Value, frozen=True):
    policy: Policy  # with rules for each of them, under the client's name
    tools: Mapping[str, tuple[tuple[str, str], ...]]  # each server and own name that the client's name may mean

    def sick(self, gateway: Mapping[str, Breaker]) -> dict[str, Breaker]:
        """A name that several servers have is sick only if it is so at all of them."""
        found = {}
        for name, meant in self.tools.items() if gateway else ():
            each = [
                gateway.get(mcp_names.gateway_name(server)) or gateway.get(mcp_names.gateway_name(server, tool))
                for server, tool in meant
            ]
            if each[0] and all(each):
                found[name] = each[0]
        return found


def annotated(rules: ToolRules, effect: Effect | None) -> ToolRules:
    """With the effect that a trusted server claims for the tool, unless the tool's own rules state one."""
    if effect in (None, rules.effect) or rules.states("effect") or rules.once:
        return rules
    return rules.model_copy(update={"effect": effect})


def link(declared: Iterable[str], known: Collection[str], effects: Mapping[str, Effect], policy: Policy) -> McpLinks:
    """`known` has the gateway's names of the tools that it has seen, and `effects` what trusted servers claim."""
    seen = {(parts[0], mcp_names.cleaned(parts[1])): parts[1] for parts in map(mcp_names.split, known) if parts}
    tools, linked = {}, {}
    for name in declared:
        prefixed, bare = [], []
        for server, settings in policy.mcp.items():
            own = mcp_names.unprefixed(name, (server, *settings.aliases))
            tool = own and seen.get((server, mcp_names.cleaned(own)))
            keyed = own and (own in policy.tools or mcp_names.gateway_name(server, own) in policy.tools)
            if own and (tool or name.startswith("mcp_") or keyed):
                prefixed.append((server, tool or own))
            if tool := seen.get((server, mcp_names.cleaned(name))):
                bare.append((server, tool))
        if meant := prefixed or bare:
            each = [_rules_at(server, tool, name, known, effects, policy) for server, tool in meant]
            tools[name] = tuple(meant)
            # A name that several servers have gets the most careful of their rules.
            linked[name] = max(each, key=_care)
            if linked[name].once and not all(rules.once and rules.url for rules in each):
                linked[name] = linked[name].model_copy(update={"url": None})
            # A name with no prefix may as well be a plain function's, which no gateway would lock.
            if not prefixed and policy.rules(name).once and (linked[name].once or name in policy.tools):
                linked[name] = policy.rules(name)
    return McpLinks(policy.rebuilt(tools=policy.tools | linked) if linked else policy, tools)


def _care(rules: ToolRules) -> tuple[int, bool, bool]:
    return EFFECTS.index(rules.effect), bool(rules.once), bool(rules.idempotency_arg)


def _rules_at(
    server: str, tool: str, name: str, known: Collection[str], effects: Mapping[str, Effect], policy: Policy
) -> ToolRules:
    """The rules for the client's `name`, if it means this server's tool."""
    qualified = mcp_names.gateway_name(server, tool)
    rules = at_gateway = policy.rules(qualified)
    if name != tool and (name in policy.tools or at_gateway is policy.defaults):
        rules = policy.rules(name)
        if len(policy.mcp) > 1:
            rules = rules.no_bolder_than(at_gateway)
    if rules.once and (qualified not in known or at_gateway.once != rules.once):
        return rules  # the gateway may not lock it, so it is locked when it is delivered
    return annotated(rules, effects.get(qualified)).model_copy(update={"url": policy.mcp[server].url})
