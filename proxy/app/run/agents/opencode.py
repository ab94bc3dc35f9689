"""opencode merges OPENCODE_CONFIG_CONTENT over its files, so that variable carries each provider's new base URL.

`opencode debug config` gives the settings that it resolves.
"""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from functools import reduce
from typing import Any

import json_repair

from proxy.app.apis import ANTHROPIC, OPENAI
from proxy.app.run.agents.settings_files import asking
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import AgentSettings
from proxy.core.errors import CommandError
from proxy.core.policy.settings import merged
from proxy.dialects.base import Json, object_of

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_NEW_PROVIDER = "toolmend"  # `--model toolmend/NAME` needs no settings
_APIS = {"openai": OPENAI, "anthropic": ANTHROPIC, _NEW_PROVIDER: OPENAI}
_MAX_OUTPUT = 8192


def read(launch: Launch, stated: str) -> AgentSettings:
    settings = _resolved(launch)
    name, urls = _chosen(launch, settings)[0], _base_urls(settings)
    is_routed = name in urls or (name in _APIS and not _names_a_server(settings, name))
    if stated and not is_routed:
        raise CommandError(f"opencode would not use {stated.partition('?')[0]}; give it --model {_NEW_PROVIDER}/NAME")
    bypass = f"toolmend can't stand in for opencode's provider {name!r}" if name and not is_routed else ""
    bypass = (
        "opencode attaches to a server that is already running" if launch.has_flag("--attach", "attach") else bypass
    )
    api, others = _APIS.get(name, OPENAI if name not in urls else None), tuple(urls.values())
    return AgentSettings(api, urls.get(name, ""), others, name == _NEW_PROVIDER, bypass=bypass, resolved=settings)


def point(launch: Launch, agent: AgentSettings, target: Target) -> Launch:
    settings, routed = agent.resolved, target.routing.variables
    chosen, model = _chosen(launch, settings)
    own = {name: target.routing.configured[url] for name, url in _base_urls(settings).items()}
    upstreams = {name: routed[api.url_variables[0]] for name, api in _APIS.items() if api.url_variables[0] in routed}
    upstreams = {name: url for name, url in upstreams.items() if not _names_a_server(settings, name)}
    upstreams[_NEW_PROVIDER] = target.routing.main
    if chosen != _NEW_PROVIDER:
        upstreams.pop(_NEW_PROVIDER, None)
    providers: Json = {
        name: {"options": {"baseURL": target.base_url(upstream), "headers": target.headers}}
        for name, upstream in (upstreams | own).items()
    }
    if chosen == _NEW_PROVIDER and chosen not in own:
        new = {"npm": "@ai-sdk/openai-compatible", "options": {"apiKey": "{env:OPENAI_API_KEY}"}, "models": {model: {}}}
        providers[chosen] = merged(new, providers[chosen])
    if target.context_window and chosen in providers:
        limit = _section(settings, "provider", chosen, "models", model, "limit")
        output = min(limit.get("output") or _MAX_OUTPUT, target.context_window // 4)
        providers[chosen]["models"] = {model: {"limit": {"context": target.context_window, "output": output}}}
    return launch.with_variables({_CONTENT: json.dumps(merged(_content(launch), {"provider": providers}))})


def _content(launch: Launch) -> Json:
    return object_of(json_repair.loads(launch.environment.get(_CONTENT, "")))


def _resolved(launch: Launch) -> Json:
    """Its folder is the one in `--dir`, or the one that is named in place of a subcommand."""
    named = () if launch.has_flag("run") else filter(os.path.isdir, launch.command[1:])
    folder = launch.value_of("--dir") or next(iter(named), ".")
    arguments = ["debug", "config", *filter(None, [launch.has_flag("--pure")])]
    # It exits before a pipe has taken all that it prints, so it gets a file.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output, asking(launch, arguments, folder, output) as process:
        process.communicate()
        output.seek(0)
        said = output.read()
        return object_of(json.loads(said[said.index("{") :]))


def _chosen(launch: Launch, settings: Mapping[str, Any]) -> tuple[str, str]:
    provider, _, model = (launch.value_of("-m", "--model") or str(settings.get("model", ""))).partition("/")
    return provider, model


def _names_a_server(settings: Mapping[str, Any], name: str) -> bool:
    """Whether anything in a provider's settings may, as the URL of one of its models does."""
    provider = _section(settings, "provider", name)
    return "://" in json.dumps(provider) or bool(_section(provider, "options").get("baseURL"))


def _section(settings: Mapping[str, Any], *path: str) -> Json:
    return reduce(lambda holder, key: object_of(holder.get(key)), path, dict(settings))


def _base_urls(settings: Mapping[str, Any]) -> dict[str, str]:
    """Only of the providers whose API the proxy speaks, and whose models all share one URL that is shown whole."""
    found = {}
    for name, provider in _section(settings, "provider").items():
        shared = "" if "://" in json.dumps(provider.get("models")) else provider.get("api")
        url = str(_section(provider, "options").get("baseURL") or shared)
        if re.fullmatch(r"https?://[^*{]+", url) and re.search("openai|anthropic", str(provider.get("npm", "openai"))):
            found[name] = url
    return found
