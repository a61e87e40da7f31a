"""Runs a command under `goodstream exec`, and reads what came of it."""

import contextlib
import gc
import json
import os
import signal
import subprocess
import threading

import typer
from typer.testing import CliRunner

from goodstream.cli.commands.replay import replay
from support.commands import GOODSTREAM

COMPILING, DATA = "PROGRAM_STARTUP", "DATA_LOADING_SYNC"
SAVING, RESTORING = "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME", "UNPRODUCTIVE_CHECKPOINT_RESTORE_TIME"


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
