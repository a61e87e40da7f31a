"""Runs a command under `goodstream exec`, and reads what came of it."""

import contextlib
import json
import os
import signal
import subprocess
import threading

from support.commands import GOODSTREAM, goodstream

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


def snapshots(path):
    result = goodstream("replay", path, "--json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def share_of_other(snapshot):
    life = snapshot["cumulative"]
    return life["badput_seconds"].get("OTHER", 0) / life["elapsed_seconds"]
