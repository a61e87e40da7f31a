"""What the history lacks or only estimates, in words."""

import math
import time
from collections.abc import Iterator, Sequence

from goodstream.accounting.states import State
from goodstream.analysis.past import BucketPast, Past
from goodstream.analysis.usage import LABEL, JobDay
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


def usage_notes(past: Past, days: Sequence[JobDay], period: Period, by: str) -> Iterator[str]:
    """What a reader of a period's usage should know."""
    if isinstance(past, BucketPast):
        begins = past.results.history_begins()
        if begins is None or period.since < begins:
            yield history_in_words(begins)
    if not days:
        yield "No job ran in this period."
    elif _divides_an_hour(period):
        yield "These are estimates: an hour that the period divides counts in proportion."
    if without_chips := sorted({each.job for each in days if each.usage.hours_without_chips.total}):
        yield (
            f"The number of chips is not known for {some_of(without_chips)}. That time is shown "
            "in hours, and is outside the goodput of a group with chip-hours."
        )
    if abandoned := sorted({each.job for each in days if each.usage.has_uncharged}):
        yield (
            f"A run of {some_of(abandoned)} was abandoned, and another begun. The outage between "
            "them lowers goodput, but is not charged."
        )
    snapshots = [each for each in past.newest() if not each.job.startswith(PROBE_PREFIX)]
    if down := _down_now(snapshots, period):
        yield f"Down now: {some_of(down)}. An outage is charged only once a restart ends it."
    counted = {each.job for each in days}
    if doubtful := [each.job for each in snapshots if each.job in counted and _is_doubtful(each)]:
        yield f"The events of {some_of(doubtful)} are confusing or incomplete: see their warnings."
    keys = sorted({key for each in days for key in each.labels})
    if days and by.startswith(LABEL) and by.removeprefix(LABEL) not in keys:
        yield f"No job has that label. The labels are: {', '.join(keys) or 'none'}."


def _is_doubtful(snapshot: JobSnapshot) -> bool:
    return any(each.kind in _DOUBTS for each in snapshot.warnings)


def _down_now(snapshots: Sequence[JobSnapshot], period: Period) -> list[str]:
    """The most recent first."""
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
