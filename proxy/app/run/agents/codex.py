"""Codex reads no variable for its base URL, so `-c` arguments override its provider's."""

import json
import tomllib
from pathlib import Path

from proxy.app.options import TOKEN_HEADER, TOKEN_VARIABLE
from proxy.app.run.agents.settings_files import read_settings
from proxy.app.run.apis import OPENAI
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import Configured
from proxy.core.errors import CommandError
from proxy.core.policy.settings import merged
from proxy.dialects.base import Json, object_of


def read(launch: Launch, stated: str) -> Configured:
    settings = _settings(launch)
    name, provider = _provider(settings)
    if name != "openai" and not provider.get("base_url"):
        raise CommandError(f"Codex's provider {name!r} has no base_url under [model_providers] in its config.toml")
    base_url = provider.get("base_url") or settings.get("openai_base_url") or ""
    if not (base_url or stated or any(map(launch.environment.get, (*OPENAI.variables, *OPENAI.key_variables)))):
        raise CommandError("Codex's own login can't be used behind the proxy; set OPENAI_API_KEY, or give --upstream")
    return Configured(OPENAI, str(base_url))


def point(launch: Launch, target: Target) -> Launch:
    name, provider = _provider(_settings(launch))
    keys: Json = {"base_url": target.base_url(), "supports_websockets": False}  # a WebSocket is not inspected
    overrides: Json = {"model_context_window": target.context_window} if target.context_window else {}
    if not provider:  # a built-in provider can't be overridden
        name = overrides["model_provider"] = keys["name"] = "toolmend"
        keys |= {"env_key": OPENAI.key_variables[0]} if OPENAI.has_key(launch.environment) else {}
    if target.token:
        keys[f"env_http_headers.{TOKEN_HEADER}"] = TOKEN_VARIABLE
    overrides |= {f"model_providers.{name}.{key}": value for key, value in keys.items()}
    flags = [word for key, value in overrides.items() for word in ("-c", f"{key}={json.dumps(value)}")]
    return Launch((launch.command[0], *flags, *launch.command[1:]), launch.environment)


def _settings(launch: Launch) -> Json:
    home = Path(launch.environment.get("CODEX_HOME") or Path.home() / ".codex")
    settings = read_settings(home / "config.toml", tomllib.loads)
    profile = launch.value_of("-p", "--profile")
    return merged(settings, read_settings(home / f"{profile}.config.toml", tomllib.loads)) if profile else settings


def _provider(settings: Json) -> tuple[str, Json]:
    name = str(settings.get("model_provider", "openai"))
    return name, object_of(object_of(settings.get("model_providers")).get(name))
