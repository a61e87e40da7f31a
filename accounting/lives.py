"""Each life that a ledger still holds, and its figures by the hour."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from goodstream.accounting.disruptions import disruptions_of
from goodstream.accounting.facts import Event
from goodstream.accounting.failures import Setback, with_present
from goodstream.accounting.figures import figures_of
from goodstream.accounting.lineage import Lineage
from goodstream.accounting.reports import Reports
from goodstream.accounting.rows import HOUR_MS, SECOND_MS, Row
from goodstream.accounting.states import State
from goodstream.accounting.tally import Tally, tally_bands
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.accounting.timeline import Timeline
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Attempt, HourTotal
from goodstream.protos.snapshot_pb2 import EarlierRun


@dataclass(frozen=True)
class Life:
    """Attributes:

    heard_ms: its last sign of life.
    end_ms: where its time stops. For one that was abandoned, that is a day later.
    tally: from its start to `heard_ms`.
    """

    lineage: Lineage
    state: State
    heard_ms: int
    end_ms: int
    tally: Tally

    def as_earlier_run(self, excluded: Collection[str]) -> EarlierRun:
        figures = figures_of(self.tally, excluded)
        badput, stepped = figures.badput_seconds, self.lineage.with_steps
        return EarlierRun(
            started_at=self.lineage.start_ms / SECOND_MS,
            ended_at=self.heard_ms / SECOND_MS,
            state="finished" if self.state == State.FINISHED else "abandoned",
            steps_done=steps_done(stepped[-1]) if stepped else 0,
            elapsed_seconds=figures.elapsed_seconds,
            goodput_percent=figures.goodput_percent,
            disruptions=figures.disruptions,
            largest_cause=max(sorted(badput), key=lambda cause: badput[cause], default=""),
        )

    def hours(
        self, rows: list[Row], since_ms: int, reports: Reports, excluded: Collection[str]
    ) -> Iterator[HourTotal]:
        """Those from a time on in which it was not paused. `rows` may hold other lives' too."""
        first_ms = max(since_ms, self.lineage.start_ms)
        if first_ms >= self.end_ms:
            return
        whole_hours = range(first_ms - first_ms % HOUR_MS + HOUR_MS, self.end_ms, HOUR_MS)
        edges_ms = [first_ms, *whole_hours, self.end_ms]
        # A count at an edge belongs to the time before it.
        own = [row for row in rows if row.end_ms > since_ms and row.start_ms <= self.end_ms]
        tallies = tally_bands(own, edges_ms, self.lineage.kept_below)
        totals = [
            HourTotal(
                start_ms=start_ms,
                end_ms=end_ms,
                run_ms=self.lineage.start_ms,
                figures=figures_of(tally, excluded),
            )
            for (start_ms, end_ms), tally in zip(pairwise(edges_ms), tallies, strict=False)
        ]
        for setback in self._setbacks(reports):
            first = max(bisect_right(edges_ms, setback.start_ms) - 1, 0)
            for total in totals[first : bisect_left(edges_ms, setback.end_ms)]:
                ms = min(setback.end_ms, total.end_ms) - max(setback.start_ms, total.start_ms)
                if ms > 0:
                    total.figures.failure_seconds[setback.failure.reason] += ms / SECOND_MS
        yield from (total for total in totals if total.figures.elapsed_seconds)

    def _setbacks(self, reports: Reports) -> list[Setback]:
        settings = EventBatch.JobSettings()
        _, setbacks = disruptions_of(self.lineage, self.tally, settings, reports, self.end_ms)
        return with_present(setbacks, self.lineage.attempts[-1], self.state, reports, self.end_ms)


def present_life(lineage: Lineage, timeline: Timeline, state: State) -> Life:
    _, end_ms = timeline.detailed_stretch()
    rows = timeline.rows([lineage.start_ms], lineage.kept_below)
    (tally,) = tally_bands(rows, [lineage.start_ms], lineage.kept_below)
    return Life(lineage, state, end_ms, end_ms, tally)


def earlier_lives(attempts: Sequence[Attempt], present: Lineage, timeline: Timeline) -> list[Life]:
    """Oldest first."""
    lineages = [present]
    count = len(attempts) - len(present.attempts)
    while count:
        lineages.insert(0, Lineage(attempts[:count]))
        count -= len(lineages[0].attempts)
    if len(lineages) == 1:
        return []
    edges_ms = [ms for each in lineages[:-1] for ms in (each.start_ms, _heard_ms(each))]
    kept_below = {number: at for each in lineages for number, at in each.kept_below.items()}
    tallies = tally_bands(timeline.rows(edges_ms, kept_below), edges_ms, kept_below)
    lives = []
    for (lineage, following), tally in zip(pairwise(lineages), tallies[::2], strict=True):
        last, heard_ms = lineage.attempts[-1], _heard_ms(lineage)
        if last.ended and last.outcome in (Event.SUCCEEDED, Event.OUTCOME_UNKNOWN):
            lives.append(Life(lineage, State.FINISHED, heard_ms, heard_ms, tally))
        else:
            end_ms = min(heard_ms + ABANDON_MS, following.start_ms)
            lives.append(Life(lineage, State.DOWN, heard_ms, end_ms, tally))
    return lives


def steps_done(attempt: Attempt) -> int:
    """An attempt that ended without an error finished the steps that it had begun."""
    orderly = (Event.SUCCEEDED, Event.STOPPED_SHORT, Event.OUTCOME_UNKNOWN)
    is_complete = attempt.ended and attempt.outcome in orderly
    return attempt.last_step + attempt.stride if is_complete else attempt.device_step


def _heard_ms(lineage: Lineage) -> int:
    last = lineage.attempts[-1]
    return last.heard_ms or last.stopped_ms
