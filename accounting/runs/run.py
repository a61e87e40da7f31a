"""Each life that a ledger still holds, and its figures by the hour."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from goodstream.accounting.events.compact import Event
from goodstream.accounting.failures.costs import Setback, with_present
from goodstream.accounting.failures.disruptions import disruptions_of
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.rows import HOUR_MS, SECOND_MS, Row
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.runs.owners import Tenure, owner_at
from goodstream.accounting.states import OVER, State
from goodstream.accounting.windows.figures import charge, figures_of
from goodstream.accounting.windows.tally import Tally, tally_bands, tally_since
from goodstream.accounting.windows.timeline import Timeline
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Attempt, HourTotal, LedgerState
from goodstream.protos.snapshot_pb2 import EarlierRun, Figures

# Loads that overlap this share of the time, by nobody's measure, could move the figure.
_DOUBTFUL_LOAD_SHARE = 0.02


class Rules(NamedTuple):
    """What a job's settings say of how its time counts."""

    excluded: Collection[str]
    tenures: list[Tenure]
    measures_waits: bool
    # Its events come from a trainer or a log that would show any step.
    shows_steps: bool


@dataclass(frozen=True)
class Life:
    """Attributes:

    end_ms: its last sign of life, or the present while it runs. It holds its chips until then.
    """

    lineage: Lineage
    state: State
    end_ms: int
    rules: Rules
    timeline: Timeline

    @cached_property
    def edges_ms(self) -> list[int]:
        """Its start, each change of its chips or labels, and its end."""
        start_ms = self.lineage.start_ms
        changes = (each.start_ms for each in self.rules.tenures)
        return [start_ms, *(ms for ms in changes if start_ms < ms < self.end_ms), self.end_ms]

    @property
    def has_goodput(self) -> bool:
        """Without a step, only a trainer that would have shown one is known to have lost it all."""
        return bool(self.lineage.with_steps) or (self.rules.shows_steps and self.state not in OVER)

    def figures(self, tally: Tally, ideal_step_ms: float | None = None) -> Figures:
        """Of a part of it. They say what is not known."""
        figures, lineage = figures_of(tally, self.rules.excluded, ideal_step_ms), self.lineage
        if not self.has_goodput:
            figures.ClearField("goodput_percent")
        is_measured = lineage.has_device_clock or self.rules.measures_waits
        overlap = figures.data_loading_async_seconds
        is_doubtful = not is_measured and overlap > _DOUBTFUL_LOAD_SHARE * figures.elapsed_seconds
        if figures.productive_seconds:
            figures.goodput_is_upper_bound = is_doubtful or not lineage.has_loads
        return figures

    def charge(self, figures: Figures, since: Mapping[int, Tally], start_ms: int) -> None:
        """Adds the chip-hours from a time on. `since` has that time, and all of `edges_ms`."""
        for from_ms, until_ms in pairwise(self.edges_ms):
            if (from_ms := max(from_ms, start_ms)) < until_ms:
                part = figures_of(since[from_ms] - since[until_ms], self.rules.excluded)
                chips = owner_at(self.rules.tenures, from_ms).chips
                productive = part.productive_seconds if self.has_goodput else None
                charge(figures, chips, part.elapsed_seconds, productive)

    def as_earlier_run(self) -> EarlierRun:
        since, start_ms = self._tallies, self.lineage.start_ms
        figures = self.figures(since[start_ms] - since[self.end_ms])
        self.charge(figures, since, start_ms)
        badput, stepped = figures.badput_seconds, self.lineage.with_steps
        return EarlierRun(
            started_at=start_ms / SECOND_MS,
            ended_at=self.end_ms / SECOND_MS,
            state=self.state.value if self.state in OVER else "abandoned",
            steps_done=steps_done(stepped[-1]) if stepped else 0,
            elapsed_seconds=figures.elapsed_seconds,
            goodput_percent=figures.goodput_percent if self.has_goodput else None,
            goodput_is_upper_bound=figures.goodput_is_upper_bound,
            disruptions=figures.disruptions,
            largest_cause=max(sorted(badput), key=lambda cause: badput[cause], default=""),
            chip_hours=figures.chip_hours,
            hours_without_chips=figures.hours_without_chips,
        )

    def hours(self, rows: list[Row], since_ms: int, reports: Reports) -> Iterator[HourTotal]:
        """Those from a time on in which it was not paused. `rows` may hold other lives' too."""
        first_ms = max(since_ms, self.lineage.start_ms)
        if first_ms >= self.end_ms:
            return
        whole_hours = range(first_ms - first_ms % HOUR_MS + HOUR_MS, self.end_ms, HOUR_MS)
        edges_ms = sorted({first_ms, *whole_hours, *(ms for ms in self.edges_ms if ms > first_ms)})
        # A count at an edge belongs to the time before it.
        own = [row for row in rows if row.end_ms > since_ms and row.start_ms <= self.end_ms]
        tallies = tally_bands(own, edges_ms, self.lineage.kept_below)
        totals = [
            HourTotal(
                start_ms=start_ms,
                end_ms=end_ms,
                run_ms=self.lineage.start_ms,
                owner=owner_at(self.rules.tenures, start_ms),
                figures=self.figures(tally),
                lacks_goodput=not self.has_goodput,
            )
            for (start_ms, end_ms), tally in zip(pairwise(edges_ms), tallies, strict=False)
        ]
        for total in totals:
            total.owner.ClearField("since_ms")
        for setback in self._setbacks(reports):
            first = max(bisect_right(edges_ms, setback.start_ms) - 1, 0)
            for total in totals[first : bisect_left(edges_ms, setback.end_ms)]:
                ms = min(setback.end_ms, total.end_ms) - max(setback.start_ms, total.start_ms)
                if ms > 0:
                    total.figures.failure_seconds[setback.failure.reason] += ms / SECOND_MS
        yield from (total for total in totals if total.figures.elapsed_seconds)

    @cached_property
    def _tallies(self) -> dict[int, Tally]:
        """By each of its edges, the tally from then to its end."""
        kept_below, edges_ms = self.lineage.kept_below, self.edges_ms
        rows = self.timeline.rows(edges_ms, kept_below)
        own = [row for row in rows if edges_ms[0] <= row.end_ms and row.start_ms <= self.end_ms]
        return tally_since(own, edges_ms, kept_below)

    def _setbacks(self, reports: Reports) -> list[Setback]:
        settings, whole = EventBatch.JobSettings(), self._tallies[self.lineage.start_ms]
        _, setbacks = disruptions_of(self.lineage, whole, settings, reports, self.end_ms)
        return with_present(setbacks, self.lineage.attempts[-1], self.state, reports, self.end_ms)


