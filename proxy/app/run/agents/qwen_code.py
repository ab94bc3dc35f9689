"""Qwen Code takes its window and headers only from settings. It gets them as system defaults, below the user's own."""

import json
import sys
from pathlib import Path

from proxy.app.apis import ANTHROPIC, OPENAI
from proxy.app.run.agents.settings_files import read_settings
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import AgentSettings
from proxy.core.policy.settings import merged
from proxy.dialects.base import Json, object_of

_APIS = {"openai": OPENAI, "anthropic": ANTHROPIC}  # by the kind of login
_DEFAULTS = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_SYSTEM_FOLDERS = {"darwin": "/Library/Application Support/QwenCode", "win32": "C:/ProgramData/qwen-code"}


def read(launch: Launch, _stated: str) -> AgentSettings:
    """It has no command that prints its settings, and its default server is not OpenAI, so none is ever guessed."""
    home = Path(launch.environment.get("QWEN_HOME") or launch.home / ".qwen")
    own = merged(read_settings(home / "settings.json"), read_settings(Path(".qwen/settings.json")))
    login = launch.value_of("--auth-type") or object_of(object_of(own.get("security")).get("auth")).get("selectedType")
    api, bypass = _APIS.get(login or "", OPENAI), ""
    if login and login not in _APIS:
        bypass = f"Qwen Code logs in by {login}"
    elif launch.has_flag("--openai-base-url") or "baseUrl" in json.dumps(own.get("modelProviders")):
        bypass = "Qwen Code has a base URL in its flags or under modelProviders"
    variable = api.url_variables[0]
    why = f"Qwen Code's server can't be told; export {variable}, or give --upstream"
    return AgentSettings(api, needs_upstream="" if launch.environment.get(variable) else why, bypass=bypass)


def point(launch: Launch, _settings: AgentSettings, target: Target) -> Launch:
    generation: Json = {"contextWindowSize": target.context_window, "customHeaders": target.headers}
    if not (generation := {key: value for key, value in generation.items() if value}):
        return launch
    system = launch.environment.get("QWEN_CODE_SYSTEM_SETTINGS_PATH")
    folder = Path(system).parent if system else Path(_SYSTEM_FOLDERS.get(sys.platform, "/etc/qwen-code"))
    old = read_settings(Path(launch.environment.get(_DEFAULTS) or folder / "system-defaults.json"))
    path = target.folder / "qwen-defaults.json"
    path.write_text(json.dumps(merged(old, {"model": {"generationConfig": generation}})))
    return launch.with_variables({_DEFAULTS: str(path)})
