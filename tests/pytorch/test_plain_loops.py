"""Hand-written loops under `exec`, held against their own clocks and against a run without it."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from support.launched import DATA, RESTORING, SAVING, run, snapshots, started, under_exec
from support.trainers import Event, of_kind, read_events, wait_until

HERE = Path(__file__).parent
JOB = HERE / "plain_job.py"
KILLED = ("epochs", "accumulation", "two_optimizers", "distributed")
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
ONE_RANK = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def timers(output):
    return list(map(json.loads, re.findall(r"^TIMER (.*)", output, re.MULTILINE)))


def values(output, name):
    return [each[name] for each in timers(output) if name in each]


@pytest.fixture(scope="module")
def without_exec(tmp_path_factory):
    """The results of each shape, and the compiled one's graphs."""
    shapes = [*KILLED, "compiled"]
    output = run(
        sys.executable, JOB, tmp_path_factory.mktemp("alone"), *shapes, "--pace=0", env=ONE_RANK
    )
    return dict(zip(shapes, values(output, "result"), strict=True)), values(output, "graphs")


def kill_after(steps, command, path):
    with started(*command, f"--stop-at={steps}") as process:
        output = ""
        while not (pids := values(output, "waiting")):
            line = process.stdout.readline()
            assert line, output
            output += line
        wait_until(lambda: len(of_kind(read_events(path), Event.STEP_DONE)) >= steps)
        os.kill(pids[0], signal.SIGKILL)
        return output + process.stdout.read()


@pytest.mark.parametrize("shape", KILLED)
def test_a_loop_is_killed_and_resumed(shape, path, without_exec):
    python = TORCHRUN if shape == "distributed" else [sys.executable]
    command = [*under_exec(path), *python, JOB, path.parent, shape]
    killed = kill_after(17, command, path)
    resumed = run(*command)
    output = killed + resumed
    assert "goodstream:" not in output
    assert values(resumed, "result") == [without_exec[0][shape]]

    (job,) = snapshots(path)
    whole = job["cumulative"]
    print(whole)
    assert (job["state"], job["disruptions"], job["warnings"]) == ("finished", 1, [])
    assert (job["steps_done"], whole["steps_completed"], whole["steps_lost"]) == (30, 30, 7)
    assert not whole["goodput_is_upper_bound"] or shape == "two_optimizers"
    work = {each["step"]: each["work"] for each in timers(output) if "work" in each}
    own_percent = 100 * sum(work.values()) / whole["elapsed_seconds"]
    print("own", own_percent, [sum(values(output, each)) for each in ("data", "eval")])
    assert whole["goodput_percent"] == pytest.approx(own_percent, abs=2)
    assert whole["checkpoint_saves"] == len(values(output, "save")) == 3
    assert {SAVING, RESTORING} <= whole["badput_seconds"].keys()
    for seconds, name in (
        (whole["badput_seconds"].get(DATA, 0), "data"),
        (whole["custom_badput_seconds"].get("eval", 0), "eval"),
    ):
        assert seconds == pytest.approx(sum(values(output, name)), rel=0.25)


def test_compiled_steps_are_counted_and_their_graphs_are_the_same(path, without_exec):
    output = run(*under_exec(path), sys.executable, JOB, path.parent, "compiled")
    results, graphs = without_exec
    assert "goodstream" not in output
    assert (values(output, "result"), values(output, "graphs")) == ([results["compiled"]], graphs)
    (job,) = snapshots(path)
    assert (job["state"], job["steps_done"], job["disruptions"]) == ("finished", 30, 0)
