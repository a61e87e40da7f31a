"""Replaces a job's ledger, totals and snapshot with what its archive gives by the present rules."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf.message import DecodeError

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import JobEvents, gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.recompute import recompute
from goodstream.accounting.rows import DAY_MS
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.analysis.words import format_goodput
from goodstream.common.formatting import format_duration, format_time, printable
from goodstream.pipeline.repair.held import held_events
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS, MAX_LAG_SECONDS
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.versions import LEDGER_VERSION, require_version
from goodstream.storage import archive, layout
from goodstream.storage.bucket import Bucket, BucketError, open_bucket
from goodstream.storage.health import is_ticking
from goodstream.storage.job_archive import JobArchive
from goodstream.storage.results import Results
from goodstream.storage.snapshots import parse_snapshot, snapshot_object
from goodstream.storage.totals import dump_totals, parse_totals, seconds_of

# A trainer's output and its recorder do not date its start and end alike.
_LOGS_SLACK_SECONDS = 60
_SLACK_SECONDS = 0.01
_DAY_SECONDS = DAY_MS // 1000


class Outcome(NamedTuple):
    job: str
    is_rebuilt: bool
    # What changed, or why nothing did.
    words: str

    def __str__(self) -> str:
        verdict = "rebuilt" if self.is_rebuilt else "not rebuilt"
        return printable(f"{self.job}: {verdict}: {self.words}")


class _RefusedError(Exception):
    """The message says why, and what to do."""


@dataclass(frozen=True)
class _Old:
    """What the bucket says of a job.

    Attributes:
        data: Its ledger as it is stored, if there is one.
        counted: What that ledger says, unless it is damaged.
        published: Its snapshot, unless that is missing or damaged.
        unarchived: Events that the ledger had still to write to the archive.
    """

    data: bytes | None
    counted: JobSnapshot | None
    published: JobSnapshot | None
    unarchived: JobEvents | None

    @property
    def began(self) -> float:
        """Infinity if nothing tells."""
        return min(
            map(_first_start, filter(None, [self.counted, self.published])), default=math.inf
        )

    @property
    def archived(self) -> list[JobSnapshot]:
        """Those whose events had all been archived. A live job's snapshot is ahead of that."""
        is_over = self.published is not None and not is_ticking(self.published)
        return list(filter(None, [self.counted, self.published if is_over else None]))


