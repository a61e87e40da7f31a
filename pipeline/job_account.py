"""A job's ledger in the pipeline, where it also writes the job's totals to the bucket."""

import zlib
from collections.abc import Callable, Sequence

from goodstream.accounting.events.gathered import JobEvents, gather
from goodstream.accounting.ledger import Ledger
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import EarlierRun
from goodstream.storage import archive, layout
from goodstream.storage.totals import dump_totals

_OLD_BATCHES_KEPT = 256


class JobAccount(Ledger):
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

    def write_history(self, write: Callable[[str, bytes, bool], object]) -> None:
        """`write` takes a name, the content, and whether that may replace an earlier one.

        If it raises, all is written again next time.
        """
        if events := self.unarchived():
            for name, data in archive.objects_of(self._job, events):
                write(name, data, False)
            del self._state.history.unarchived[:]
        days = self.history.changed_days()
        for day_ms, hours in days.items():
            write(layout.totals(self._job, day_ms / 1000), dump_totals(self._job, hours), True)
        self.history.note_written(days)
