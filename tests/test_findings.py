"""Inputs that fuzzing found faults with."""

import pytest

from tests.rig import ROOT
from tests.trials.targets import TARGETS

pytestmark = pytest.mark.socket_free


@pytest.mark.parametrize("path", sorted((ROOT / "tests/findings").iterdir()), ids=lambda path: path.name)
def test_the_targets_assertions_hold(path):
    TARGETS[path.name.partition("-")[0]](path.read_bytes())
