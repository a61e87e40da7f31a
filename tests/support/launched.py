"""Runs a command under `goodstream exec`, and reads what came of it."""

import contextlib
import gc
import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from goodstream.cli.commands.replay import replay
from support.commands import GOODSTREAM
from support.trainers import Event, of_kind, read_events, wait_until

COMPILING, DATA = "PROGRAM_STARTUP", "DATA_LOADING_SYNC"
SAVING, RESTORING = "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME", "UNPRODUCTIVE_CHECKPOINT_RESTORE_TIME"
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
# Where the packages of tests/pytorch/requirements-apart.txt are.
APART = Path(sys.prefix, "apart")


def under_exec(destination, *flags):
    return [*GOODSTREAM, "exec", "--destination", destination, *flags, "--"]


@contextlib.contextmanager
def started(*command, env=None, seconds=600, **options):
    """In a process group of its own, with both of its outputs in `stdout` unless told otherwise."""
    with subprocess.Popen(
        list(map(str, command)),
        env=os.environ | (env or {}),
        start_new_session=True,
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options,
    ) as process:

        def kill_all():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        watchdog = threading.Timer(seconds, kill_all)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            kill_all()


def run(*command, status=0, **options):
    """What it printed."""
    with started(*command, **options) as process:
        output, _ = process.communicate()
    assert process.returncode == status, output[-5_000:]
    return output


def snapshots(path, *flags):
    """By `replay` in this process, which saves starting a Python."""
    app = typer.Typer()
    app.command()(replay)
    result = CliRunner().invoke(
        app, [str(path), "--json", *map(str, flags)], catch_exceptions=False
    )
    # The command turns it off for the rest of its process.
    gc.enable()
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def state_and_steps(job):
    whole = job["cumulative"]
    return job["state"], job["steps_done"], whole["steps_completed"], whole["steps_lost"]


def share_of_other(snapshot):
    whole = snapshot["cumulative"]
    return whole["badput_seconds"].get("OTHER", 0) / whole["elapsed_seconds"]


def assert_agrees_with_recording(path, *logs):
    """The job as its logs show it, and as it was recorded, over the time that both cover."""

    def replayed(*arguments):
        (snapshot,) = snapshots(*arguments, "--timezone", "UTC")
        return snapshot

    read, recorded = replayed(*logs), replayed(path)
    as_of = min(read["as_of"], recorded["as_of"])
    shared_seconds = as_of - max(read["started_at"], recorded["started_at"])
    read, recorded = (replayed(*each, "--as-of", as_of)["cumulative"] for each in (logs, [path]))
    # A window this short would be coarser than the job, as its edge is only exact to ten seconds.
    # None is needed: what only one of them covers is start-up.
    for figures in read, recorded:
        figures["goodput_percent"] = 100 * figures["productive_seconds"] / shared_seconds
    for name in "steps_lost", "disruptions", "goodput_percent":
        print(f"{name}: {read[name]} from the logs, {recorded[name]} recorded")
    assert read["disruptions"] == recorded["disruptions"] == 1
    assert recorded["steps_lost"] > 10
    # A kill takes half a second of events with it, and the log's last line may be a step behind.
    allowed_steps = max(0.5 / recorded["step_seconds"], 2)
    assert abs(read["steps_lost"] - recorded["steps_lost"]) <= allowed_steps
    assert abs(read["goodput_percent"] - recorded["goodput_percent"]) <= 5


def timers(output, name):
    """The lines in which a script has printed that figure of its own."""
    found = map(json.loads, re.findall(r"^TIMER (.*)", output, re.MULTILINE))
    return [each for each in found if name in each]


def values(output, name):
    return [each[name] for each in timers(output, name)]


def kill_after(steps, command, path, **options):
    """Kills the first rank once it waits there, and all its steps are in the file."""
    with started(*command, f"--stop-at={steps}", **options) as process:
        output = ""
        while not (pids := values(output, "waiting")):
            line = process.stdout.readline()
            assert line, output[-5_000:]
            output += line
        wait_until(lambda: len(of_kind(read_events(path), Event.STEP_DONE)) >= steps)
        os.kill(pids[0], signal.SIGKILL)
        return output + process.stdout.read()


def assert_agrees_with_own_clock(job, *outputs):
    """The outputs are those of its attempts. Each step has printed its start, work and loads."""
    whole, output = job["cumulative"], "".join(outputs)
    kept = {each["step"]: each["work"] for each in timers(output, "work")}
    steps = [timers(each, "work") for each in outputs]
    training = sum(each[-1]["at"] + each[-1]["work"] - each[0]["at"] for each in steps)
    # What an attempt's first step takes beyond the others is start-up.
    recorded = whole["productive_seconds"] + whole["badput_seconds"].get(COMPILING, 0)
    # As shares of the time of training. The imports would hide an error.
    percent, own_percent = 100 * recorded / training, 100 * sum(kept.values()) / training
    print(f"{percent:.2f}% of {training:.1f} s, and by its own clock {own_percent:.2f}%")
    assert percent == pytest.approx(own_percent, abs=2)
    assert whole["badput_seconds"][DATA] == pytest.approx(sum(values(output, "data")), rel=0.25)
    evaluating = sum(values(output, "eval"))
    assert whole["custom_badput_seconds"]["eval"] == pytest.approx(evaluating, rel=0.25)
    assert {SAVING, RESTORING} <= whole["badput_seconds"].keys()
