"""Getting at an agent's own settings."""

import contextlib
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import json_repair

from proxy.app.run.launch import Launch
from proxy.core.errors import CommandError
from proxy.dialects.base import Json, object_of

ANSWER_WITHIN = 60  # seconds


def read_settings(path: Path, parse: Callable[[str], object] = json_repair.loads) -> Json:
    """By default as JSON that may have comments and trailing commas."""
    try:
        return object_of(parse(path.read_text("utf-8-sig")))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot read the agent's settings in {path}: {error}") from None


@contextlib.contextmanager
def asking(
    launch: Launch, arguments: Sequence[str], folder: str, output: IO[str] | None = None
) -> Iterator["subprocess.Popen[str]"]:
    """The agent's own program, run with these arguments. A ValueError inside says that it gave no answer."""
    command, pipe = [launch.command[0], *arguments], subprocess.PIPE
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            with subprocess.Popen(
                command,
                stdin=pipe,
                stdout=output or pipe,
                stderr=complaints,
                env=launch.environment,
                cwd=folder,
                encoding="utf-8",
            ) as process:
                (timer := threading.Timer(ANSWER_WITHIN, process.kill)).start()
                try:
                    yield process
                    if process.returncode is None:
                        process.communicate()
                finally:
                    timer.cancel()
        except (OSError, ValueError) as error:
            complaints.seek(0)
            why = " ".join(complaints.read(600).split()) or error
            name = Path(command[0]).name
            raise CommandError(f"{name} did not give its settings, so its server can't be told: {why}") from None
