import json
import subprocess
import sys

import pytest

from tests.rig import ROOT


def demo(*flags):
    return subprocess.run([sys.executable, "-m", "proxy", "demo", *flags], capture_output=True, text=True, cwd=ROOT)


def seeded_run():
    return json.loads(demo("--json", "--tasks", "60", "--seed", "7").stdout)


@pytest.fixture(scope="module")
def figures():
    return seeded_run()


def test_it_tells_one_task_and_says_that_the_model_is_simulated():
    said = demo("--tasks", "5").stdout
    assert all(
        word in said
        for word in ("mended  ", "replayed  ", "masked  ", "p99", "3,000-token", "answers found", "simulated")
    )


def test_the_same_seed_gives_the_same_counts_and_the_proxy_does_better(figures):
    first, second = figures, seeded_run()
    for arm in ("direct", "toolmend"):
        assert [first[arm][key] for key in ("solved", "tokens_per_task")] == [
            second[arm][key] for key in ("solved", "tokens_per_task")
        ]
    assert first["toolmend"]["crashed"] == 0 < first["direct"]["crashed"]
    assert first["toolmend"]["tokens_per_task"] < first["direct"]["tokens_per_task"]


def test_a_modest_trace_saves_less_and_an_excerpt_keeps_the_answer(figures):
    assert figures["direct"]["tokens_per_task_modest_trace"] < figures["direct"]["tokens_per_task"]
    direct, excerpted = (figures["long_result"][arm] for arm in ("direct", "toolmend"))
    assert direct["answers_found"] == excerpted["answers_found"] == 10
    assert excerpted["tokens_per_question"] < direct["tokens_per_question"] / 2


def test_a_rate_out_of_range_is_refused():
    assert "from 0 to 1" in demo("--tool-failure-rate", "30").stderr


def test_a_closed_output_ends_it_quietly():
    command = [sys.executable, "-m", "proxy", "demo", "--json", "--tasks", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_sigterm_stops_it_in_the_background_where_sigint_is_ignored():
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", sys.executable, "-m", "proxy", "demo", "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert b"Status page" in process.stdout.readline()
            process.terminate()
            assert process.wait(15) == 130
        finally:
            process.kill()
