"""Reads the bucket, and tells a webhook what is new."""

import threading
import time
from collections.abc import Callable

from goodstream.alerting.chat import News, literal, message_of
from goodstream.alerting.following import Follower
from goodstream.alerting.gathering import Gathering
from goodstream.alerting.incidents import judge, judge_fresh, judge_stale
from goodstream.alerting.webhook import Webhook, WebhookError
from goodstream.common.formatting import format_duration
from goodstream.common.waiting import pause_until
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import MAX_LAG_SECONDS, PROBE_PREFIX
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError, open_bucket
from goodstream.storage.health import freshness, is_frozen, is_stale, patience_seconds
from goodstream.storage.results import Results
from goodstream.storage.watch_memory import JobMemory, Memory, load_memory

# In place of a job's name, which is never empty.
_PIPELINE = ""
_MAX_BACKOFF_SECONDS = 60
_WARN_AGAIN_SECONDS = 600


class Watcher:
    """News counts as told only once the webhook has taken it, so each poll finds the rest again.

    `with_pipeline` says that the pipeline starts now too, so an older heartbeat is no news.
    """

    def __init__(
        self,
        location: str,
        webhook: Webhook,
        min_goodput: float,
        warn: Callable[[str], None],
        now: float,
        with_pipeline: bool = False,
    ) -> None:
        """Raises BucketError."""
        self._webhook, self._min_goodput, self._on_warning = webhook, min_goodput, warn
        self._bucket, self._results = open_bucket(location), Results(location)
        self._follower, self._gathering = Follower(self._bucket, warn), Gathering()
        self._name = layout.watcher(webhook.fingerprint)
        self._saved = load_memory(self._bucket, self._name, warn)
        self._memory = self._saved.model_copy(deep=True) if self._saved else Memory(since=now)
        self._started_at = self._read_at = now
        self._with_pipeline = with_pipeline
        self._health: Health | None = None
        # By job: the heartbeat's time when its snapshot was first found stale.
        self._stale_since: dict[str, float] = {}
        self._retry_at = self._backoff_seconds = 0.0
        self._warned_at: dict[str, float] = {}

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            due = time.monotonic() + self._follower.poll_seconds
            self.poll(time.time())
            pause_until(due, stop)

    def poll(self, now: float) -> None:
        try:
            snapshots = self._read(now)
        except BucketError as error:
            self._warn(str(error), now)
            if now - self._read_at <= MAX_LAG_SECONDS:
                return
            snapshots = []
            silence: str | None = f"Its bucket cannot be read: {literal(str(error))}."
        else:
            silence = None if self._awaits_heartbeat(now) else self._silence(now)
        news, once_told = self._judge(snapshots, silence is not None, now)
        if silence and not self._memory.is_pipeline_silent:
            fault = "is running twice" if self._has_rival(now) else "has gone silent"
            news[_PIPELINE] = News(f"goodstream {fault}, so no job is watched.", silence)
        elif self._memory.is_pipeline_silent and not (silence or self._awaits_heartbeat(now)):
            news[_PIPELINE] = News("goodstream is back, and jobs are watched again.", "")
        if self._gathering.is_complete(news, snapshots, now) and self._send(news, now):
            self._memory.jobs.update(once_told)
            self._memory.is_pipeline_silent ^= _PIPELINE in news
        self._save(now)

    def _read(self, now: float) -> list[JobSnapshot]:
        snapshots = self._follower.jobs(now)
        # With a heartbeat that cannot be read, the last good one ages and the jobs are still told.
        try:
            self._health = self._results.health()
        except BucketError as error:
            self._warn(str(error), now)
        self._read_at = now
        jobs = self._memory.jobs
        self._memory.jobs = {job: told for job, told in jobs.items() if self._follower.has(job)}
        return snapshots

    def _awaits_heartbeat(self, now: float) -> bool:
        health = self._health
        is_missing = health is None or (self._with_pipeline and health.as_of < self._started_at)
        return is_missing and now - self._started_at <= MAX_LAG_SECONDS

    def _has_rival(self, now: float) -> bool:
        health = self._health
        return health is not None and health.has_rival and now - health.as_of <= MAX_LAG_SECONDS

    def _silence(self, now: float) -> str | None:
        """What shows that the pipeline is silent, if it is."""
        if self._health is None:
            return f"Pipeline: no heartbeat in {format_duration(now - self._started_at)}."
        return freshness(self._health, now) if is_stale(self._health, now) else None

    def _judge(
        self, snapshots: list[JobSnapshot], is_silent: bool, now: float
    ) -> tuple[dict[str, News], dict[str, JobMemory]]:
        """By job: the news, and what to remember once it is told."""
        memory, news, once_told = self._memory, {}, {}
        may_be_frozen = is_silent or self._awaits_heartbeat(now)
        stale_since, self._stale_since = self._stale_since, {}
        health = self._health
        for snapshot in snapshots:
            job, before = snapshot.job, memory.jobs.get(snapshot.job, JobMemory())
            # `goodstream probe` lets its job die on purpose.
            if job.startswith(PROBE_PREFIX):
                continue
            if may_be_frozen and (before.is_stale or now - snapshot.as_of > MAX_LAG_SECONDS):
                continue
            if health and is_frozen(snapshot, health, now):
                if may_be_frozen:
                    continue
                # After a start or an outage the heartbeat is back before the jobs have ticked.
                since = self._stale_since[job] = stale_since.get(job, health.as_of)
                is_lasting = health.as_of - since > patience_seconds(health)
                found, after = judge_stale(snapshot, before) if is_lasting else (None, before)
            elif before.is_stale:
                found, after = judge_fresh(snapshot, before)
            else:
                found, after = judge(snapshot, before, memory.since, now, self._min_goodput)
            if found:
                news[job], once_told[job] = found, after
            elif after != before:
                memory.jobs[job] = after
        return news, once_told

    def _send(self, news: dict[str, News], now: float) -> bool:
        if now < self._retry_at:
            return False
        order = sorted(news, key=lambda job: (job != _PIPELINE, news[job].fell_at is None, job))
        try:
            self._webhook.post(message_of([news[job] for job in order]))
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
