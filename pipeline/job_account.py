"""A job's ledger as the pipeline's state. It also writes the job's totals to the bucket."""

import zlib
from collections.abc import Callable, Sequence

from goodstream.accounting.events.gathered import JobEvents, gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import MAX_SKEW_MS
from goodstream.accounting.windows.data_warnings import CLOCK_SKEW
from goodstream.common.formatting import format_duration
from goodstream.pipeline.settings import LEDGER_BACKUP_SECONDS
from goodstream.pipeline.tick import Finding
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import EarlierRun, JobSnapshot
from goodstream.protos.stream_pb2 import Report
from goodstream.protos.versions import SNAPSHOT_VERSION
from goodstream.storage import archive, layout
from goodstream.storage.health import is_ticking
from goodstream.storage.snapshots import parse_snapshot
from goodstream.storage.totals import dump_totals

# The kind of a snapshot's warning.
DAMAGED = "damaged_ledger"
_OLD_BATCHES_KEPT = 256


class JobAccount(Ledger):
    SNAPSHOTS = layout.JOBS
    backup_name = staticmethod(layout.ledger)

    @staticmethod
    def live_key(stored_snapshot: bytes) -> str | None:
        """The job's name, if more ticks were due."""
        snapshot = parse_snapshot(JobSnapshot, stored_snapshot)
        awaits_repair = any(each.kind in (DAMAGED, "late_events") for each in snapshot.warnings)
        return snapshot.job if snapshot.job and (is_ticking(snapshot) or awaits_repair) else None

    def report(self, as_of: float) -> Finding:
        snapshot = self.tick(as_of)
        if snapshot is None:
            if self.is_idle(as_of) or self._state.skew_ms <= MAX_SKEW_MS:
                return Finding(idle=self.is_idle(as_of))
            return Finding(Report(job=self._snapshot_ahead(as_of)), is_live=True)
        return Finding(
            Report(job=snapshot),
            stopped=snapshot.state in (State.DOWN, State.STALLED),
            idle=self.is_idle(as_of),
            is_live=is_ticking(snapshot),
            # The dashboard draws from the backup, so a young job's is written more often.
            backup_seconds=min((snapshot.as_of - snapshot.started_at) / 4, LEDGER_BACKUP_SECONDS),
        )

    def _snapshot_ahead(self, as_of: float) -> JobSnapshot:
        """A job whose clock is far ahead would be missing until its first event's time came."""
        message = (
            f"The trainer's clock is {format_duration(self._state.skew_ms / 1_000)} ahead of "
            "Pub/Sub's, so its events count that much later and it has no figures yet. "
            "Set that clock right."
        )
        return JobSnapshot(
            version=SNAPSHOT_VERSION,
            job=self._job,
            as_of=as_of,
            state=State.STARTING,
            started_at=as_of,
            last_event_at=as_of,
            cumulative={},
            warnings=[{"kind": CLOCK_SKEW, "message": message}],
            settings=self._state.settings,
        )

    def add(self, batch: EventBatch) -> None:
        """After a crash, Pub/Sub delivers again what has been counted. That is not late."""
        if archive.has_old_events(batch):
            seen, checksum = self._state.old_batches, zlib.crc32(batch.SerializeToString())
            if checksum in seen:
                return
            seen[:] = [*seen, checksum][-_OLD_BATCHES_KEPT:]
        super().add(batch)

    def is_wholly_late(self, batch: EventBatch) -> bool:
        return all(each.time_micros <= self._state.late_ms * 1_000 + 499 for each in batch.events)

    def unarchived(self) -> JobEvents | None:
        """A ledger of the second release held its newest events until it had archived them."""
        waiting = self._state.history.unarchived
        return gather(each for data in waiting for each in archive.load(data)).get(self._job)

    def add_earlier_runs(self, runs: Sequence[EarlierRun]) -> None:
        """Runs that have left the archive. They replace what it still shows of them."""
        stored = self._state.history.earlier_runs
        later = [run for run in stored if not runs or run.started_at > runs[-1].ended_at]
        del stored[:]
        stored.extend([*runs, *later])

    def rewrite_newest_totals(self) -> None:
        """Another ledger may have written them since this one did."""
        history = self._state.history
        for day_ms in sorted(history.written_digests)[-2:]:
            history.written_digests[day_ms] = 0
            history.changed_since_ms = min(history.changed_since_ms, day_ms)

    def write_history(self, write: Callable[[str, bytes], bool]) -> str | None:
        """Stops at a file of totals that `write` leaves as it is, and names it.

        Then, or if `write` raises, all is written again next time.
        """
        if events := self.unarchived():
            for name, data in archive.objects_of(self._job, events):
                write(name, data)
            del self._state.history.unarchived[:]
        days = self.history.changed_days()
        for day_ms, hours in days.items():
            name = layout.totals(self._job, day_ms / 1000)
            if not write(name, dump_totals(self._job, hours)):
                return name
        self.history.note_written(days)
        return None
