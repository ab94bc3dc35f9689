"""The command's arguments and environment, pointed at the proxy."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from proxy.app.apis import APIS
from proxy.app.run.routing import OUTER_ROUTES, Routing
from proxy.http.hosts import host_of
from proxy.server.options import TOKEN_HEADER, TOKEN_VARIABLE


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    environment: Mapping[str, str]

    @property
    def home(self) -> Path:
        return Path(self.environment.get("HOME") or Path.home())

    def with_variables(self, variables: Mapping[str, str]) -> "Launch":
        return Launch(self.command, {**self.environment, **variables})

    def values_of(self, *flags: str) -> list[str]:
        """The values that the command line gives to these flags, in any spelling."""
        found, words = [], iter(takewhile("--".__ne__, self.command[1:]))
        for word in words:
            flag, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:].removeprefix("="))
            if flag in flags:
                found.append(value or next(words, ""))
        return found

    def value_of(self, *flags: str) -> str:
        return next(reversed(self.values_of(*flags)), "")

    def has_flag(self, *flags: str) -> str:
        """The first of these that the command line has."""
        return next((flag for word in self.command[1:] if (flag := word.partition("=")[0]) in flags), "")


@dataclass(frozen=True)
class Target:
    """The running proxy, as the command should know it."""

    url: str
    routing: Routing
    token: str
    context_window: int | None
    folder: Path  # private, and removed after the run

    def base_url(self, upstream: str = "") -> str:
        return self.routing.base_urls(self.url)[upstream or self.routing.main]

    @property
    def headers(self) -> dict[str, str]:
        return {TOKEN_HEADER: self.token} if self.token else {}


def point_libraries(launch: Launch, target: Target) -> Launch:
    old, routed = launch.environment, target.routing.variables
    new = {OUTER_ROUTES: json.dumps({url: upstream for upstream, url in target.routing.base_urls(target.url).items()})}
    for api in APIS:
        names = [name for name in api.variables if name in routed]
        new |= {name: api.value_for(target.base_url(routed[name]), old.get(name, "")) for name in names}
        if names and target.token:
            lines = [one for one in old.get(api.header_variable, "").splitlines() if not one.startswith(TOKEN_HEADER)]
            new[api.header_variable] = "\n".join([*lines, f"{TOKEN_HEADER}: {target.token}"])
    if target.token:
        new[TOKEN_VARIABLE] = target.token
    return launch.with_variables(new | _without_egress_proxy(old, host_of(target.url)))


def _without_egress_proxy(environment: Mapping[str, str], host: str) -> dict[str, str]:
    """An HTTP proxy on another machine can't reach this one's loopback. Clients differ in the spelling they read."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    either = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    lists = {name: environment.get(name) or either for name in ("no_proxy", "NO_PROXY")}
    return {name: hosts if hosts == "*" else f"{hosts},{host}".lstrip(",") for name, hosts in lists.items()}
