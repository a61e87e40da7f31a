"""`usage` over a month of a large fleet, and what the archive takes and costs."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import GOODSTREAM, Targets

from goodstream.accounting.events.gathered import events_in, gather
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.settings import LEDGER_BACKUP_SECONDS
from goodstream.storage import layout
from goodstream.storage.archive import objects_of
from support.bucket import store_job
from support.ledgers import OPTIONS, batch, event, settings, span
from support.simulated.simulator import EPOCH, SimulatedJob

JOBS, DAYS = 500, 30
MONTH_SECONDS = DAYS * 86_400
PARSE = (
    "import json, pathlib, sys\n"
    "for path in pathlib.Path(sys.argv[1]).glob('totals/*/*'):\n"
    "    for line in path.open(): json.loads(line)"
)
# Cloud Storage's list prices in a US region, in dollars.
A_WRITE, A_READ, A_GIGABYTE_MONTH = 0.005 / 1000, 0.0004 / 1000, 0.02
MONTHS_KEPT = 3


def wall_seconds(*command):
    timings = []
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        timings.append(time.perf_counter() - started)
    return min(timings)


def usage(folder, targets):
    """Each hour has saves and an evaluation, and each day a failure."""
    job = SimulatedJob("job-0", step_seconds=60).start()
    while job.now < EPOCH + MONTH_SECONDS:
        for _ in range(24):
            job.train(56, save_every=30).evaluate(90)
        job.crash(900).start(max(job.checkpoints))
    store_job(folder, job, chips=64, labels={"team": "language", "project": "llama"})
    for path in list(folder.glob("totals/*/*")):
        for number in range(1, JOBS):
            name = f"job-{number}"
            path.with_stem(name).write_text(path.read_text().replace("job-0", name))
    ours = wall_seconds(*GOODSTREAM, "usage", "--bucket", folder, "--by", "label:team")
    theirs = wall_seconds(sys.executable, "-c", PARSE, folder)
    print(f"usage: {ours / theirs:.2f}x the time that json takes to parse the totals")
    targets.at_most(f"usage over {JOBS} jobs and {DAYS} days", ours, 5, " s")


def archive(targets):
    """Three hours at a step a second, each with a load and the device's clock."""
    account, chance, written = JobAccount("job", OPTIONS), random.Random(0).random, []
    account.add(batch([event(EPOCH, "JOB_START"), settings(EPOCH, chips=64, labels={"a": "b"})]))
    now, step = EPOCH + 1, 0
    for backup in range(1, 37):
        until = EPOCH + backup * LEDGER_BACKUP_SECONDS
        arrived = []
        while now < until:
            events = [
                event(now, "STEP_START", step=step),
                *[event(now, "HEARTBEAT")] * (not step % 30),
            ]
            events += span("DATA_LOADING", now + 0.01 * chance(), now + 0.1 + 0.2 * chance())
            events.append(event(now + 0.3 + 0.01 * chance(), "STEP_DISPATCHED", step=step))
            now += 0.97 + 0.06 * chance()
            events.append(event(now - 0.002 * chance(), "STEP_DONE", step=step))
            arrived += events
            step += 1
        published = batch(arrived, start_id=7)
        account.add(published)
        objects = objects_of("job", gather(events_in(published))["job"])
        written.extend((name, len(data)) for name, data in objects)
        account.tick(now)
        account.write_history(lambda name, data: not written.append((name, len(data))))
    archived = sum(size for name, size in written if name.startswith(layout.ARCHIVE))
    targets.at_most("the archive, for a step", archived / step, 20, " bytes")
    scale = MONTH_SECONDS / (now - EPOCH)
    reads = sum(name.startswith(layout.TOTALS) for name, _ in written)
    storage = archived / 1e9 * A_GIGABYTE_MONTH * MONTHS_KEPT
    print(f"a job-month: {scale * len(written):,.0f} writes, {scale * archived / 1e6:.0f} MB")
    dollars = scale * (len(written) * A_WRITE + reads * A_READ + storage)
    targets.at_most("history, for a job-month", dollars, 0.25, " dollars")


if __name__ == "__main__":
    targets = Targets()
    archive(targets)
    with tempfile.TemporaryDirectory() as folder:
        usage(Path(folder), targets)
    targets.exit()
