"""Pointing a pod's agents at the sidecar, and the sidecar at the providers that they used."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from string import Template
from typing import Any

from pydantic import ValidationError

from proxy.app.inject.documents import named_entries
from proxy.app.run.apis import APIS, OPENAI, Api
from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy, UpstreamSettings

Entry = dict[str, Any]
_EGRESS = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy")


@dataclass(frozen=True)
class _Use:
    """One variable of one container that will name the sidecar."""

    container: Entry
    variable: str
    upstream: str | Entry | None  # a URL, a `valueFrom`, or None for the policy's
    suffix: str = "/v1"


@dataclass
class Routing:
    env: list[Entry] = field(default_factory=list)  # for the sidecar
    upstreams: dict[str, Entry] = field(default_factory=dict)  # to add to the policy
    notes: list[str] = field(default_factory=list)


def point_at_sidecar(pod: Entry, policy: Policy, origin: str) -> Routing:
    """Edits the pod's containers."""
    uses, routing = _uses(pod, policy), Routing()
    # Only a URL can go into the policy as a further upstream, so anything else must be the main one.
    main = next((use for use in uses if not isinstance(use.upstream, str)), uses[0]).upstream
    if main:
        routing.env.append({"name": "TOOLMEND_UPSTREAM", "value" if isinstance(main, str) else "valueFrom": main})
    routing.env += _inherited([use.container for use in uses], policy)
    names = {one.base_url: name for name, one in policy.upstreams.items()}
    for use in uses:
        where, prefix = f"{use.variable} of the container {use.container['name']}", ""
        if use.upstream != main:
            if not isinstance(use.upstream, str):
                raise CommandError(f"{where} may name a second provider; write its URL under env as a plain value")
            if use.upstream not in names:
                free = next(name for n in count(2) if (name := f"upstream-{n}") not in names.values())
                names[use.upstream], routing.upstreams[free] = free, {"base_url": use.upstream}
            prefix = f"/to/{names[use.upstream]}"
        _set(use.container, use.variable, origin + prefix + use.suffix)
        goal = "the URL from its valueFrom" if isinstance(use.upstream, dict) else use.upstream
        routing.notes.append(f"{where} now leads to {(goal or policy.upstream.base_url).partition('?')[0]}")
    return routing


def _uses(pod: Entry, policy: Policy) -> list[_Use]:
    containers = named_entries(pod, "containers")
    every = containers + named_entries(pod, "initContainers")
    if uses := [use for one in every for api in APIS for use in _uses_of(one, api, policy)]:
        return uses
    if len(containers) != 1:
        raise CommandError("can't tell which container is the agent; set OPENAI_BASE_URL or ANTHROPIC_BASE_URL in it")
    return [_default_use(containers[0], OPENAI, policy)]


def _uses_of(container: Entry, api: Api, policy: Policy) -> list[_Use]:
    env = _env(container)
    if stated := [_stated_use(container, api, env[name]) for name in api.variables if name in env]:
        return stated
    return [_default_use(container, api, policy)] if api.key_variables[0] in env else []


def _default_use(container: Entry, api: Api, policy: Policy) -> _Use:
    """A wrong guess would send the agent's key and prompts to another provider."""
    variable = api.variables[0]
    default = None if api is OPENAI else api.vendor_url.removesuffix("/v1")  # None stands for the policy's upstream
    if container.get("envFrom") and (default or "base_url" not in policy.upstream.model_fields_set):
        other_way = "" if default else ", or set upstream.base_url in the policy"
        raise CommandError(
            f"the container {container['name']} may get {variable} from envFrom; state it under env{other_way}"
        )
    if default:
        return _stated_use(container, api, {"name": variable, "value": default})
    return _Use(container, variable, None)


def _stated_use(container: Entry, api: Api, entry: Entry) -> _Use:
    variable, url = entry["name"], entry.get("value")
    where = f"{variable} of the container {container['name']}"
    if not url and api.client_adds_v1:
        raise CommandError(f"can't tell whether {where} ends in /v1; write it as a plain value")
    if not url:
        return _Use(container, variable, entry["valueFrom"])
    if "$(" in url:
        raise CommandError(f"{where} refers to another variable; write the URL out, or use valueFrom")
    try:
        UpstreamSettings(base_url=url)
    except ValidationError:
        raise CommandError(f"{where} must be an http:// or https:// URL with no credentials, space or #") from None
    if api.client_adds_v1 and not url.rstrip("/").endswith("/v1"):  # the Vercel AI SDK has it in the variable
        return _Use(container, variable, f"{url.rstrip('/')}/v1", suffix="")
    return _Use(container, variable, url)


def _inherited(agents: list[Entry], policy: Policy) -> Iterator[Entry]:
    """The agents' variables that the sidecar needs too: their egress proxy, and those in the policy's headers."""
    env: dict[str, Entry] = {}
    for agent in agents:
        own = {name.upper(): entry for name, entry in _env(agent).items()}
        if "HTTP_PROXY" in own and "127.0.0.1" not in (own.get("NO_PROXY", {}).get("value") or ""):
            raise CommandError(f"the container {agent['name']} has HTTP_PROXY, so add 127.0.0.1 to its NO_PROXY")
        env = _env(agent) | env
    headers = [value for server in policy.mcp.values() for value in server.headers.values()]
    needed = [name for value in headers for name in Template(value).get_identifiers()]
    for name in dict.fromkeys([*filter(env.__contains__, _EGRESS), *needed]):
        if name not in env or "$(" in (env[name].get("value") or ""):
            raise CommandError(f"the sidecar needs {name}; give it to the agent under env, as a value or valueFrom")
        yield env[name]


def _env(container: Entry) -> dict[str, Entry]:
    """The variables that are set. Of two with one name the last counts."""
    last = {one["name"]: one for one in named_entries(container, "env")}
    return {name: one for name, one in last.items() if one.get("value") or one.get("valueFrom")}


def _set(container: Entry, variable: str, value: str) -> None:
    """In its old place, since later variables may refer to it."""
    env, entry = named_entries(container, "env"), {"name": variable, "value": value}
    container["env"] = [entry if one["name"] == variable else one for one in env]
    if entry not in container["env"]:
        container["env"].append(entry)
