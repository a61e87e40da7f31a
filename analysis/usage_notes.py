"""What the history lacks or only estimates, in words."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from goodstream.accounting.states import State
from goodstream.analysis.grouping import LABEL, UNKNOWN, Filters, Keys, where
from goodstream.analysis.past import BucketPast, Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.usage import JobDay, Usage, total_of
from goodstream.analysis.words import some_of
from goodstream.common.formatting import format_time
from goodstream.common.periods import Period
from goodstream.protos.limits import PROBE_PREFIX
from goodstream.protos.snapshot_pb2 import JobSnapshot

# The warnings that say that chip-hours or goodput may be wrong.
_DOUBTS = ("several_writers", "step_numbers", "dropped_events", "late_events", "damaged_ledger")


def history_in_words(begins: float | None) -> str:
    if begins is None:
        return "The bucket has no history yet. It comes within five minutes of a job's next tick."
    return f"The bucket's history begins at {format_time(begins)} UTC."


def archive_in_words(first_day: str | None) -> str:
    if first_day is None:
        return "Events reach the archive within five minutes of a job's next tick."
    return f"The oldest events in the archive are of {first_day}."


class Overview:
    """A period's total, and what its reader should know. They are whole once `days` has been read.

    There may be too many days to keep.
    """

    def __init__(
        self, past: Past, period: Period, prices: Prices, filters: Filters | None = None
    ) -> None:
        self._past, self._period, self._prices = past, period, prices
        self._filters = filters or {}
        self._by_type: dict[str, Usage] = defaultdict(Usage)
        self.label_keys: set[str] = set()
        # These have only trainers' jobs.
        self._counted: set[str] = set()
        self._without_chips: set[str] = set()
        self._uncharged: set[str] = set()
        self.days = self._noted(where(past.job_days(period), self._filters))

    def _noted(self, days: Iterator[JobDay]) -> Iterator[JobDay]:
        for day in days:
            self._by_type[day.accelerator_type].add(day.usage)
            self.label_keys.update(day.labels)
            if day.span[1]:
                self._counted.add(day.job)
                if day.usage.hours_without_chips.total:
                    self._without_chips.add(day.job)
                if day.usage.has_uncharged:
                    self._uncharged.add(day.job)
            yield day

    def total(self) -> Usage:
        for kind, usage in self._by_type.items():
            usage.cost = self._prices.cost(usage.chip_hours.total, kind)
            usage.lost_cost = self._prices.cost(usage.chip_hours.lost, kind)
        return total_of(self._by_type.values(), "Total")

    def notes(self, keys: Keys) -> Iterator[str]:
        past, period, total = self._past, self._period, self.total()
        if isinstance(past, BucketPast):
            begins = past.results.history_begins()
            if (begins is None or period.since < begins) and not total.main_hours.unmonitored:
                yield history_in_words(begins)
        if not self._by_type:
            yield (
                "Nothing in this period matches." if self._filters else "No job ran in this period."
            )
        elif self._counted and _divides_an_hour(period):
            yield "These are estimates: an hour that the period divides counts in proportion."
        if names := sorted(self._without_chips):
            yield (
                f"The number of chips is not known for {some_of(names)}. That time is shown "
                "in hours, and is outside the goodput of a group with chip-hours."
            )
        if total.hours_without_chips.unmonitored and not total.chip_hours.total:
            yield "The scheduler shows no chips. Slurm needs gres/gpu in AccountingStorageTRES."
        if names := sorted(self._uncharged):
            yield (
                f"A run of {some_of(names)} waited for its scheduler, or was abandoned and another "
                "begun. That outage lowers goodput, but is not charged."
            )
        yield from self._of_snapshots()
        labels = sorted(self.label_keys)
        asked = {key.removeprefix(LABEL) for key in keys if key.startswith(LABEL)}
        if self._by_type and asked - self.label_keys:
            yield f"No job has that label. The labels are: {', '.join(labels) or 'none'}."
        unpriced = [
            kind or UNKNOWN for kind, each in self._by_type.items() if math.isnan(each.cost)
        ]
        if self._prices and unpriced:
            yield (
                f"There is no price for the type {some_of(sorted(unpriced))}, so a group with it "
                "has no cost. A --price without a type is for all the others."
            )

    def _of_snapshots(self) -> Iterator[str]:
        snapshots = [each for each in self._past.newest() if not each.job.startswith(PROBE_PREFIX)]
        if self._filters:
            snapshots = [each for each in snapshots if each.job in self._counted]
        if down := _down_now(snapshots, self._period):
            yield f"Down now: {some_of(down)}. An outage is charged only once a restart ends it."
        if names := [e.job for e in snapshots if e.job in self._counted and _is_doubtful(e)]:
            yield f"The events of {some_of(names)} are confusing or incomplete: see their warnings."


def _is_doubtful(snapshot: JobSnapshot) -> bool:
    return any(each.kind in _DOUBTS for each in snapshot.warnings)


def _down_now(snapshots: Sequence[JobSnapshot], period: Period) -> list[str]:
    """The most recent first."""
    if period.since > time.time():
        return []
    down = [
        each
        for each in snapshots
        if each.state in (State.DOWN, State.FAILED) and each.last_event_at < period.until
    ]
    return [each.job for each in sorted(down, key=lambda each: -each.last_event_at)]


def _divides_an_hour(period: Period) -> bool:
    """In a period of more than a day, one hour hardly matters."""
    is_short = min(period.until, time.time()) - period.since <= 86_400
    return is_short and any(edge % 3_600 for edge in period if edge < math.inf)