@dataclass(frozen=True)
class Rebuilder:
    """One rebuild, of any number of jobs.

    Attributes:
        location: The bucket's.
        copies: The folder in it that keeps each ledger and file of totals that is replaced.
        accept_loss: Whether to go on although events are missing.
    """

    location: str
    copies: str
    accept_loss: bool = False

    def rebuild(self, job: str, held: Sequence[str] = (), logs: JobEvents | None = None) -> Outcome:
        """Never raises. `held` is from `find_held`. `logs` count up to where the archive begins."""
        try:
            return Outcome(job, True, self._rebuild(open_bucket(self.location), job, held, logs))
        except (_RefusedError, BucketError) as error:
            return Outcome(job, False, str(error))
        # Whatever the cause, it must not stop the other jobs.
        except Exception as error:
            return Outcome(job, False, f"its events could not be counted: {error!r}")

    def _rebuild(
        self, bucket: Bucket, job: str, held: Sequence[str], logs: JobEvents | None
    ) -> str:
        old = _read_old(bucket, job)
        # A key that is stuck on a damaged ledger has none in its state, and reads it at each tick.
        if old.counted and is_ticking(old.counted):
            self._require_no_pipeline()
        events = JobArchive(bucket, job)
        for more in old.unarchived, gather(held_events(bucket, held)).get(job):
            if more:
                events.add(more)
        losses = _add_logs(events, logs, old) if logs else []
        ledger, new = _count(job, events, old)
        losses += _losses(bucket, events, old, new, _LOGS_SLACK_SECONDS if logs else _SLACK_SECONDS)
        if losses and not self.accept_loss:
            raise _RefusedError(
                f"{'; '.join(losses)}. Give the job's logs with --logs if the archive lacks its "
                "beginning, or add --accept-loss to count without those events"
            )
        self._write(bucket, events, old, ledger, new)
        before = old.published or old.counted
        was = f", was {format_goodput(before.cumulative)}" if before else ""
        life = f"{format_duration(new.cumulative.elapsed_seconds)}{was}"
        return "; ".join([f"goodput {format_goodput(new.cumulative)} over {life}", *losses])

    def _require_no_pipeline(self) -> None:
        health = Results(self.location).health()
        if health is None or health.stopped:
            return
        if time.time() - health.as_of - health.lag_seconds <= MAX_LAG_SECONDS:
            raise _RefusedError(
                "the running pipeline holds this job's ledger, and would overwrite a new one. "
                "Stop the pipeline (Ctrl-C, or a drain on Dataflow), rebuild, and start it again. "
                f"One that was killed counts as running for {format_duration(MAX_LAG_SECONDS)}"
            )

    def _write(
        self, bucket: Bucket, events: JobArchive, old: _Old, ledger: Ledger, new: JobSnapshot
    ) -> None:
        """The ledger comes last, since a key that is stuck goes on from it at once."""
        job, name = new.job, layout.ledger(new.job)
        _require_unchanged(bucket, name, old.data)
        for added, data in events.added.items():
            bucket.write(added, data)
        days = ledger.history.changed_days()
        first_ms = int(_first_start(new)) * 1000 // DAY_MS * DAY_MS
        # The old ledger may have counted a silence that the new one has yet to reach.
        last_ms = round(max(each.as_of for each in (new, *old.archived)) * 1000) + ABANDON_MS
        for day_ms in range(min([first_ms, *days]), last_ms + 1, DAY_MS):
            totals = layout.totals(job, day_ms / 1000)
            self._replace(bucket, totals, dump_totals(job, days.get(day_ms, [])))
        ledger.history.note_written(days)
        _require_unchanged(bucket, name, old.data)
        # A newer snapshot is of events that the pipeline will read again.
        if not old.published or old.published.as_of <= new.as_of:
            snapshot = snapshot_object(new)
            # Without its stamp, it could keep out the pipeline's next. A damaged one may need that.
            if not bucket.write(snapshot.name, snapshot.data, snapshot.stamp_seconds):
                bucket.write(snapshot.name, snapshot.data)
        self._replace(bucket, name, ledger.dump())

    def _replace(self, bucket: Bucket, name: str, data: bytes) -> None:
        before = bucket.read(name)
        if data == (before or b""):
            return
        # A runner may try a job twice, and the first copy is the one to keep.
        if before is not None and bucket.read(self.copies + name) is None:
            bucket.write(self.copies + name, before)
        bucket.write(name, data)


def all_jobs(bucket: Bucket) -> list[str]:
    """Those with an archive or a ledger."""
    names = [*bucket.folders(layout.ARCHIVE), *bucket.list(layout.LEDGERS)]
    jobs = {layout.job_in(name) or _job_with_cut_name(bucket, name) for name in names}
    return sorted(filter(None, jobs))


def _job_with_cut_name(bucket: Bucket, name: str) -> str | None:
    escaped = name.removesuffix(".pb").split("/")[1]
    with suppress(ValueError):
        return parse_snapshot(JobSnapshot, bucket.read(f"{layout.JOBS}{escaped}.json") or b"").job
    for each in bucket.list(f"{layout.ARCHIVE}{escaped}/"):
        with suppress(ValueError, IndexError):
            return archive.load(bucket.read(each) or b"")[0][0]
    return None


def _read_old(bucket: Bucket, job: str) -> _Old:
    data = bucket.read(layout.ledger(job))
    published = Results(bucket.location).tolerant(lambda damage: None).job(job)
    try:
        state = LedgerState.FromString(data or b"")
    except DecodeError:
        return _Old(data, None, published, None)
    try:
        require_version("its ledger", max(state.version, 1), LEDGER_VERSION)
    except ValueError as error:
        raise _RefusedError(str(error)) from None
    counted = unarchived = None
    # Damage that still parses can fail in any way.
    with suppress(Exception):
        waiting = state.history.unarchived
        unarchived = gather(each for stored in waiting for each in archive.load(stored)).get(job)
        ledger = Ledger(job, AccountOptions(), data)
        counted = ledger.tick(ledger.as_of)
    return _Old(data, counted, published, unarchived)


