"""The `.env` files that a command may load. A variable that `run` sets would beat the one in such a file."""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values

_SAMPLES = (".example", ".sample", ".template", ".dist")


class FileValue(NamedTuple):
    value: str
    path: Path


def variables_in_files(command: Sequence[str]) -> dict[str, list[FileValue]]:
    """From the files that the command names, and those beside or above it and its working directory."""
    logging.getLogger("dotenv").setLevel(logging.ERROR)  # a line that it can't read is the command's own business
    words = [word.rpartition("=")[2] for word in (*filter(os.path.dirname, command[:1]), *command[1:])]
    packages = (word.partition(":")[0].rpartition(".")[0].replace(".", "/") for word in words)  # as in `-m bot.main`
    named = [path for word in (*words, *packages) if (path := _existing(word))]
    starts = [Path.cwd(), *(path if path.is_dir() else path.parent for path in named)]
    folders = dict.fromkeys(folder for start in starts for folder in (start, *start.parents))
    files = [path for path in named if "env" in path.name.split(".")]
    files += [path for folder in folders for path in sorted(folder.glob(".env*")) if path.suffix not in _SAMPLES]
    found: dict[str, list[FileValue]] = {}
    for path in dict.fromkeys(files):
        with contextlib.suppress(OSError, UnicodeError):  # then the command can't read it either
            for name, value in dotenv_values(path, encoding="utf-8-sig").items() if path.is_file() else ():
                found.setdefault(name, []).extend([FileValue(value, path)] if value else [])
    return {name: values for name, values in found.items() if values}


def _existing(word: str) -> Path | None:
    with contextlib.suppress(OSError, ValueError):
        return Path(word).resolve(strict=True) if word else None
    return None
