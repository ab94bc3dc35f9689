"""Pointing a pod's agents at the sidecar, and the sidecar at the providers that they used."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from string import Template
from typing import Any

from pydantic import ValidationError

from proxy.app.apis import APIS, AZURE, OPENAI, Api, other_cloud_in, vendor_at
from proxy.app.inject.documents import named_entries
from proxy.core.errors import CommandError
from proxy.core.policy.settings import Policy, UpstreamSettings

Entry = dict[str, Any]
_CONTAINERS = ("containers", "initContainers")
SKIP = "toolmend/skip"  # an annotation that names the containers which ask no model
_EGRESS = tuple(spell(f"{kind}_proxy") for spell in (str.upper, str.lower) for kind in ("https", "http", "all", "no"))


@dataclass(frozen=True)
class _Use:
    """One variable of one container that will name the sidecar."""

    container: Entry
    variable: str
    upstream: str | Entry | None  # a URL, a `valueFrom`, or None for the policy's
    suffix: str = "/v1"


@dataclass
class PodRouting:
    env: list[Entry] = field(default_factory=list)  # for the sidecar
    upstreams: dict[str, Entry] = field(default_factory=dict)  # to add to the policy
    notes: list[str] = field(default_factory=list)


def point_at_sidecar(pod: Entry, policy: Policy, origin: str, skipped: Collection[str]) -> PodRouting:
    """Edits the pod's containers."""
    uses, routing = _uses(pod, policy, skipped), PodRouting()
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
    routed = [use.container for use in uses]
    for container in (*named_entries(pod, "containers"), *named_entries(pod, "initContainers")):
        if container.get("envFrom") and container["name"] not in skipped:
            which = "any other base URL" if container in routed else "a base URL"
            routing.notes.append(f"{which} that the container {container['name']} gets from envFrom is not routed")
    return routing


def _uses(pod: Entry, policy: Policy, skipped: Collection[str]) -> list[_Use]:
    main, first = ([one for one in named_entries(pod, key) if one["name"] not in skipped] for key in _CONTAINERS)
    for one in main:
        if cloud := other_cloud_in({name: entry.get("value") for name, entry in _env(one).items()}):
            raise CommandError(f"with {cloud}, the container {one['name']} would bypass the sidecar; list it in {SKIP}")
    own = {one["name"]: [use for api in APIS for use in _uses_of(one, api, policy)] for one in (*main, *first)}
    uses, silent = [use for each in own.values() for use in each], [one for one in main if not own[one["name"]]]
    if not uses and len(main) == 1:
        return _default_uses(main[0], vendor_at(policy.upstream.base_url) or OPENAI, policy)
    if len(silent) == len(main):
        raise CommandError("can't tell which container is the agent; set OPENAI_BASE_URL or ANTHROPIC_BASE_URL in it")
    if hidden := next((one["name"] for one in silent if one.get("envFrom")), None):
        raise CommandError(
            f"the container {hidden} may get a base URL from envFrom; state it under env,"
            f" or name the container in the annotation {SKIP} if it asks no model"
        )
    return uses


def _uses_of(container: Entry, api: Api, policy: Policy) -> list[_Use]:
    env = _env(container)
    if stated := [_stated_use(container, api, env[name]) for name in api.variables if name in env]:
        return stated + [replace(stated[0], variable=name) for name in api.url_variables if name not in env]
    return _default_uses(container, api, policy) if api.has_key(env) else []


def _default_uses(container: Entry, api: Api, policy: Policy) -> list[_Use]:
    """A wrong guess would send the agent's key and prompts to another provider."""
    variable, where = api.url_variables[0], f"the container {container['name']}"
    if not api.vendor_url:
        raise CommandError(f"{where} has a key for {variable}, but not that variable; state it under env")
    is_the_policys = api is (vendor_at(policy.upstream.base_url) or OPENAI)
    if container.get("envFrom") and not (is_the_policys and policy.upstream.stated_url):
        raise CommandError(f"{where} may get {variable} from envFrom; state it under env, as a value or valueFrom")
    if is_the_policys:
        return [_Use(container, name, None, "" if api.client_adds_v1 else "/v1") for name in api.url_variables]
    vendor = api.value_for(api.vendor_url, "")
    return [_stated_use(container, api, {"name": name, "value": vendor}) for name in api.url_variables]


def _stated_use(container: Entry, api: Api, entry: Entry) -> _Use:
    variable, url = entry["name"], entry.get("value")
    where = f"{variable} of the container {container['name']}"
    if not url and api is AZURE:  # the proxy finds its /openai/ routes from the endpoint in any form
        return _Use(container, variable, entry["valueFrom"], suffix="")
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
        for name in own.keys() & {"HTTP_PROXY", "ALL_PROXY"}:
            if "127.0.0.1" not in (own.get("NO_PROXY", {}).get("value") or ""):
                raise CommandError(f"the container {agent['name']} has {name}, so add 127.0.0.1 to its NO_PROXY")
        if (own.get("ALL_PROXY", {}).get("value") or "").startswith("socks") and "HTTPS_PROXY" not in own:
            raise CommandError(
                f"the sidecar can't use the SOCKS proxy of the container {agent['name']}; set HTTPS_PROXY"
            )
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
