"""A job's ledger in the pipeline, where it also writes the job's history to the bucket."""

from collections.abc import Callable

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import JobEvents, Part, gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage import archive, layout
from goodstream.storage.totals import dump_totals


class JobAccount(Ledger):
    """Events wait in its state until they are archived, so that neither gets ahead of the other."""

    def __init__(self, key: str, options: AccountOptions, stored: bytes | None = None) -> None:
        super().__init__(key, options, stored)
        self._new = JobEvents()

    def add(self, batch: EventBatch) -> None:
        super().add(batch)
        for event in batch.events:
            event.start_id = event.start_id or batch.start_id
            self._new.add(event)

    def dump(self) -> bytes:
        self._hold_new()
        return super().dump()

    def write_history(self, write: Callable[[str, bytes, bool], object]) -> None:
        """`write` takes a name, the content, and whether that may replace an earlier one.

        If it raises, all is written again next time. That replaces totals, and repeats events.
        """
        self._hold_new()
        waiting = self._state.history.unarchived
        for events in gather(each for data in waiting for each in archive.load(data)).values():
            for part in archive.parts_of(events):
                data = self._archived(part)
                write(layout.archived(self._job, part.until_ms / 1000, data), data, False)
        del waiting[:]
        days = self.history.changed_days()
        for day_ms, hours in days.items():
            write(layout.totals(self._job, day_ms / 1000), dump_totals(self._job, hours), True)
        self.history.note_written(days)

    def _archived(self, part: Part) -> bytes:
        """With the settings, so that any day can be read without the job's first."""
        others, state = list(part.others), self._state
        if 0 < state.settings_ms <= part.until_ms:
            micros = state.settings_ms * 1000
            others.append(Event(kind=Event.SETTINGS, time_micros=micros, settings=state.settings))
        return archive.dump(self._job, part.series, others)

    def _hold_new(self) -> None:
        new, self._new = self._new, JobEvents()
        new.seal()
        if new.size:
            for part in archive.parts_of(new):
                self._state.history.unarchived.append(
                    archive.dump(self._job, part.series, part.others)
                )
