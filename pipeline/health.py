"""The pipeline's own heartbeat, which also counts the rejects."""

# Beam finds state and timers by their parameters' defaults.
# ruff: noqa: B008

import heapq
import logging
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.coders import BytesCoder, ProtoCoder
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain

from goodstream.pipeline import second_pipeline
from goodstream.pipeline.second_pipeline import ANNOUNCEMENT
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.sinks.time_series import MIN_SPACING_SECONDS
from goodstream.pipeline.storage import shared_bucket
from goodstream.pipeline.tick import Timing, timing_of
from goodstream.pipeline.timer import LoopingTimer, loop_start_seconds
from goodstream.pipeline.unsaved import UNSAVED
from goodstream.protos.health_pb2 import Health, HealthProgress
from goodstream.protos.stream_pb2 import BucketObject, Report
from goodstream.protos.versions import HEALTH_VERSION, STATE_VERSION
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError
from goodstream.storage.health import second_pipeline_words
from goodstream.storage.rejects import cause_of
from goodstream.storage.snapshots import parse_snapshot

# However slow the jobs' ticks, the alert on silence can count on this.
_MAX_PERIOD_SECONDS = 60
_NEWEST_REJECTS = 10
_MAX_CAUSE_CHARS = 300
_MAX_ANNOUNCEMENT_BYTES = 1_000
_KEY = "health"
# In place of a reject: start beating.
_START = b""

_log = logging.getLogger(__name__)


class TrackHealth(beam.PTransform):  # type: ignore[type-arg]
    """Rejects in; a `Report` for each heartbeat out, whether or not anything else happens.

    The timer is in event time, so whatever holds up the ticks holds up the heartbeat too.
    """

    def __init__(self, subscription: str, settings: Settings) -> None:
        super().__init__()
        self._subscription = subscription
        self._settings = settings

    def expand(self, rejects: Any) -> Any:
        start = rejects.pipeline | "Start" >> beam.Impulse() | "Wake" >> beam.Map(_wake)
        return (
            (start, rejects | "Summarize" >> beam.Map(_summarize))
            | "Merge" >> beam.Flatten()
            | "Beat" >> beam.ParDo(_HeartbeatFn(self._subscription, self._settings))
        )


def _wake(_: bytes) -> tuple[str, bytes]:
    return _KEY, _START


def _summarize(reject: BucketObject) -> tuple[str, bytes]:
    if reject.name == ANNOUNCEMENT:
        cause = reject.data[:_MAX_ANNOUNCEMENT_BYTES].decode(errors="replace")
    else:
        cause = cause_of(reject)[:_MAX_CAUSE_CHARS]
    summary = Health.Reject(time=reject.stamp_seconds, cause=cause, object=reject.name)
    return _KEY, summary.SerializeToString()


