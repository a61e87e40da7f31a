"""Does local mode keep up with 2,000 jobs that are five days old, at the default tick?"""

import multiprocessing
import operator
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil
from measure import Targets

from goodstream.accounting.ledger import Ledger
from goodstream.analysis import metrics
from goodstream.local import system
from goodstream.local.broker import SUBSCRIPTION
from goodstream.local.service import PROJECT
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.sinks import time_series
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from support.ledgers import OPTIONS, batch
from support.services.local_mode import publisher
from support.simulated.live_jobs import LiveJob

SIZES = (50, 2_000)
AGE_DAYS = 5
SEND_SECONDS = 30
# Measured after each job's first tick. That is one backup a job.
TICKS = 5
MAX_LAG_SECONDS = 15


class Note(NamedTuple):
    job: str
    tick_seconds: float
    stored_seconds: float
    points: int


def aged_job():
    """A job with a restart a day, and its ledger."""
    start = time.time() - AGE_DAYS * 86_400
    job, ledger = LiveJob(start), Ledger("job", OPTIONS)
    for hour in range(2, AGE_DAYS * 24 + 1, 2):
        if hour % 24 == 12:
            job.simulated.crash(600).start(max(job.simulated.checkpoints))
        ledger.add(batch(job.events_until(start + hour * 3_600)))
        ledger.tick(start + hour * 3_600)
    return job, ledger.dump()


def serve(folder, settings, pipe):
    """`goodstream up`, which also notes when each point is stored, and hands the notes back."""
    stop, notes, write = threading.Event(), [], time_series.write

    def noting(request, *arguments, **keywords):
        stored = write(request, *arguments, **keywords)
        if stored == len(request.time_series):
            points = Counter(
                (each.resource.labels["job"], each.points[0].interval.end_time.ToMilliseconds())
                for each in request.time_series
                if each.resource.labels["namespace"] == metrics.JOB_NAMESPACE
            )
            notes.extend(
                Note(job, as_of_ms / 1_000 + settings.grace_seconds, time.time(), count)
                for (job, as_of_ms), count in points.items()
            )
        return stored

    def wait():
        pipe.recv()
        stop.set()

    threading.Thread(target=wait, daemon=True).start()
    time_series.write = noting
    with (
        system.stand_ins(folder, settings.bucket, 0, 0) as env,
        system.sole_writer(settings.bucket),
    ):
        pipe.send(env)
        system.run_here(SUBSCRIPTION, PROJECT, settings, stop)
    pipe.send(notes)


class Fleet:
    """Local mode in a process of its own. Its jobs share a history, which it cannot exploit."""

    def __init__(self, size, ledger, folder):
        self.names, self.events = [f"job-{number}" for number in range(size)], 0
        settings = Settings(str(folder / "bucket"))
        for name in self.names:
            open_bucket(settings.bucket).write(layout.ledger(name), ledger, 1)
        self._pipe, other_end = multiprocessing.Pipe()
        self._server = multiprocessing.get_context("spawn").Process(
            target=serve, args=(folder, settings, other_end), daemon=True
        )
        self._server.start()
        other_end.close()
        env = self._pipe.recv()
        self._publish = publisher(env["PUBSUB_EMULATOR_HOST"], env["GOODSTREAM_DESTINATION"])
        self.process = psutil.Process(self._server.pid)

    def send(self, events, share=slice(None)):
        self._publish(*(batch(events, name).SerializeToString() for name in self.names[share]))
        self.events += len(events) * len(self.names[share])

    def totals(self):
        times = self.process.cpu_times()
        return times.user + times.system, self.events

    def stop(self):
        self._pipe.send("stop")
        notes = self._pipe.recv()
        self._server.join()
        return notes


def train(job, fleets, seconds):
    """Each job sends a batch every SEND_SECONDS, at its own second."""
    started = time.time()
    for second in range(round(seconds)):
        if second % SEND_SECONDS == 0:
            events = job.events_until(time.time())
        for fleet in fleets:
            fleet.send(events, slice(second % SEND_SECONDS, None, SEND_SECONDS))
        time.sleep(max(started + second + 1 - time.time(), 0))


def measure(folder):
    """For each size: CPU seconds an event, and the percentage of due points that were in time.

    The fleets run side by side, so that a change in the machine's speed hits both.
    """
    job, ledger = aged_job()
    fleets = [Fleet(size, ledger, folder / str(size)) for size in SIZES]
    events = job.events_until(time.time())
    for fleet in fleets:
        fleet.send(events)
    train(job, fleets, Settings.tick_seconds)
    start, before = time.time(), [fleet.totals() for fleet in fleets]
    train(job, fleets, TICKS * Settings.tick_seconds)
    end, after = start + TICKS * Settings.tick_seconds, [fleet.totals() for fleet in fleets]
    train(job, fleets, MAX_LAG_SECONDS)

    for fleet, earlier, later in zip(fleets, before, after, strict=True):
        cpu_seconds, events = map(operator.sub, later, earlier)
        memory_mb = fleet.process.memory_info().rss / 1e6
        notes = [note for note in fleet.stop() if start <= note.tick_seconds < end]
        lags = sorted(x.stored_seconds - x.tick_seconds for x in notes for _ in range(x.points))
        ticks, due = (
            len({(note.job, note.tick_seconds) for note in notes}),
            TICKS * len(fleet.names),
        )
        print(
            f"{len(fleet.names)} jobs: {events:,} events, {ticks:,} of {due:,} ticks, "
            f"{len(lags):,} points; {100 * cpu_seconds / (end - start):.0f}% of a core, "
            f"{1e6 * cpu_seconds / events:.0f} µs an event, {memory_mb:.0f} MB; from tick to point "
            f"{lags[len(lags) // 2]:.1f} s at the median and {lags[-1]:.1f} s at most"
        )
        timely = sum(lag <= MAX_LAG_SECONDS for lag in lags) / len(lags)
        yield cpu_seconds / events, 100 * timely * ticks / due


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (small_cost, _), (cost, timely_percent) = measure(Path(folder))
    targets = Targets()
    targets.at_least(f"points within {MAX_LAG_SECONDS} s of their tick", timely_percent, 99, "%")
    targets.at_most("CPU an event, {1} jobs against {0}".format(*SIZES), cost / small_cost, 1.5)
    targets.exit()
