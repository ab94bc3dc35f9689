"""Fuzz our own parsers with atheris, starting from tests/cases. A finding is written to tests/findings."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from tests.rig import ROOT, cases, wire
    from tests.rig.talk import SLOPPY
    from tests.trials.targets import TARGETS


def seeds(target):
    messages = [case["message"] for case in cases("calls")]
    made = [one.get("function", {}) for message in messages for one in message.get("tool_calls") or ()]
    says = [wire.Say(message.get("content") or "", SLOPPY.calls[: at % 2]) for at, message in enumerate(messages[:40])]
    return {
        "repairer": [str(one.get("arguments")).encode() for one in made]
        + [b'{"n": "1.5", "i": "2", "a": "[1]", "s": 1}'],
        "scanner": [(message.get("content") or "").encode() for message in messages],
        "events": [b"".join(wire.chat_events(case["deltas"])) for case in cases("streams")]
        + [b"".join(wire.response_events(wire.response(say), 80)) for say in says],
        "truncation": [str(case["content"]).encode() for case in cases("outcomes")]
        + [json.dumps(one).encode() for one in messages],
    }[target]


def fuzz(target, seconds):
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(target)):
            Path(corpus, str(number)).write_bytes(seed)
        flags = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={ROOT}/tests/findings/{target}-"]
        atheris.Setup([sys.argv[0], corpus, *flags], TARGETS[target])
        atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    if options.target:
        fuzz(options.target, options.seconds)
    command = [sys.executable, "-m", __spec__.name, f"--seconds={options.seconds}"]
    raise SystemExit(any([subprocess.run([*command, target]).returncode for target in TARGETS]))  # noqa: C419
