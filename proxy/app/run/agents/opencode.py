"""opencode merges OPENCODE_CONFIG_CONTENT over its files, so that variable carries each provider's new base URL."""

import json
import re
from functools import reduce
from pathlib import Path

import json_repair

from proxy.app.run.agents.settings_files import read_settings
from proxy.app.run.apis import ANTHROPIC, OPENAI
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import Configured
from proxy.core.errors import CommandError
from proxy.core.policy.settings import merged
from proxy.dialects.base import Json, object_of

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_NEW_PROVIDER = "toolmend"  # `--model toolmend/NAME` needs no settings
_APIS = {"openai": OPENAI, "anthropic": ANTHROPIC, _NEW_PROVIDER: OPENAI}
_MAX_OUTPUT = 8192


def read(launch: Launch, stated: str) -> Configured:
    settings = _settings(launch)
    name, urls = _chosen(launch, settings)[0], _base_urls(launch, settings)
    if stated and name not in urls and name not in _APIS:
        raise CommandError(f"opencode would not use {stated.partition('?')[0]}; give it --model {_NEW_PROVIDER}/NAME")
    return Configured(_APIS.get(name), urls.get(name, ""), tuple(urls.values()))


def point(launch: Launch, target: Target) -> Launch:
    settings, routed = _settings(launch), target.routing.variables
    chosen, model = _chosen(launch, settings)
    own = {name: target.routing.configured[url] for name, url in _base_urls(launch, settings).items()}
    upstreams = {name: routed[api.url_variables[0]] for name, api in _APIS.items() if api.url_variables[0] in routed}
    # A provider with a base URL that could not be read keeps it.
    upstreams = {name: url for name, url in upstreams.items() if not _written_url(settings, name)}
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


def _settings(launch: Launch) -> Json:
    """In opencode's own order: the user's files, the project's from its root down, and the variable."""
    environment, here = launch.environment, Path.cwd()
    folders = [here, *here.parents]
    project = folders[: next((at + 1 for at, one in enumerate(folders) if (one / ".git").exists()), None)][::-1]

    def files(*folders: Path) -> list[Path]:
        return [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]

    paths = files(Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode"))
    paths += [Path(named)] if (named := environment.get("OPENCODE_CONFIG")) else []
    paths += files(*project, *(folder / ".opencode" for folder in project))
    # The files may have comments and trailing commas.
    return reduce(merged, [*(read_settings(path, json_repair.loads) for path in paths), _content(launch)])


def _chosen(launch: Launch, settings: Json) -> tuple[str, str]:
    provider, _, model = (launch.value_of("-m", "--model") or str(settings.get("model", ""))).partition("/")
    return provider, model


def _written_url(settings: Json, name: str) -> str:
    return str(_section(settings, "provider", name, "options").get("baseURL", ""))


def _section(settings: Json, *path: str) -> Json:
    return reduce(lambda holder, key: object_of(holder.get(key)), path, settings)


def _base_urls(launch: Launch, settings: Json) -> dict[str, str]:
    """Only of the providers whose API the proxy speaks."""
    found = {}
    for name, provider in object_of(settings.get("provider")).items():
        written = _written_url(settings, name)
        url = re.sub(r"\{env:(\w+)\}", lambda variable: launch.environment.get(variable[1], ""), written)
        if url.startswith("http") and re.search("openai|anthropic", str(provider.get("npm", "openai"))):
            found[name] = url
    return found
