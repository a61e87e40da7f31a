"""Runs the example workflows' own scripts. GitHub's actions between them are not run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from goodstream.ci.baseline import dump_baseline
from goodstream.ci.history import History
from goodstream.ci.junit.folder import read_junit_folder
from support.ci import case, junit, shard
from support.gate import on_github

WORKFLOWS = Path(__file__).parents[2] / "deploy" / "github"
SHELLS = {"bash": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.fixture
def run_step(tmp_path):
    def run_step(step_id, **variables):
        workflows = [yaml.safe_load(path.read_text()) for path in WORKFLOWS.glob("*.yml")]
        jobs = [job for workflow in workflows for job in workflow["jobs"].values()]
        [step] = [s for job in jobs for s in job.get("steps", []) if s.get("id") == step_id]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(
            [*SHELLS[step.get("shell", "bash")], step["run"]],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "RUNNER_TEMP": str(tmp_path)} | variables,
            capture_output=True,
            text=True,
        )

    return run_step


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def test_the_coordinator_prefers_the_bucket_and_pins_nothing_without_a_baseline(run_step, tmp_path):
    assert "no baseline yet" in run_step("merge").stderr
    assert not (tmp_path / "durations.json").exists()

    write(tmp_path / "pages/dev/bench/per_test_baseline.json", b'{"a::t": 1, "c::t": 3}')
    for flavor in "ab":
        history = History()
        history.add([shard(1, {"t": 2})])
        write(tmp_path / f"bucket/{flavor}.json", dump_baseline({flavor: history}))
    assert run_step("merge").returncode == 0
    assert json.loads((tmp_path / "durations.json").read_text()) == {
        "a::t": 2,
        "b::t": 2,
        "c::t": 3,
    }


def test_a_shard_requires_the_file_only_if_it_was_pinned(run_step, tmp_path):
    write(tmp_path / "test_m.py", b"def test_a(): pass\ndef test_b(): pass\n")
    job = {"FLAVOR": "tpu-unit", "MARKERS": "not slow", "SHARD": "1", "SHARD_COUNT": "2"}

    def passed(**variables):
        assert run_step("test", **job, **variables).returncode == 0
        return list(read_junit_folder(tmp_path).flavors["tpu-unit"]["1"].passed)

    assert run_step("test", **job, PINNED="true").returncode == pytest.ExitCode.USAGE_ERROR
    seconds = {"tpu-unit::test_m.test_a": 1, "tpu-unit::test_m.test_b": 9}
    write(tmp_path / "durations.json", json.dumps(seconds).encode())
    assert passed(PINNED="false") == ["test_m.test_a"]
    assert passed(PINNED="true", CUT_CLASSES="true") == ["test_m.test_b"]


def test_the_gate_step_runs_with_the_example_settings(run_step, tmp_path):
    write(tmp_path / ".github/goodstream.toml", (WORKFLOWS / "goodstream.toml").read_bytes())
    write(tmp_path / "pages/b.json", b'{"u::tests.moe_test.C.a": 1, "u::tests.other.C.a": 1}')
    for module, status in [("moe_test", 0), ("other", 1)]:
        report = junit(case("a", 99, classname=f"tests.{module}.C"))
        write(tmp_path / "test-results/test-results-u-1.xml", report.encode())
        done = run_step("gate", SHARD_COUNT="1", BASELINE_FILE="b.json", BUCKET="")
        assert (done.returncode, f"tests.{module}.C.a is slow" in done.stdout) == (status, True)


@pytest.mark.slow
def test_the_workflows_save_a_push_to_main_and_guard_the_merge_queue(run_step, tmp_path):
    # YAML reads the key `on` as true.
    triggers = yaml.safe_load((WORKFLOWS / "tests.yml").read_text())[True]
    assert {"pull_request", "merge_group", "push"} <= triggers.keys()
    assert "main" in triggers["push"]["branches"]
    write(tmp_path / ".github/goodstream.toml", (WORKFLOWS / "goodstream.toml").read_bytes())

    def status(event, run_id, seconds):
        write(tmp_path / "test-results/test-results-u-1.xml", junit(case("a", seconds)).encode())
        job = {"SHARD_COUNT": "1", "BASELINE_FILE": "b.json", "BUCKET": ""}
        return run_step("gate", **job, **on_github(event, run_id)).returncode

    assert status("pull_request", 1, 10) == 0
    assert status("push", 2, 10) == 0
    assert status("merge_group", 3, 99) == 1
