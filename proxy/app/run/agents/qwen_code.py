"""Qwen Code takes its window and headers only from settings. It gets them as system defaults, below the user's own."""

import json
import sys
from pathlib import Path

import json_repair

from proxy.app.run.agents.settings_files import read_settings
from proxy.app.run.launch import Launch, Target
from proxy.core.policy.settings import merged
from proxy.dialects.base import Json

_DEFAULTS = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_SYSTEM_FOLDERS = {"darwin": "/Library/Application Support/QwenCode", "win32": "C:/ProgramData/qwen-code"}


def point(launch: Launch, target: Target) -> Launch:
    generation: Json = {"contextWindowSize": target.context_window, "customHeaders": target.headers}
    if not (generation := {key: value for key, value in generation.items() if value}):
        return launch
    system = launch.environment.get("QWEN_CODE_SYSTEM_SETTINGS_PATH")
    folder = Path(system).parent if system else Path(_SYSTEM_FOLDERS.get(sys.platform, "/etc/qwen-code"))
    old = read_settings(Path(launch.environment.get(_DEFAULTS) or folder / "system-defaults.json"), json_repair.loads)
    path = target.folder / "qwen-defaults.json"
    path.write_text(json.dumps(merged(old, {"model": {"generationConfig": generation}})))
    return launch.with_variables({_DEFAULTS: str(path)})
