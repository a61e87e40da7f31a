"""`goodstream up` left running: do its memory, idle CPU and disk stay flat?

Usage: soak.py [MINUTES]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from measure import Targets

from support.ledgers import batch, event
from support.services.local_mode import publisher, up
from support.simulated.live_jobs import LiveJob

ROUNDS = 10
BUSY_SHARE = 2 / 3
STANDING_JOBS = 10
# Twelve times the default pace of ticks, and six times that of batches, so that leaks show sooner.
TICK_SECONDS = 5
SEND_SECONDS = 5
# The broker keeps some ten minutes of messages, so its log levels off only after that.
LEAST_MINUTES_FOR_LOG = 25


class Round(NamedTuple):
    memory_mb: float
    busy_cpu_percent: float
    idle_cpu_percent: float
    log_mb: float
    points_mb: float
    bucket_mb: float


def cpu_percent(process, work):
    def used():
        times = process.cpu_times()
        return times.user + times.system

    started, before = time.monotonic(), used()
    work()
    return 100 * (used() - before) / (time.monotonic() - started)


def megabytes(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6


class Load:
    """Standing jobs, and with each batch a reject and a short job that comes and goes."""

    def __init__(self, publish):
        self._publish = publish
        self._standing = [LiveJob(time.time(), seed) for seed in range(STANDING_JOBS)]
        self._numbers = itertools.count()
        self.short_jobs = []

    def run(self, seconds):
        for _ in range(max(round(seconds / SEND_SECONDS), 1)):
            now, number = time.time(), next(self._numbers)
            self.short_jobs.append(f"short-{number}")
            whole_life = [*LiveJob(now - 60, number).events_until(now), event(now, "JOB_END")]
            batches = [batch(whole_life, self.short_jobs[-1])] + [
                batch(job.events_until(now), f"standing-{index}")
                for index, job in enumerate(self._standing)
            ]
            self._publish(b"\xff%d" % number, *(each.SerializeToString() for each in batches))
            time.sleep(max(now + SEND_SECONDS - time.time(), 0))


def soak(folder, minutes):
    """The rounds, and the share of the short jobs that were seen to finish."""
    round_seconds, rounds = 60 * minutes / ROUNDS, []
    pace = ["--tick-seconds", str(TICK_SECONDS), "--grace-seconds", str(2 * SEND_SECONDS)]
    with up(folder, *pace) as running:
        process = psutil.Process(running.process.pid)
        load = Load(
            publisher(running.env["PUBSUB_EMULATOR_HOST"], running.env["GOODSTREAM_DESTINATION"])
        )
        print(*Round._fields)
        for _ in range(ROUNDS):
            busy = cpu_percent(process, lambda: load.run(round_seconds * BUSY_SHARE))
            idle = cpu_percent(process, lambda: time.sleep(round_seconds * (1 - BUSY_SHARE)))
            disk = (
                megabytes(folder, each) for each in ("pubsub*", "monitoring*", "bucket/**/[!.]*.*")
            )
            # Mapped files are left out: the kernel drops them at will, which could hide a leak.
            memory = process.memory_info()
            rounds.append(Round((memory.rss - memory.shared) / 1e6, busy, idle, *disk))
            cells = (f"{x:{len(name)}.1f}" for name, x in rounds[-1]._asdict().items())
            print(*cells, flush=True)
        running.stop()
    return rounds, statistics.mean(
        (folder / f"bucket/ledgers/{job}.pb").exists() for job in load.short_jobs
    )


def growth(rounds, field, early, late):
    before, after = (
        statistics.mean(getattr(each, field) for each in rounds[part]) for part in (early, late)
    )
    return after / before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder:
        rounds, accounted = soak(Path(folder), minutes)
    targets = Targets()
    targets.at_least("short jobs with a ledger", 100 * accounted, 100, "%")
    # The first two rounds fill caches.
    early, late = slice(2, 5), slice(7, 10)
    what = "rounds 8 to 10 against 3 to 5"
    targets.at_most(f"memory, {what}", growth(rounds, "memory_mb", early, late), 1.05)
    # The margin is for the noise of timing, and for ledgers that fill their first two hours.
    targets.at_most(f"idle CPU, {what}", growth(rounds, "idle_cpu_percent", early, late), 1.25)
    if minutes >= LEAST_MINUTES_FOR_LOG:
        log_growth = growth(rounds, "log_mb", slice(5, 7), slice(8, 10))
        targets.at_most("the broker's log, rounds 9 and 10 against 6 and 7", log_growth, 1.05)
    targets.exit()
