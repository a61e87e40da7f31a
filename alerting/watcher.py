"""Reads the bucket, and tells a webhook what is new.

It remembers what it has told in the bucket, so only a kill just after a post repeats a message.
"""

import threading
import time
from collections.abc import Callable, Iterator

from goodstream.alerting.alert import Observation
from goodstream.alerting.audience import Audience
from goodstream.alerting.chat import Notification, message_of
from goodstream.alerting.engine import Engine
from goodstream.alerting.grouping import Grouping
from goodstream.alerting.webhook import Webhook, WebhookError
from goodstream.common.waiting import pause_until
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import MAX_LAG_SECONDS, PROBE_PREFIX
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError, open_bucket
from goodstream.storage.results import Results
from goodstream.storage.snapshot_cache import SnapshotCache
from goodstream.storage.watch_memory import PIPELINE, Memory, load_memory

_MAX_BACKOFF_SECONDS = 60
_WARN_AGAIN_SECONDS = 600


class Watcher:
    """A change counts as told only once the webhook has taken it, so each poll finds the rest.

    `with_pipeline` says that the pipeline starts now too, so an older heartbeat does not count.
    """

    def __init__(
        self,
        location: str,
        webhook: Webhook,
        min_goodput: float,
        warn: Callable[[str], None],
        now: float,
        with_pipeline: bool = False,
        audience: Audience | None = None,
    ) -> None:
        """Raises BucketError."""
        self._webhook, self._min_goodput, self._on_warning = webhook, min_goodput, warn
        self._bucket, self._results = open_bucket(location), Results(location)
        self._jobs = SnapshotCache(self._bucket, layout.JOBS, JobSnapshot)
        self._engine, self._grouping = Engine(), Grouping()
        self._name = layout.watcher(webhook.fingerprint)
        self._saved = load_memory(self._bucket, self._name, warn)
        self._memory = self._saved.model_copy(deep=True) if self._saved else Memory(since=now)
        self._started_at = self._read_at = now
        self._with_pipeline, self.audience = with_pipeline, audience or Audience()
        self._health = Health()
        self._retry_at = self._backoff_seconds = 0.0
        self._warned_at: dict[str, float] = {}

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            due = time.monotonic() + self._jobs.poll_seconds
            self.poll(time.time())
            pause_until(due, stop)

    def poll(self, now: float) -> None:
        try:
            snapshots, bucket_error = self._read(now), None
        except BucketError as error:
            self._warn(str(error), now)
            if now - self._read_at <= MAX_LAG_SECONDS:
                return
            snapshots, bucket_error = [], str(error)
        snapshots = list(filter(self.audience.hears_of, snapshots))
        changes = self._engine.evaluate(self._observe(snapshots, bucket_error, now))
        unsent = {change.job: change.notification for change in changes if change.notification}
        is_sent = self._grouping.is_complete(unsent, snapshots, now)
        is_sent = is_sent and self._send(unsent, [e for e in snapshots if e.job in unsent], now)
        for job, key, incident, notification in changes:
            if is_sent or notification is None:
                self._memory.incidents.setdefault(job, {})[key] = incident
        self._save(now)

    def _read(self, now: float) -> list[JobSnapshot]:
        known_damage = self._jobs.damage()
        snapshots = self._jobs.refresh(now)
        for damage in sorted(self._jobs.damage() - known_damage):
            self._on_warning(damage)
        # With a heartbeat that cannot be read, the last good one ages and the jobs are still told.
        try:
            self._health = self._results.health() or Health()
        except BucketError as error:
            self._warn(str(error), now)
        self._read_at = now
        for job in list(self._memory.incidents):
            if job != PIPELINE and layout.job_snapshot(job) not in self._jobs:
                del self._memory.incidents[job]
        return snapshots

    def _observe(
        self, snapshots: list[JobSnapshot], bucket_error: str | None, now: float
    ) -> Iterator[Observation]:
        beat_at, started_at = self._health.as_of, self._started_at
        is_missing = not beat_at or (self._with_pipeline and beat_at < started_at)
        for snapshot in JobSnapshot(job=PIPELINE), *snapshots:
            # `goodstream probe` lets its job die on purpose.
            if not snapshot.job.startswith(PROBE_PREFIX):
                yield Observation(
                    now=now,
                    min_goodput=self._min_goodput,
                    first_started_at=self._memory.since,
                    started_at=started_at,
                    health=self._health,
                    awaits_heartbeat=is_missing and now - started_at <= MAX_LAG_SECONDS,
                    bucket_error=bucket_error,
                    job=snapshot,
                    incidents=self._memory.incidents.get(snapshot.job, {}),
                )

    def _send(self, unsent: dict[str, Notification], told: list[JobSnapshot], now: float) -> bool:
        if now < self._retry_at:
            return False
        jobs = sorted(unsent, key=lambda job: (job != PIPELINE, not unsent[job].stopped_at, job))
        unsent = unsent | {e.job: self.audience.addressed(unsent[e.job], e) for e in told}
        text = message_of([unsent[job] for job in jobs])
        try:
            self._webhook.post(text, [self.audience.fields(each) for each in told])
        except WebhookError as error:
            self._warn(f"{error}; trying again", now)
            self._backoff_seconds = min(2 * self._backoff_seconds or 1, _MAX_BACKOFF_SECONDS)
            self._retry_at = now + max(self._backoff_seconds, error.retry_after_seconds)
            return False
        self._backoff_seconds = 0
        return True

    def _save(self, now: float) -> None:
        if self._memory == self._saved:
            return
        try:
            self._bucket.write(self._name, self._memory.model_dump_json().encode() + b"\n")
        except BucketError as error:
            self._warn(f"{error}; a restart would repeat messages", now)
        else:
            self._saved = self._memory.model_copy(deep=True)

    def _warn(self, message: str, now: float) -> None:
        recent = {
            text: at for text, at in self._warned_at.items() if now - at < _WARN_AGAIN_SECONDS
        }
        if message not in recent:
            self._on_warning(message)
        self._warned_at = {message: now} | recent
