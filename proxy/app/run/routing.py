"""Which upstream each of the command's clients gets.

A client's key travels with its requests. So each client keeps the upstream that it would have had without the proxy,
under a route of its own. An upstream that a flag or the policy states replaces only those of one API.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from proxy.app.run.apis import ANTHROPIC, APIS, OPENAI, Api
from proxy.core.errors import CommandError
from proxy.http.hosts import host_of, is_loopback

# It tells a nested run what lies behind this proxy's URLs, so that a request passes through one proxy, not two.
OUTER_ROUTES = "TOOLMEND_RUN_ROUTES"


@dataclass(frozen=True)
class Configured:
    """What a coding agent's own settings say."""

    api: Api | None = None
    in_use: str = ""  # the base URL of the provider that it will use
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class Routing:
    main: str
    variables: Mapping[str, str]  # the upstream of each variable that the command gets
    configured: Mapping[str, str]  # the upstream of each base URL in the agent's settings

    @property
    def named(self) -> dict[str, str]:
        """The other upstreams, by their names under /to/."""
        others = dict.fromkeys(one for one in (*self.variables.values(), *self.configured.values()) if one != self.main)
        return {f"run-{number}": upstream for number, upstream in enumerate(others, 1)}

    def base_urls(self, proxy: str) -> dict[str, str]:
        """The proxy's base URL for each upstream."""
        return {self.main: f"{proxy}/v1"} | {upstream: f"{proxy}/to/{name}/v1" for name, upstream in self.named.items()}


def route(stated: str, environment: Mapping[str, str], agent: Configured) -> Routing:
    outer = json.loads(environment.get(OUTER_ROUTES) or "{}")

    def real(url: str) -> str:
        return str(outer.get(url, url))

    named = {
        api: {name: real(api.upstream_of(environment[name])) for name in api.variables if environment.get(name)}
        for api in APIS
    }
    first = {api: next(iter(named[api].values()), api.vendor_url) for api in APIS}
    with_url, with_key = [api for api in APIS if named[api]], [api for api in APIS if api.has_key(environment)]
    if stated := stated.rstrip("/"):
        served = _served_by(stated, first, agent, spare=ANTHROPIC not in with_url and len(with_key) < len(APIS))
        main = stated
    elif agent.in_use:
        served, main = [], real(agent.in_use)
    else:
        served = [agent.api or next(iter((*with_url, *with_key)), OPENAI)]
        main = first[served[0]]
    variables = {}
    for api in dict.fromkeys((*served, *with_url, *with_key)):
        for name in (*api.url_variables, *named[api]):
            variables[name] = stated if stated and api in served else named[api].get(name, first[api])
    configured = {url: real(url) for url in agent.others} | ({agent.in_use: main} if agent.in_use else {})
    return Routing(main, variables, configured)


def _served_by(stated: str, first: Mapping[Api, str], agent: Configured, spare: bool) -> list[Api]:
    """`spare`: nothing suggests that the command has a second provider."""
    vendors = [api for api in APIS if host_of(stated) == host_of(api.vendor_url)]
    if agent.api and vendors and agent.api not in vendors:
        raise CommandError(
            f"the upstream is {host_of(stated)}, and this agent would send it another provider's key; "
            "name the agent's own provider with --upstream"
        )
    if agent.in_use:
        return []
    if agent.api:
        return [agent.api]
    if known := vendors or [api for api in APIS if stated == first[api]]:
        return known
    # A server on this machine may speak either API.
    return list(APIS) if spare and is_loopback(host_of(stated)) else [OPENAI]