class _HeartbeatFn(beam.DoFn):
    INBOX = userstate.BagStateSpec("inbox", BytesCoder())
    PROGRESS = userstate.ReadModifyWriteStateSpec("progress", ProtoCoder(HealthProgress))
    BEAT = userstate.TimerSpec("beat", TimeDomain.WATERMARK)

    def __init__(self, subscription: str, settings: Settings) -> None:
        self._subscription = subscription
        self._settings = settings

    def process(
        self,
        element: tuple[str, bytes],
        timestamp: Any = beam.DoFn.TimestampParam,
        inbox: Any = beam.DoFn.StateParam(INBOX),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
        timer: Any = beam.DoFn.TimerParam(BEAT),
    ) -> Iterable[Report]:
        if element[1] != _START:
            inbox.add(element[1])
        loop = LoopingTimer[HealthProgress](timer, progress_cell)
        if not loop.is_running():
            progress = progress_cell.read() or HealthProgress(version=STATE_VERSION)
            loop.set(progress, int(loop_start_seconds(timestamp, self._settings) * 1_000) + 1)
        return ()

    @userstate.on_timer(BEAT)
    def on_beat(
        self,
        timestamp: Any = beam.DoFn.TimestampParam,
        inbox: Any = beam.DoFn.StateParam(INBOX),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
        timer: Any = beam.DoFn.TimerParam(BEAT),
    ) -> Iterator[Report]:
        loop = LoopingTimer[HealthProgress](timer, progress_cell)
        progress = loop.fired(timestamp, "the heartbeat")
        if progress is None:
            return
        due_seconds = progress.due_ms / 1_000
        now = self._settings.clock(due_seconds)
        timing = timing_of(due_seconds, now)
        draining = timing is Timing.DRAINING
        was_shared = progress.health.has_rival
        yield from self._beat(progress, inbox, now, draining)
        period = min(max(self._settings.tick_seconds, MIN_SPACING_SECONDS), _MAX_PERIOD_SECONDS)
        # As with the ticks, those that a backlog or a sleeping laptop missed are not made up.
        next_seconds = (now if timing is Timing.LATE else due_seconds) + period
        if progress.health.has_rival and not was_shared:
            _log.error("%s", second_pipeline_words(progress.health))
            # If the two beat at one moment, only one of them ever finds the other's heartbeat.
            next_seconds += period * random.random()
        elif was_shared and not progress.health.has_rival:
            _log.warning(
                "the other pipeline has stopped; `goodstream rebuild` mends a job's figures"
            )
        loop.set(progress, 0 if draining else round(next_seconds * 1_000))

    def _beat(
        self, progress: HealthProgress, inbox: Any, now: float, draining: bool
    ) -> Iterator[Report]:
        due_seconds = progress.due_ms / 1_000
        if not progress.HasField("health"):
            try:
                progress.health.CopyFrom(_inherited_health(self._settings.bucket))
            except BucketError as error:
                # No job can start ticking either, so silence is the truth.
                _log.warning("%s; the next heartbeat tries again", error)
                return
            times = (each.time for each in progress.health.newest_rejects)
            progress.inherited_seconds = max(times, default=0)
            progress.health.pipeline_id = ""
        if not progress.health.pipeline_id:
            second_pipeline.take_identity(progress, now)
        elif not draining:
            # The sink reports an outage, and the heartbeat goes on for Monitoring.
            with suppress(BucketError, ValueError):
                stored = _read_health(self._settings.bucket)
                second_pipeline.note_stored_heartbeat(progress, stored, now)
        health = progress.health
        health.tick_seconds = self._settings.tick_seconds
        health.grace_seconds = self._settings.grace_seconds
        health.version, health.subscription = HEALTH_VERSION, self._subscription.rpartition("/")[2]
        # At a drain several beats fall on one moment, and the last must count as the newest.
        health.as_of = max(min(due_seconds, now), health.as_of + 0.001)
        health.lag_seconds = max(now - due_seconds, 0)
        health.stopped, health.holds_messages = draining, UNSAVED.is_started
        received = list(map(Health.Reject.FromString, inbox.read()))
        inbox.clear()
        rejects = [each for each in received if each.object != ANNOUNCEMENT]
        announcements = [each for each in received if each.object == ANNOUNCEMENT]
        _count(rejects, health, progress.inherited_seconds)
        second_pipeline.note_announcements(progress, announcements, self._subscription, now)
        if self._settings.announces and not draining:
            second_pipeline.announce(self._subscription, health.pipeline_id)
        yield Report(health=health, last=draining)


def _read_health(location: str) -> Health:
    data = shared_bucket(location).read(layout.HEALTH)
    return Health() if data is None else parse_snapshot(Health, data)


def _inherited_health(location: str) -> Health:
    try:
        return _read_health(location)
    except ValueError as error:
        _log.warning("cannot use %s, so rejects are counted from zero: %s", layout.HEALTH, error)
        return Health()


def _count(rejects: Iterable[Health.Reject], health: Health, inherited_seconds: float) -> None:
    """A message that is read again, after a restart or a seek, has its first time and name."""
    known = {each.object for each in health.newest_rejects}
    new = {
        each.object: each
        for each in rejects
        if each.time > inherited_seconds and each.object not in known
    }
    if not new:
        return
    health.rejects += len(new)
    health.last_reject_at = health.as_of
    newest = heapq.nlargest(
        _NEWEST_REJECTS, [*health.newest_rejects, *new.values()], key=lambda each: each.time
    )
    del health.newest_rejects[:]
    health.newest_rejects.extend(reversed(newest))
