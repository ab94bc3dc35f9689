"""Codex reads no variable for its base URL, so `-c` arguments override its provider's.

Its app server gives the settings that it resolves, and the kind of its login.
"""

import json
import tempfile
import tomllib
from pathlib import Path

from proxy import __version__
from proxy.app.apis import OPENAI
from proxy.app.run.agents.settings_files import asking, read_settings
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import AgentSettings
from proxy.core.policy.settings import merged
from proxy.dialects.base import Json, object_of, objects_in
from proxy.server.options import TOKEN_HEADER, TOKEN_VARIABLE

_OWN_PROVIDER = "toolmend"
_ELSEWHERE = ("--oss", "--local-provider", "--cloud", "--remote")  # flags under which no provider's URL counts


def read(launch: Launch, stated: str) -> AgentSettings:
    if flag := launch.has_flag(*_ELSEWHERE):
        return AgentSettings(OPENAI, bypass=f"Codex has {flag}")
    settings = _resolved(launch)
    name, provider = _provider(settings)
    if name != "openai" and (not provider.get("base_url") or "." in name):
        return AgentSettings(OPENAI, bypass=f"the base_url of Codex's provider {name!r} can't be replaced")
    base_url = str(provider.get("base_url") or settings.get("openai_base_url") or "")
    why = ""
    if not provider and not base_url and any(map(launch.environment.get, OPENAI.variables)):
        why = (
            "Codex doesn't read OPENAI_BASE_URL, and would go to OpenAI; give the server that you mean with --upstream"
        )
    elif not provider and settings["login"] not in ("apiKey", None):
        why = "Codex's ChatGPT login can't be used behind the proxy; give --upstream, and set OPENAI_API_KEY"
    elif not (base_url or stated or settings["login"] or OPENAI.has_key(launch.environment)):
        why = "Codex has no provider or key; set OPENAI_API_KEY, or give --upstream"
    return AgentSettings(OPENAI, base_url, has_own_provider=True, needs_upstream=why, resolved=settings)


def point(launch: Launch, settings: AgentSettings, target: Target) -> Launch:
    if settings.bypass:
        return launch
    name, provider = _provider(dict(settings.resolved))
    keys: Json = {"base_url": target.base_url(), "supports_websockets": False}  # a WebSocket is not inspected
    overrides: Json = {"model_context_window": target.context_window} if target.context_window else {}
    if not provider:  # a built-in provider can't be overridden
        name = overrides["model_provider"] = keys["name"] = _OWN_PROVIDER
        # The key that Codex keeps is for the server that it would have used.
        if settings.resolved["login"] == "apiKey" and target.routing.main == (settings.in_use or OPENAI.vendor_url):
            keys["requires_openai_auth"] = True
        elif OPENAI.has_key(launch.environment):
            keys["env_key"] = OPENAI.key_variables[0]
    if target.token:
        keys[f"env_http_headers.{TOKEN_HEADER}"] = TOKEN_VARIABLE
    overrides |= {f"model_providers.{name}.{key}": value for key, value in keys.items()}
    flags = [word for key, value in overrides.items() for word in ("-c", f"{key}={json.dumps(value)}")]
    # Of two values for one key the later wins, so ours follow the user's.
    at = len(launch.command)
    while at > 1 and Launch(launch.command[: at - 1], {}).values_of("-c", "--config") == launch.values_of(
        "-c", "--config"
    ):
        at -= 1
    return Launch((*launch.command[:at], *flags, *launch.command[at:]), launch.environment)


def _resolved(launch: Launch) -> Json:
    """The app server takes neither a profile nor `--ignore-user-config`, so those two are applied here."""
    home = Path(launch.environment.get("CODEX_HOME") or launch.home / ".codex")
    config, account = _ask(launch)
    if launch.has_flag("--ignore-user-config"):
        with tempfile.TemporaryDirectory() as empty:
            config = _ask(launch.with_variables({"CODEX_HOME": empty}))[0]
    settings = object_of(config.get("config"))
    if profile := launch.value_of("-p", "--profile"):
        flags = (one for one in objects_in(config.get("layers")) if one["name"].get("type") == "sessionFlags")
        settings = merged(settings, read_settings(home / f"{profile}.config.toml", tomllib.loads))
        settings = merged(settings, next(flags, {}).get("config") or {})
    login = "apiKey" if launch.environment.get("CODEX_API_KEY") else object_of(account.get("account")).get("type")
    return {**settings, "login": login}


def _ask(launch: Launch) -> tuple[Json, Json]:
    folder = str(Path(launch.value_of("-C", "--cd")).resolve())
    questions = (
        {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "toolmend", "version": __version__}}},
        {"method": "initialized"},
        {"id": 1, "method": "config/read", "params": {"includeLayers": True, "cwd": folder}},
        {"id": 2, "method": "account/read", "params": {}},
    )
    own_flags = [word for value in launch.values_of("-c", "--config") for word in ("-c", value)]
    answers: dict[object, Json] = {}
    with asking(launch, [*own_flags, "app-server"], folder) as server:
        assert server.stdin and server.stdout
        print(*map(json.dumps, questions), sep="\n", file=server.stdin, flush=True)
        while not answers.keys() >= {1, 2}:
            answer = object_of(json.loads(server.stdout.readline()))
            answers[answer.get("id")] = answer
        if "result" not in answers[1]:
            raise ValueError(object_of(answers[1].get("error")).get("message"))
    return object_of(answers[1]["result"]), object_of(answers[2].get("result"))


def _provider(settings: Json) -> tuple[str, Json]:
    name = str(settings.get("model_provider") or "openai")
    return name, object_of(object_of(settings.get("model_providers")).get(name))
