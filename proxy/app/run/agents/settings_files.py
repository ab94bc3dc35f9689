"""Reading an agent's own settings."""

from collections.abc import Callable
from pathlib import Path

from proxy.core.errors import CommandError
from proxy.dialects.base import Json, object_of


def read_settings(path: Path, parse: Callable[[str], object]) -> Json:
    try:
        return object_of(parse(path.read_text("utf-8")))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot read the agent's settings in {path}: {error}") from None
