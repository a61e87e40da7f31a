"""A trainer that succeeds while its destination is away."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from goodstream.storage.bucket import open_bucket
from support.commands import goodstream
from support.launched import run, under_exec
from support.outcomes import PACE, Sinks, retried
from support.services.local_mode import eventually, up
from support.services.relay import Relay

TRAINER = """
import time
from goodstream.trainers import GoodputConfig, goodput_job

with goodput_job(GoodputConfig()) as recorder:
    for step in range(40):
        recorder.record_step_start_time(step)
        time.sleep(0.05)
"""


def test_the_job_ends_up_finished_with_the_figures_of_replay(tmp_path, spool_folder):
    with (
        up(tmp_path / "up", *PACE) as running,
        Relay(running.env["PUBSUB_EMULATOR_HOST"]) as network,
    ):
        topic, bucket = running.env["GOODSTREAM_DESTINATION"], running.env["GOODSTREAM_BUCKET"]
        sinks = Sinks(open_bucket(bucket).read, running.env["GOODSTREAM_MONITORING_HOST"], tmp_path)

        def train(name, *launcher, flush_seconds=3):
            env = {
                "PUBSUB_EMULATOR_HOST": network.host,
                "GOODSTREAM_DESTINATION": topic,
                "GOODSTREAM_RUN_NAME": name,
                "GOODSTREAM_ENABLE_GOODPUT_RECORDING": "true",
                "GOODSTREAM_FLUSH_TIMEOUT_SECONDS": str(flush_seconds),
            }
            return run(*launcher, sys.executable, "-c", TRAINER, env=env)

        network.mode = "down"
        commands = {}
        for name, launcher in ("alone", []), ("launched", under_exec(topic)), ("by-hand", []):
            ((path, commands[name]),) = re.findall(
                r"They are in (\S+)\. The next start sends them, or this does: (.*)",
                train(name, *launcher),
            )
            (tmp_path / f"{name}.jsonl").write_bytes(Path(path).read_bytes())
        network.mode = "up"

        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": search_path}
        subprocess.run(commands["by-hand"], shell=True, check=True, env=env)
        assert len(list(spool_folder.iterdir())) == 2
        assert train("next", *under_exec(topic), flush_seconds=60) == ""

        def check(name):
            snapshot = sinks.snapshot(name)
            assert snapshot.get("state") == "finished"
            log, as_of = tmp_path / f"{name}.jsonl", snapshot["as_of"]
            assert snapshot == json.loads(
                goodstream("replay", log, "--as-of", as_of, "--json").stdout
            )
            assert (snapshot["cumulative"]["steps_completed"], snapshot["warnings"]) == (40, [])

        # A start that is over in moments may leave a file to the one after it.
        eventually(lambda: not any(spool_folder.iterdir()) or train("next", flush_seconds=60))
        for name in commands:
            retried(lambda name=name: check(name))
