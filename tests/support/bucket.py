"""A bucket as the pipeline leaves it, and `goodstream dashboard` as a subprocess."""

import html
import json
import re
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from goodstream.accounting.events.gathered import gather
from goodstream.ci.baseline import dump_baseline
from goodstream.ci.history import History
from goodstream.common.as_json import to_dict
from goodstream.pipeline.job_account import JobAccount
from goodstream.storage import archive, layout
from goodstream.storage.bucket import open_bucket
from support.ci import shard
from support.commands import GOODSTREAM
from support.ledgers import OPTIONS, batch, events_of, settings


def store_job(folder, job, *more_events, **job_settings):
    """Puts a simulated job's snapshot, history and ledger in the bucket, and returns the first."""
    first = events_of(job)[0].time_micros / 1e6
    events = [*events_of(job), *more_events, settings(first, **job_settings)]
    return store_events(folder, events, job.now, job.name, is_new=True)


def store_events(folder, events, as_of, job="job", is_new=False):
    """As one tick and a backup would, on top of what the bucket has of the job."""
    bucket = open_bucket(folder)
    ledger = JobAccount(job, OPTIONS, None if is_new else bucket.read(layout.ledger(job)))
    ledger.add(batch(events))
    snapshot = to_dict(ledger.tick(as_of))
    bucket.write(layout.job_snapshot(job), json.dumps(snapshot).encode())
    store_archive(bucket, events, job)
    ledger.write_history(bucket.write)
    bucket.write(layout.ledger(job), ledger.dump())
    return snapshot


def store_archive(bucket, events, job="job"):
    for gathered in gather((job, each) for each in events).values():
        for name, data in archive.objects_of(job, gathered):
            bucket.write(name, data)


def store_runs(folder, flavor, runs):
    history = History()
    history.add(shard(4 * n, seconds, flavor=flavor) for n, seconds in enumerate(runs))
    open_bucket(folder).write(layout.baseline(flavor), dump_baseline({flavor: history}))


def words(page):
    """The visible text, with single spaces."""
    return " ".join(
        html.unescape(re.sub(r"<(style|script)\b.*?</\1>|<[^>]+>", " ", page, flags=re.S)).split()
    )


def get(address, **headers):
    try:
        with urlopen(Request(address, headers=headers), timeout=60) as response:
            return response.status, words(response.read().decode())
    except HTTPError as error:
        return error.code, words(error.read().decode())


@contextmanager
def dashboard(folder, *flags):
    """Yields its address."""
    command = [*GOODSTREAM, "dashboard", "--bucket", folder, "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()
