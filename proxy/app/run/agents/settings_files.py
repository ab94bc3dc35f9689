"""Reading an agent's own settings."""

from collections.abc import Callable
from pathlib import Path

from proxy.app.run.routing import CannotRun
from proxy.dialects.base import Json, object_of


def read_settings(path: Path, parse: Callable[[str], object]) -> Json:
    try:
        return object_of(parse(path.read_text("utf-8")))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise CannotRun(f"cannot read the agent's settings in {path}: {error}") from None


def merged(base: Json, over: Json) -> Json:
    return base | {
        key: merged(object_of(base.get(key)), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }
