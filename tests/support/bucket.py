"""A bucket as the pipeline leaves it, and `goodstream dashboard` as a subprocess."""

import json
import subprocess
from contextlib import contextmanager

from goodstream.ci.baseline import dump_baseline
from goodstream.ci.history import History
from goodstream.pipeline.job_account import JobAccount
from goodstream.protos.as_json import to_dict
from goodstream.transport import layout
from goodstream.transport.bucket import open_bucket
from support.ci import shard
from support.commands import GOODSTREAM
from support.ledgers import OPTIONS, batch, events_of, settings


def store_job(folder, job, *more_events, **job_settings):
    """Puts a simulated job's snapshot, history and ledger in the bucket, and returns the first."""
    ledger, first = JobAccount(job.name, OPTIONS), events_of(job)[0].time_micros / 1e6
    ledger.add(batch([*events_of(job), *more_events, settings(first, **job_settings)]))
    snapshot = to_dict(ledger.tick(job.now))
    bucket = open_bucket(folder)
    bucket.write(layout.job_snapshot(job.name), json.dumps(snapshot).encode())
    ledger.write_history(lambda name, data, replaces: bucket.write(name, data))
    bucket.write(layout.ledger(job.name), ledger.dump())
    return snapshot


def store_runs(folder, flavor, runs):
    history = History()
    history.add(shard(4 * n, seconds, flavor=flavor) for n, seconds in enumerate(runs))
    open_bucket(folder).write(layout.baseline(flavor), dump_baseline({flavor: history}))


@contextmanager
def dashboard(folder):
    """Yields its address."""
    command = [*GOODSTREAM, "dashboard", "--bucket", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()
