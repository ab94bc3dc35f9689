"""What MCP servers have said of their tools. Each replica knows the lists that it has relayed itself."""

from collections import Counter
from collections.abc import Collection, Iterable

from cachetools import LRUCache

from proxy.core.frozen import Value
from proxy.core.policy import mcp_names
from proxy.core.policy.mcp_links import Effect, McpLinks, link
from proxy.core.policy.settings import Policy
from proxy.core.schemas.schema import Schema

MAX_LISTED = 4096


class ListedTool(Value, frozen=True):
    effect: Effect  # by its annotations
    output: Schema | None

    def unannotated(self) -> "ListedTool":
        return self.replace(effect="write")


class McpCatalog:
    def __init__(self) -> None:
        self._listed: LRUCache[str, ListedTool] = LRUCache(MAX_LISTED)
        self._links: LRUCache[tuple[object, ...], tuple[Policy, McpLinks]] = LRUCache(64)
        self._changes: Counter[str] = Counter()

    def note(self, name: str, tool: ListedTool) -> None:
        known, self._listed[name] = self._listed.get(name), tool
        if not known or known.effect != tool.effect:
            self._links.clear()

    def list_changed(self, server: str) -> None:
        """Its annotations are void until its tools are listed again."""
        self._changes[server] += 1
        prefix = mcp_names.gateway_name(server)
        for name in [name for name in self._listed if name.startswith(prefix)]:
            self.note(name, self._listed[name].unannotated())

    def changes(self, server: str) -> int:
        return self._changes[server]

    def get(self, name: str) -> ListedTool | None:
        return self._listed.get(name)

    def trusted_effect(self, name: str, policy: Policy) -> Effect | None:
        parts, listed = mcp_names.split(name), self._listed.get(name)
        server = policy.mcp.get(parts[0]) if parts else None
        return listed.effect if listed and server and server.trust_annotations else None

    def links(self, declared: Iterable[str], with_breaker: Collection[str], policy: Policy) -> McpLinks:
        asked = id(policy), tuple(declared), frozenset(with_breaker)
        if asked not in self._links:
            effects = {name: effect for name in list(self._listed) if (effect := self.trusted_effect(name, policy))}
            # The policy is kept too, so that no other takes its id.
            self._links[asked] = policy, link(asked[1], {*self._listed, *with_breaker}, effects, policy)
        return self._links[asked][1]