def _add_logs(events: JobArchive, logs: JobEvents, old: _Old) -> list[str]:
    """Returns what is missing between the two. Where they overlap, logs would count time twice."""
    begins_ms, slack_ms = events.begins_ms(), _LOGS_SLACK_SECONDS * 1000
    is_whole = old.began >= begins_ms / 1000
    if logs.oldest_ms >= begins_ms - (slack_ms if is_whole else 0):
        return []
    events.add(logs, begins_ms)
    has_ended = any(
        each.kind == Event.JOB_END and each.time_micros >= (logs.newest_ms - slack_ms) * 1000
        for each in logs.others
    )
    if has_ended or not logs.newest_ms + slack_ms < begins_ms < math.inf:
        return []
    ends, begins = format_time(logs.newest_ms / 1000), format_time(begins_ms / 1000)
    return [f"the logs end at {ends}, and the archive begins only at {begins}"]


def _count(job: str, events: JobArchive, old: _Old) -> tuple[Ledger, JobSnapshot]:
    # Only the snapshot tells which windows the pipeline was started with.
    windows = tuple(sorted(old.published.windows)) if old.published else ()
    options = AccountOptions(windows or DEFAULT_WINDOWS_SECONDS)
    ledger, _ = recompute(job, events.days(), None, options)
    now_ms, last_ms = round(time.time() * 1000), round(ledger.as_of * 1000)
    # Time past the archive's end would look like an outage, unless the pipeline saw it pass too.
    seen = [each.as_of for each in old.archived]
    if old.published and old.published.last_event_at <= last_ms / 1000:
        seen.append(old.published.as_of)
    if snapshot := ledger.tick(min(max([last_ms / 1000, *seen]), now_ms / 1000)):
        return ledger, snapshot
    if old.data is None and old.published is None and not events.unreadable:
        raise _RefusedError("there is no such job in the bucket")
    raise _RefusedError(
        "the archive has no events of it that can be read. The first release wrote none, and "
        "older days are deleted. Give the job's logs with --logs"
    )


def _losses(
    bucket: Bucket, events: JobArchive, old: _Old, new: JobSnapshot, slack_seconds: float
) -> list[str]:
    """In words, what the bucket knew of and the events lack."""
    losses = []
    if events.unreadable:
        (name, problem), *others = events.unreadable.items()
        losses.append(f"cannot use {name}{f' and {len(others)} more' if others else ''}: {problem}")
    # A snapshot lists only the newest runs.
    begins, starts = min(_first_start(new), events.begins_ms() / 1000), [old.began]
    for seconds in max(begins - _DAY_SECONDS, 0), begins:
        with suppress(ValueError, KeyError, TypeError):
            hours = parse_totals(bucket.read(layout.totals(new.job, seconds)) or b"")
            starts += [seconds_of(hour["started_at"]) for hour in hours[:1]]
    if (began := min(starts)) < begins - slack_seconds:
        losses.append(
            f"the job began at {format_time(began)}, but its events only at {format_time(begins)}"
        )
    heard = max((each.last_event_at for each in old.archived), default=0)
    if heard > new.last_event_at + slack_seconds:
        ends = format_time(new.last_event_at)
        losses.append(f"the job ran until {format_time(heard)}, but its events end at {ends}")
    return losses


def _first_start(snapshot: JobSnapshot) -> float:
    return min([snapshot.started_at, *(run.started_at for run in snapshot.earlier_runs)])


def _require_unchanged(bucket: Bucket, name: str, data: bytes | None) -> None:
    if bucket.read(name) != data:
        raise _RefusedError("a pipeline wrote its ledger meanwhile. Stop that, and try again")
