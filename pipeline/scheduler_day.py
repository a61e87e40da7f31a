"""One day's allocations as the pipeline's state, where they meet the trainers that claim them.

A job that only its scheduler knows gets no ledger, snapshot or metric: a cluster has too many.
"""

from collections import defaultdict
from collections.abc import Iterator

from goodstream.accounting.allocations.join import claims_in, joined, merged
from goodstream.accounting.allocations.store import Allocations, until_of
from goodstream.accounting.options import AccountOptions
from goodstream.pipeline.tick import Finding
from goodstream.protos.archive_pb2 import AllocationDay
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION
from goodstream.storage import layout
from goodstream.storage.allocations import dump_day, parse_day

_DAY_SECONDS = 86_400


def by_day(batch: EventBatch) -> Iterator[tuple[str, bytes]]:
    """Each allocation for every day that it touches, and each trainer's claim for its own."""
    days: dict[int, EventBatch] = defaultdict(
        lambda: EventBatch(job=batch.job, published_micros=batch.published_micros)
    )
    for each in batch.allocations:
        for day in range(each.submitted // _DAY_SECONDS, until_of(each) // _DAY_SECONDS + 1):
            days[day].allocations.append(each)
    for event in batch.events:
        if event.kind == EventBatch.Event.SETTINGS and event.settings.scheduler_id:
            days[event.time_micros // 1_000_000 // _DAY_SECONDS].events.append(event)
    for day, own in days.items():
        yield layout.day_of(day * _DAY_SECONDS), own.SerializeToString()


class SchedulerDay:
    """The account of a day. Its stored form is what `usage` reads."""

    backup_name = staticmethod(layout.allocations)

    def __init__(self, key: str, options: AccountOptions, stored: bytes | None = None) -> None:
        day = AllocationDay() if stored is None else parse_day(stored)
        self._allocations, self._claims = Allocations(day.allocations), list(day.claims)
        self._told = self._joined()
        self._published_micros = 0

    def add(self, batch: EventBatch) -> None:
        for each in batch.allocations:
            self._allocations.add(each)
        self._claims += claims_in(batch.job, batch.events)
        self._published_micros = max(self._published_micros, batch.published_micros)

    def news(self) -> Iterator[tuple[str, bytes]]:
        """By job, a batch with each event that the added batches have brought about."""
        for job, event in sorted(self._joined() - self._told):
            batch = EventBatch(
                version=EVENTS_VERSION, job=job, published_micros=self._published_micros
            )
            batch.events.add().ParseFromString(event)
            yield job, batch.SerializeToString()

    def report(self, as_of: float) -> Finding:
        return Finding(idle=True)

    def dump(self) -> bytes:
        return dump_day(AllocationDay(allocations=self._allocations, claims=merged(self._claims)))

    def _joined(self) -> set[tuple[str, bytes]]:
        events = joined(self._allocations, merged(self._claims))
        return {(job, event.SerializeToString(deterministic=True)) for job, event in events}