def present_life(
    stored: LedgerState, lineage: Lineage, timeline: Timeline, state: State, rules: Rules
) -> Life:
    """Only a restart shows that the time since a job's last sign of life was an outage."""
    last, end_ms = lineage.attempts[-1], timeline.end_ms
    if state in (State.DOWN, State.FAILED):
        end_ms = min(_heard_ms(last, stored.heartbeat_ms), end_ms)
    return Life(lineage, state, max(end_ms, lineage.start_ms), rules, timeline)


def earlier_lives(
    stored: LedgerState, present: Lineage, timeline: Timeline, rules: Rules
) -> list[Life]:
    """Oldest first."""
    lives, following = [], present
    count = len(stored.attempts) - len(present.attempts)
    while count:
        lineage = Lineage(stored.attempts[:count])
        last = lineage.attempts[-1]
        if last.cancelled:
            state, heartbeat_ms = State.CANCELLED, 0
        elif last.ended and last.outcome in (Event.SUCCEEDED, Event.OUTCOME_UNKNOWN):
            state, heartbeat_ms = State.FINISHED, 0
        else:
            state, heartbeat_ms = State.DOWN, stored.heartbeats_ms.get(last.owner, 0)
        end_ms = min(_heard_ms(last, heartbeat_ms), following.start_ms)
        lives.append(Life(lineage, state, end_ms, rules, timeline))
        count, following = count - len(lineage.attempts), lineage
    return lives[::-1]


def steps_done(attempt: Attempt) -> int:
    """An attempt that ended without an error finished the steps that it had begun."""
    orderly = (Event.SUCCEEDED, Event.STOPPED_SHORT, Event.OUTCOME_UNKNOWN)
    is_complete = attempt.ended and attempt.outcome in orderly and not attempt.cancelled
    return attempt.last_step + attempt.stride if is_complete else attempt.device_step


def _heard_ms(attempt: Attempt, heartbeat_ms: int) -> int:
    heard_ms = attempt.heard_ms or attempt.stopped_ms
    return heard_ms if attempt.ended else max(heard_ms, heartbeat_ms)
