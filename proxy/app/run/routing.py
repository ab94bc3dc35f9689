"""Which upstream each of the command's clients gets.

A client's key travels with its requests. So a request goes only to the server that the client would have used without
the proxy, or to one that the user has named for it. A variable whose server can't be told is left alone.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from proxy.app.apis import APIS, OPENAI, Api, vendor_at
from proxy.app.run.env_files import FileValue
from proxy.core.errors import CommandError
from proxy.http.hosts import host_of

# It tells a nested run what lies behind this proxy's URLs, so that a request passes through one proxy, not two.
OUTER_ROUTES = "TOOLMEND_RUN_ROUTES"


@dataclass(frozen=True)
class AgentSettings:
    """What a coding agent's own settings say."""

    api: Api | None = None
    in_use: str = ""  # the base URL of the provider that it will use
    others: tuple[str, ...] = ()
    has_own_provider: bool = False  # it gets its upstream by its settings, so no variable needs to change
    needs_upstream: str = ""  # why its server can't be told without the flag
    bypass: str = ""  # why its requests will not pass through the proxy
    resolved: Mapping[str, Any] = field(default_factory=dict)  # all of them, for pointing it at the proxy


@dataclass(frozen=True)
class Routing:
    main: str
    variables: Mapping[str, str]  # the upstream of each variable that the command gets
    configured: Mapping[str, str]  # the upstream of each base URL in the agent's settings
    is_stated: bool = False  # the main upstream comes from the flag or the policy
    warnings: Sequence[str] = ()

    @property
    def named(self) -> dict[str, str]:
        """The other upstreams, by their names under /to/."""
        others = dict.fromkeys(one for one in (*self.variables.values(), *self.configured.values()) if one != self.main)
        return {f"run-{number}": upstream for number, upstream in enumerate(others, 1)}

    def base_urls(self, proxy: str) -> dict[str, str]:
        """The proxy's base URL for each upstream."""
        return {self.main: f"{proxy}/v1"} | {upstream: f"{proxy}/to/{name}/v1" for name, upstream in self.named.items()}


class Variables:
    """What the command's clients may be told of their servers, by its environment and by `.env` files."""

    def __init__(self, environment: Mapping[str, str], files: Mapping[str, Sequence[FileValue]]) -> None:
        self._environment, self._outer = environment, json.loads(environment.get(OUTER_ROUTES) or "{}")
        self.in_files = {name: values for name, values in files.items() if not environment.get(name)}

    def real(self, url: str) -> str:
        return str(self._outer.get(url, url))

    def exported(self, api: Api) -> dict[str, str]:
        given = self._environment
        return {name: self.real(api.upstream_of(given[name])) for name in api.variables if given.get(name)}

    def unexported(self, api: Api) -> dict[str, set[str]]:
        names = filter(self.in_files.__contains__, api.variables)
        return {name: {api.upstream_of(one.value) for one in self.in_files[name]} for name in names}

    def servers(self, api: Api) -> set[str]:
        return {*self.exported(api).values()}.union(*self.unexported(api).values())

    def has_key(self, api: Api) -> bool:
        return api.has_key(self._environment) or api.has_key(self.in_files)


def route(flag: str, in_policy: str, variables: Variables, agent: AgentSettings) -> Routing:
    """The flag names a server for this command. The policy's is only for a command that has none of its own."""
    flag, in_policy = flag.rstrip("/"), in_policy.rstrip("/")
    main_api = _main_api(flag or in_policy, variables, agent)
    if flag and main_api.upstream_of(flag) in variables.servers(main_api):  # it may be spelt as in the variable
        flag = main_api.upstream_of(flag)
    stated = flag or ("" if agent.in_use or variables.servers(main_api) else in_policy)
    if agent.api and vendor_at(stated) not in (None, agent.api):
        raise CommandError(
            f"the upstream is {host_of(stated)}, and this agent would send it another provider's key; "
            "name the agent's own provider with --upstream"
        )
    if agent.needs_upstream and not flag:
        raise CommandError(agent.needs_upstream)
    routed: dict[str, str] = {}
    for api in APIS:
        is_main = api is main_api and not agent.in_use
        # Beside a stated server, a key alone doesn't say that its client wants the vendor.
        default = api.vendor_url if not stated and (variables.has_key(api) or (is_main and agent.api)) else ""
        named_for_it = stated if is_main and not agent.has_own_provider else ""
        routed |= _upstreams(api, variables, named_for_it, default, reads_all=not agent.api)
    main = stated or variables.real(agent.in_use) or next((routed[n] for n in main_api.variables if n in routed), "")
    if not main:
        raise CommandError(f"{_why_unknown(main_api, variables)}; export the URL, or give --upstream")
    configured = {url: variables.real(url) for url in agent.others} | ({agent.in_use: main} if agent.in_use else {})
    warnings = [f"{agent.bypass}, so its requests will bypass the proxy"] if agent.bypass else []
    warnings += [] if agent.api or agent.in_use else _left_alone(variables, routed)
    if in_policy and not flag and in_policy != main:
        warnings.append("the command names its own server, so the policy's upstream.base_url is not used")
    return Routing(main, routed, configured, bool(stated), warnings)


def _main_api(stated: str, variables: Variables, agent: AgentSettings) -> Api:
    if agent.api:
        return agent.api
    if stated:
        known = (api for api in APIS if api.upstream_of(stated) in variables.servers(api))
        return vendor_at(stated) or next(known, OPENAI)
    with_key = (api for api in APIS if api.vendor_url and variables.has_key(api))
    return next(chain(filter(variables.exported, APIS), filter(variables.servers, APIS), with_key), OPENAI)


def _upstreams(api: Api, variables: Variables, stated: str, vendor: str, reads_all: bool) -> dict[str, str]:
    """For one API's variables. Those of other libraries mean nothing to a coding agent, unless it `reads_all`."""
    own, in_files, first = variables.exported(api), variables.unexported(api), api.url_variables[0]
    if stated and (stated not in own.values() or not reads_all):
        # It replaces the server of the vendor's own variable. A variable that names another server keeps it.
        own = {name: stated if url == own.get(first) else url for name, url in own.items()} | {first: stated}
    siblings = (url for name, url in own.items() if reads_all or name == first)
    fallback = stated or next(siblings, "") or ("" if in_files else vendor)
    unset = (name for name in api.url_variables if fallback and in_files.get(name, {fallback}) == {fallback})
    return dict.fromkeys(unset, fallback) | own


def _left_alone(variables: Variables, routed: Mapping[str, str]) -> list[str]:
    said = []
    for api in APIS:
        is_routed = not routed.keys().isdisjoint(api.variables)
        if variables.unexported(api).keys() - routed.keys() or (variables.has_key(api) and not is_routed):
            said.append(f"{_why_unknown(api, variables)}, so that client will bypass the proxy; export it")
    return said


def _why_unknown(api: Api, variables: Variables) -> str:
    if name := next(iter(variables.unexported(api)), None):
        return f"{name} is set in {variables.in_files[name][0].path}, which the command may or may not load"
    if not variables.has_key(api):
        return f"the command has neither an API key nor {api.url_variables[0]}, so its server can't be told"
    return f"there is a key for {api.url_variables[0]}, which is not set"
