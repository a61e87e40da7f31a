"""The gate in place of the script in MaxText's .github/workflows/track_performance.yml."""

import json
import random

import pytest

from support.ci import case, junit
from support.gate import gate, on_github

TESTS = [f"tests.unit.m{n}_test.C" for n in range(20)]


@pytest.mark.slow
@pytest.mark.parametrize("has_file", [False, True], ids=["no file on gh-pages", "MaxText's file"])
def test_scheduled_runs_and_pull_requests_get_their_verdicts(tmp_path, has_file):
    baseline, new, chart = (tmp_path / name for name in ("old.json", "new.json", "chart.json"))
    times = {f"{flavor}::{test}.a": 30 for flavor in ("tpu-unit", "cpu-unit") for test in TESTS}
    # The workflow writes `{}` if it cannot fetch the file.
    baseline.write_text(json.dumps(times if has_file else {}))
    chance = random.Random(0)

    def status(event, added=0, shards=2):
        """On the shared CPUs, a test takes from half to twice its time."""
        tpu = [case("a", 30 + added * (test == TESTS[0]), classname=test) for test in TESTS]
        cpu = [case("a", 30 * 2 ** chance.uniform(-1, 1), classname=test) for test in TESTS]
        reports = {f"tpu-unit-{n + 1}": junit(*tpu[n::2]) for n in range(shards)}
        flags = ["--baseline", baseline, "--save-baseline", new, "--output-benchmark", chart]
        flags += ["--warn-only"] if event == "schedule" else []
        env = on_github(event, run_id=chance.getrandbits(32))
        done = gate(reports | {"cpu-unit-1": junit(*cpu)}, *flags, env=env)
        assert new.exists() is (event == "schedule")
        if new.exists():
            new.replace(baseline)
        return done.returncode

    assert status("pull_request") == 0
    assert status("pull_request", added=60) == has_file
    assert [status("schedule") for _ in range(3)] == [0, 0, 0]
    assert status("pull_request") == status("pull_request", shards=1) == 0
    assert status("pull_request", added=60) == 1
    # Once the slowdown is on main, it fails nobody.
    assert status("schedule", added=60) == status("pull_request", added=60) == 0
    assert json.loads(baseline.read_text())[f"tpu-unit::{TESTS[1]}.a"] == 30
    assert {"name": "Total TPU-UNIT Tests Duration", "unit": "sec", "value": 660} in json.loads(
        chart.read_text()
    )
