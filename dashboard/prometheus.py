"""What `/metrics` says of a bucket. See docs/metrics.md."""

import threading
import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import NamedTuple

from goodstream.analysis import metrics
from goodstream.analysis.fleet import fleet_of
from goodstream.analysis.metrics import Value
from goodstream.analysis.past import BucketPast
from goodstream.analysis.prices import NO_PRICES, Prices
from goodstream.analysis.usage import Usage
from goodstream.common.formatting import format_window
from goodstream.dashboard.exposition import Exposition
from goodstream.dashboard.last_day import LastDay, last_day
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import MonitoringMemory
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError, open_bucket
from goodstream.storage.health import is_stale, mark_if_frozen
from goodstream.storage.results import Results
from goodstream.storage.snapshot_cache import SnapshotCache

# A job this far behind the heartbeat has stopped ticking. Its windows cover hours long past,
# and would be most of the series of a bucket that keeps every job.
_WINDOWS_KEPT_SECONDS = 86_400
# Reads are billed, so they stop when nobody has scraped for this long.
_IDLE_SECONDS = 900
# The fleet's goodput needs the totals of jobs that have ended, which are read this often.
_FLEET_SECONDS = 60


class _Contents(NamedTuple):
    health: Health | None
    jobs: list[JobSnapshot]
    suites: list[SuiteSnapshot]
    fleet_usage: dict[int, Usage]
    last_day: LastDay
    # By group, how many objects could not be used.
    damaged: dict[str, int]


class Exporter:
    """A scrape reads a folder. Cloud Storage is too slow for that, so a thread keeps up with it."""

    def __init__(self, location: str, prices: Prices = NO_PRICES) -> None:
        bucket, self._results = open_bucket(location), Results(location)
        self._jobs = SnapshotCache(bucket, layout.JOBS, JobSnapshot)
        self._suites = SnapshotCache(bucket, layout.SUITES, SuiteSnapshot)
        self._lock = threading.Lock()
        self._refresher: threading.Thread | None = None
        self._scraped_at = self._fleet_due_at = 0.0
        self._fleet_usage: dict[int, Usage] = {}
        self._prices, self._last_day = prices, LastDay(Usage(), False, [])
        self._latest: _Contents | BucketError

    def scrape(self, now: float) -> bytes:
        """Raises BucketError if the last try to read the bucket failed, so that the scrape does."""
        with self._lock:
            self._scraped_at = time.monotonic()
            if not (self._refresher and self._refresher.is_alive()):
                self._latest = self._read(now)
                if self._jobs.is_remote:
                    self._refresher = threading.Thread(target=self._keep_up, daemon=True)
                    self._refresher.start()
            latest = self._latest
        if isinstance(latest, BucketError):
            raise BucketError(str(latest))
        return _text(latest, now)

    def _keep_up(self) -> None:
        while time.monotonic() - self._scraped_at < _IDLE_SECONDS:
            time.sleep(self._jobs.poll_seconds)
            try:
                self._latest = self._read(time.time())
            except BucketError as error:
                self._latest = error

    def _read(self, now: float) -> _Contents:
        damage: list[str] = []
        health = self._results.tolerant(damage.append).health()
        jobs, suites = self._jobs.refresh(now), self._suites.refresh(now)
        found = {"job": self._jobs.damage(), "suite": self._suites.damage(), "pipeline": damage}
        if now >= self._fleet_due_at or not self._jobs.is_remote:
            past = BucketPast(self._results.tolerant(lambda damage: None))
            fleet = fleet_of(jobs, past.hours, health.as_of if health else 0)
            self._fleet_usage, self._last_day = (
                fleet.window_usage,
                last_day(past, now, self._prices),
            )
            self._fleet_due_at = now + _FLEET_SECONDS
        damaged = {group: len(found[group]) for group in found}
        return _Contents(health, jobs, suites, self._fleet_usage, self._last_day, damaged)


def _text(contents: _Contents, now: float) -> bytes:
    """Ages and staleness go by the present, however long ago the contents were read."""
    exposition, health = Exposition(), contents.health
    jobs = [deepcopy(job) for job in contents.jobs]

    def add(group: str, subject: str, as_of: float, values: Iterable[Value]) -> None:
        age = metrics.AGES[group], (), round(max(now - as_of, 0), 3)
        exposition.add([age, *values], metrics.SUBJECT_LABELS[group], subject)

    if health:
        stale = metrics.STALE, (), is_stale(health, now)
        add("pipeline", health.subscription, health.as_of, [stale, *metrics.health_values(health)])
        for job in jobs:
            mark_if_frozen(job, health, now)
    for size, usage in contents.fleet_usage.items():
        if (percent := usage.goodput_percent) is not None:
            goodput = metrics.FLEET_GOODPUT, (), percent
            exposition.add([goodput], "window", format_window(size))
    _add_last_day(exposition, contents.last_day)
    for job in jobs:
        exposition.add_info(job.job, job.settings.labels)
        if health and health.as_of - job.as_of > _WINDOWS_KEPT_SECONDS:
            job.windows.clear()
        add("job", job.job, job.as_of, _job_values(job))
    for suite in contents.suites:
        add("suite", suite.flavor, suite.as_of, metrics.suite_values(suite))
    for group, count in contents.damaged.items():
        exposition.add([(metrics.DAMAGED, (), count)], metrics.SUBJECT_LABELS["bucket"], group)
    return exposition.text()


def _add_last_day(exposition: Exposition, day: LastDay) -> None:
    for field, value in day.total.as_dict(with_costs=day.has_prices).items():
        if (metric := metrics.FLEET_USAGE.get(field)) and value is not None:
            number = float(value) * (3_600 if metric.unit == "s" else 1)
            exposition.add([(metric, (), number)], "window", "1d")
    for host in day.hosts:
        failures = metrics.HOST_FAILURES, (), host.failures
        is_bad = metrics.HOST_IS_BAD, (), host.fails_too_often
        exposition.add([failures, is_bad], "host", host.usage.group)


def _job_values(job: JobSnapshot) -> Iterator[Value]:
    if job.settings.chips:
        yield metrics.JOB_CHIPS, (job.settings.accelerator_type,), job.settings.chips
    yield metrics.JOB_STALE, (), job.stale
    losses = MonitoringMemory.Written()
    metrics.note_losses(job, losses)
    yield from metrics.job_values(job, losses)
