"""Sliding windows over keyed state.

Beam's `SlidingWindows` would copy each event into 13,020 windows. It cannot change a closed window,
as a rollback must. And it yields nothing for a silent job, which is the one to report on. So each
job has a ledger in Beam's state, and a looping timer.

A backup that cannot be fetched, or that a newer release wrote, is never overwritten.
"""

# Beam finds state and timers by their parameters' defaults.
# ruff: noqa: B008

import logging
import math
import random
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.coders import BytesCoder, ProtoCoder
from apache_beam.metrics.metric import Metrics
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain

from goodstream.accounting.options import AccountOptions
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.repair.requests import Repair
from goodstream.pipeline.scheduler_day import SchedulerDay
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.storage import is_removed, shared_bucket
from goodstream.pipeline.suites import SuiteHistory
from goodstream.pipeline.tick import Finding, Timing, decide, tick_as_of, tick_timing
from goodstream.pipeline.timer import LoopingTimer, loop_start_seconds
from goodstream.pipeline.unsaved import UNSAVED
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.stream_pb2 import BucketObject, KeyProgress, Report
from goodstream.protos.versions import STATE_VERSION, NewerVersionError
from goodstream.storage.bucket import BucketError
from goodstream.storage.rejects import STUCK_ON, reject

# The state of one key: a training job's, a CI flavor's or a day's. Only a job has an archive.
Account = JobAccount | SuiteHistory | SchedulerDay

# In place of a batch: start the key's ticks from its backup.
WAKE = b""

# How long a key that cannot tick holds on to its batches before they become rejects.
MAX_STUCK_SECONDS = 86_400

_REJECTS = "rejects"
_JOINED = "joined"
_log = logging.getLogger(__name__)


class SlideWindows(beam.PTransform):  # type: ignore[type-arg]
    """Keyed, serialized batches in; tick results, one a key and tick, and `rejects` out.

    In place of results, a day gives keyed batches for the jobs that claim its allocations.
    """

    def __init__(self, kind: type[Account], settings: Settings) -> None:
        super().__init__()
        self._kind = kind
        self._settings = settings

    def expand(self, batches: Any) -> Any:
        tick = beam.ParDo(_SlideWindowsFn(self._kind, self._settings))
        # The transform that owns the state would otherwise be named after its class.
        tick.label = "Tick"
        tick.with_input_types(tuple[str, bytes]).with_output_types(Report)
        tags = (_REJECTS, _JOINED) if self._kind is SchedulerDay else (_REJECTS,)
        outputs = batches | "Keyed" >> tick.with_outputs(*tags, main="results")
        outputs[_REJECTS].element_type = BucketObject
        if self._kind is SchedulerDay:
            outputs[_JOINED].element_type = batches.element_type
            return {tag: outputs[tag] for tag in tags}
        # These tags are part of the graph that a running job was built with.
        return {"reports": outputs.results, "rejects": outputs[_REJECTS]}


class _Cells(NamedTuple):
    """One key's state."""

    inbox: Any
    account: Any
    kept: Any
    loop: LoopingTimer[KeyProgress]

    def clear(self) -> None:
        self.inbox.clear()
        self.account.clear()
        self.kept.clear()
        self.loop.progress_cell.clear()


