"""Real parts for tests and trials: a strict scripted provider, proxy processes and Redis, all on loopback."""

import json
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def cases(name):
    return [
        json.loads(line) for line in (ROOT / "tests/cases" / f"{name}.jsonl").read_text("utf-8").split("\n") if line
    ]


def missing(what):
    """Skip visibly, but fail in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def program(name):
    return shutil.which(name) or missing(name)
