"""Claude Code reads the variables of Anthropic's SDK, and one more for its window. Its settings' `env` beats them."""

import sys
from pathlib import Path

import json_repair

from proxy.app.apis import ANTHROPIC, other_cloud_in
from proxy.app.run.agents.settings_files import read_settings
from proxy.app.run.launch import Launch, Target
from proxy.app.run.routing import AgentSettings
from proxy.dialects.base import Json, object_of

_WINDOW = "CLAUDE_CODE_MAX_CONTEXT_TOKENS"
_MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}


def read(launch: Launch, _stated: str) -> AgentSettings:
    own, url = _env_of_settings(launch), ANTHROPIC.url_variables[0]
    if name := other_cloud_in({**launch.environment, **own}):
        return AgentSettings(ANTHROPIC, bypass=f"Claude Code has {name} set")
    return AgentSettings(ANTHROPIC, bypass=f"Claude Code's own settings have {url} under env" if own.get(url) else "")


def point(launch: Launch, _settings: AgentSettings, target: Target) -> Launch:
    return launch.with_variables({_WINDOW: str(target.context_window)} if target.context_window else {})


def _env_of_settings(launch: Launch) -> Json:
    """It has no command that prints them. They only lead to a warning, so a file that is missed does no harm."""
    home = Path(launch.environment.get("CLAUDE_CONFIG_DIR") or launch.home / ".claude")
    managed = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"), "managed-settings.json")
    paths = (home / "settings.json", Path(".claude/settings.json"), Path(".claude/settings.local.json"), managed)
    state = Path(launch.environment.get("CLAUDE_CONFIG_DIR") or launch.home, ".claude.json")
    found = list(map(read_settings, (state, *paths)))
    for given in launch.values_of("--settings"):
        found.append(object_of(json_repair.loads(given)) if "{" in given else read_settings(Path(given)))
    return {name: value for settings in found for name, value in object_of(settings.get("env")).items()}