class _SlideWindowsFn(beam.DoFn):
    """A message only joins the inbox. The account is loaded, fed and stored once a tick."""

    INBOX = userstate.BagStateSpec("inbox", BytesCoder())
    ACCOUNT = userstate.ReadModifyWriteStateSpec("account", BytesCoder())
    KEPT = userstate.BagStateSpec("kept", BytesCoder())
    PROGRESS = userstate.ReadModifyWriteStateSpec("progress", ProtoCoder(KeyProgress))
    TICK = userstate.TimerSpec("tick", TimeDomain.WATERMARK)

    def __init__(self, kind: type[Account], settings: Settings) -> None:
        self._kind = kind
        self._settings = settings

    def process(
        self,
        element: tuple[str, bytes],
        timestamp: Any = beam.DoFn.TimestampParam,
        inbox: Any = beam.DoFn.StateParam(INBOX),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
        timer: Any = beam.DoFn.TimerParam(TICK),
    ) -> Any:
        key, batch = element
        if batch != WAKE:
            inbox.add(batch)
            UNSAVED.hold(self._kind.backup_name(key), timestamp.micros)
        loop = LoopingTimer[KeyProgress](timer, progress_cell)
        if not loop.is_running():
            start_seconds = loop_start_seconds(timestamp, self._settings)
            progress = KeyProgress(version=STATE_VERSION)
            if start_seconds - float(timestamp) > self._settings.grace_seconds:
                # A drain could fire the first tick before the rest of the backlog has been read.
                progress.fired_seconds = math.inf
            loop.set(progress, self._next_tick_ms(key, start_seconds))

    @userstate.on_timer(TICK)
    def on_tick(
        self,
        key: Any = beam.DoFn.KeyParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        inbox: Any = beam.DoFn.StateParam(INBOX),
        account_cell: Any = beam.DoFn.StateParam(ACCOUNT),
        kept: Any = beam.DoFn.StateParam(KEPT),
        progress_cell: Any = beam.DoFn.StateParam(PROGRESS),
        timer: Any = beam.DoFn.TimerParam(TICK),
    ) -> Iterator[Any]:
        loop = LoopingTimer[KeyProgress](timer, progress_cell)
        progress = loop.fired(timestamp, repr(key))
        if progress is not None:
            yield from self._tick(key, progress, _Cells(inbox, account_cell, kept, loop))

    def _tick(self, key: str, progress: KeyProgress, cells: _Cells) -> Iterator[Any]:
        settings, due_seconds = self._settings, progress.due_ms / 1_000
        now = settings.clock(due_seconds)
        timing = tick_timing(progress, now, settings)
        draining = timing is Timing.DRAINING
        fired_seconds = now if timing is Timing.TIMELY else math.inf
        before = held = cells.account.read()
        bucket, backup = shared_bucket(settings.bucket), self._kind.backup_name(key)
        as_of, options = tick_as_of(progress, settings), AccountOptions(settings.windows_seconds)
        repair = Repair(key, settings, progress, cells.kept, now, as_of)
        is_job = self._kind is JobAccount
        try:
            if is_removed(bucket, key):
                UNSAVED.release(backup)
                cells.clear()
                return
            if held is None:
                before = bucket.read(backup)
            account = repair.open(before, options) if is_job else self._kind(key, options, before)
            batches = list(cells.inbox.read())
            yield from _fold(account, batches, progress)
            finding = Finding() if draining else account.report(as_of)
            after = account.dump()
            if isinstance(account, JobAccount) and not draining:
                repair.go_on(account, batches)
            if repair.is_under_way:
                finding = replace(finding, idle=False, backup_seconds=0)
        # Whatever the cause, it must not stop other keys, and a runner would retry for ever.
        except Exception as error:
            if draining and isinstance(error, BucketError):
                raise
            progress.fired_seconds = fired_seconds
            is_damage = not isinstance(error, BucketError | NewerVersionError)
            if is_damage and is_job:
                with suppress(BucketError):
                    repair.mend_damage(was_in_state=held is not None)
            yield from self._stuck(key, error, now, draining, progress, cells)
            return

        cells.inbox.clear()
        if isinstance(account, SchedulerDay):
            yield from (beam.pvalue.TaggedOutput(_JOINED, each) for each in account.news())
            # Its backup is all that it has to show.
            progress.is_live = True
        progress.stuck_since_seconds = 0
        progress.needs_backup |= after != before
        if before is not None and not progress.backed_up_seconds:
            # Keys that a new pipeline resumes together would otherwise all back up in one tick.
            share = random.Random(key).random()
            progress.backed_up_seconds = due_seconds - share * finding.backup_seconds
        decision = decide(progress, now, finding, settings)
        progress.fired_seconds = fired_seconds
        if decision.publish and finding.report:
            progress.stopped, progress.is_live = finding.stopped, finding.is_live
            finding.report.last = decision.last
            yield finding.report
        if decision.back_up:
            after, skipped = self._save(key, account, min(due_seconds, now), progress, draining)
            yield from _report_skipped(skipped, progress, now, draining)
        # A new pipeline would not show what is in the backup, unless it resumes the key.
        if not progress.needs_backup and (progress.is_live or (decision.last and not draining)):
            UNSAVED.release(backup)
        if draining or (decision.last and not progress.needs_backup):
            cells.clear()
            return
        if after != held:
            cells.account.write(after)
        cells.loop.set(progress, self._next_tick_ms(key, decision.next_after_seconds))

    def _save(
        self,
        key: str,
        account: Account,
        stamp_seconds: float,
        progress: KeyProgress,
        must: bool,
    ) -> tuple[bytes, str | None]:
        """The account as it now is, and the name of an object that the bucket kept as it was.

        Written here, not by the sink, as state may be cleared only once it is in the bucket.
        """
        bucket, name = shared_bucket(self._settings.bucket), self._kind.backup_name(key)
        try:
            # After a crash only the backup is left, and what it has counted is not sent again.
            skipped = None
            if isinstance(account, JobAccount):
                skipped = account.write_history(partial(bucket.write, stamp_seconds=stamp_seconds))
            stored = account.dump()
            if not bucket.write(name, stored, stamp_seconds):
                return stored, name
        except BucketError as error:
            if must:
                raise
            # Users may chart this counter, so it keeps its name.
            Metrics.counter("goodstream", "checkpoints_failed").inc()
            _log.warning("%s; the next tick tries again", error)
            return account.dump(), None
        progress.needs_backup = skipped is not None
        progress.backed_up_seconds = stamp_seconds
        return stored, skipped

    def _stuck(
        self,
        key: str,
        error: Exception,
        now: float,
        draining: bool,
        progress: KeyProgress,
        cells: _Cells,
    ) -> Iterator[Any]:
        """Leaves the backup as it is, and keeps the batches for the next tick."""
        Metrics.counter("goodstream", "ticks_failed").inc()
        name = self._kind.backup_name(key)
        cause = f"{STUCK_ON}{name}: {error}"
        if not progress.stuck_since_seconds:
            progress.stuck_since_seconds = now
            told = cause
            if progress.HasField("repair"):
                told += ". The job is being counted again from its archive"
            elif not isinstance(error, BucketError | NewerVersionError):
                told += ". Restore it, or delete it to start afresh"
            # An outage passes by itself.
            if not isinstance(error, BucketError):
                yield _rejected(b"", told, now)
            _log.error("New events are held while each tick tries again: %s", told)
        if not draining and now - progress.stuck_since_seconds < MAX_STUCK_SECONDS:
            cells.loop.set(progress, self._next_tick_ms(key, max(now, progress.due_ms / 1_000)))
            return
        # A repair will find them in the archive.
        for batch in () if progress.HasField("repair") else cells.inbox.read():
            yield _rejected(batch, cause, EventBatch.FromString(batch).published_micros / 1e6)
        if progress.needs_backup:
            shared_bucket(self._settings.bucket).write(name, cells.account.read(), now)
        UNSAVED.release(name)
        cells.clear()

    def _next_tick_ms(self, key: str, after_seconds: float) -> int:
        """Each key has its own place in the period, which spreads the work."""
        period_ms = round(self._settings.tick_seconds * 1_000)
        after_ms = round(after_seconds * 1_000)
        since_slot_ms = (after_ms - zlib.crc32(key.encode())) % period_ms
        return after_ms - since_slot_ms + period_ms


def _fold(account: Account, inbox: list[bytes], progress: KeyProgress) -> Iterator[Any]:
    for data in inbox:
        batch = EventBatch.FromString(data)
        published_seconds = batch.published_micros / 1e6
        progress.newest_published_seconds = max(
            progress.newest_published_seconds, published_seconds
        )
        try:
            account.add(batch)
        # Left in the inbox, one such batch would fail every tick of its key.
        except Exception as error:
            yield _rejected(data, f"the batch could not be counted: {error!r}", published_seconds)


def _report_skipped(
    name: str | None, progress: KeyProgress, now: float, draining: bool
) -> Iterator[Any]:
    """Once is no fault: `rebuild` may have written the object a moment ago."""
    progress.backups_skipped = progress.backups_skipped + 1 if name else 0
    if name and (draining or progress.backups_skipped == 2):
        cause = (
            f"did not write {name}, as the one in the bucket is dated later. Until that time, or "
            "until its date is set right, a restart of the pipeline loses what has come since"
        )
        _log.error("%s", cause)
        yield _rejected(b"", cause, now)


def _rejected(payload: bytes, cause: str, time_seconds: float) -> Any:
    return beam.pvalue.TaggedOutput(_REJECTS, reject(payload, cause, time_seconds))
