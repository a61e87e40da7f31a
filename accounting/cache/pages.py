"""Classifies the facts from one page on, and finds the points at which a later tick can resume.

Resuming is what keeps a tick cheap: it starts from the newest page, or from the page into which
a late event fell. The pages depend on the facts alone, never on when they arrived, so a stream
and a replay come to the same rows.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise, zip_longest

from goodstream.accounting.attempts.endings import Ending, reached_step
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.attempts.split import Attempts
from goodstream.accounting.causes.classify import ClassifiedAttempt
from goodstream.accounting.causes.measures import SliceShares, async_loading, counts
from goodstream.accounting.causes.stretches import first_in_each_cell
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import Fact
from goodstream.accounting.rows import FINE_MS, MINUTE_MS, NEVER_MS, Row, divide, merge
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import LOOK_AHEAD, LOOK_BACK, WARM_UP
from goodstream.protos.ledger_pb2 import Attempt, Carry, Page

# A page with more rows than this, as when every step holds a span, has them merged.
_MAX_EXACT_ROWS = 36


@dataclass(frozen=True)
class PageStart:
    time_ms: int
    depends_until_ms: int
    # Called only for the pages that are kept: most of a replay's are settled at once.
    carry: Callable[[], Carry]


@dataclass
class Classification:
    """What became of the time from the start of a page to the present."""

    rows: list[Row] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    page_starts: list[PageStart] = field(default_factory=list)
    # These describe the present.
    state: State = State.STARTING
    saved_ms: int = 0
    recent_paces_ms: list[float] = field(default_factory=list)


def classify_from(
    page: Page,
    facts: list[Fact],
    resumed: Attempt | None,
    present: Callable[[int], Ending],
) -> Classification:
    """Classifies the time from the start of a page to the present.

    Args:
        facts: all facts in that time, sorted and without repeats.
        resumed: the attempt in the middle of which the page starts, if it does.
        present: the ending of the current attempt, given when it began.
    """
    carry = page.carry
    resumed_log = None if resumed is None else AttemptLog.resumed(page.start_ms, resumed, carry)
    attempts = Attempts(facts, carry, resumed_log)
    start_doubts = _Doubts(attempts.doubts)
    result, known_ms = Classification(), page.depends_until_ms
    for log, following in zip_longest(attempts.logs, attempts.logs[1:]):
        attempt = Attempt(number=carry.attempt, start_ms=log.start_ms, trigger=log.trigger)
        if resumed is not None and log is resumed_log:
            attempt.CopyFrom(resumed)
        ending = (
            Ending(following.start_ms, is_restart=True) if following else present(attempt.start_ms)
        )
        classified = ClassifiedAttempt(log, attempt, carry, ending)
        pager = _Pager(classified)
        starts = list(pager.page_starts(start_doubts))
        if log.starts_cleanly:
            until_ms = start_doubts.settled_ms(log.start_ms)
            starts.insert(0, PageStart(log.start_ms, until_ms, partial(_identity, carry)))
        for start in starts:
            # A page is no surer than the one before it.
            known_ms = max(known_ms, start.depends_until_ms)
            result.page_starts.append(PageStart(start.time_ms, known_ms, start.carry))
        result.rows += pager.rows()
        result.attempts.append(attempt)
        result.state = classified.state
        result.recent_paces_ms = [ms for ms in classified.intervals.recent_paces() if ms]
        carry = pager.carry_to_next_attempt()
    result.saved_ms = carry.saved_ms
    return result


class _Doubts:
    """Pairs of a time, and the time until which facts decide what happened then."""

    def __init__(self, doubts: list[tuple[int, int]]) -> None:
        self._times = [time_ms for time_ms, _ in doubts]
        self._until_ms = [0, *accumulate((until_ms for _, until_ms in doubts), max)]

    def settled_ms(self, time_ms: int) -> int:
        """When all that happened up to that time is decided."""
        return max(time_ms, self._until_ms[bisect_right(self._times, time_ms)])


def _pop_before(newest_first: list[Row], time_ms: int) -> list[Row]:
    """Takes out what lies before a time. Only a span that encloses steps has to be split."""
    taken = []
    while newest_first and newest_first[-1].start_ms < time_ms:
        taken.append(newest_first.pop())
    taken, overhang = divide(taken, [time_ms])
    newest_first += overhang
    return taken


def _identity(carry: Carry) -> Carry:
    return carry


class _Pager:
    """Divides one classified attempt into pages, at the first mark of each minute."""

    def __init__(self, classified: ClassifiedAttempt) -> None:
        self._classified = classified
        self._slices = SliceShares(classified)
        saves = classified.log.timed_values(kinds.SAVE)
        self._save_times = [classified.carry.saved_ms, *(time_ms for time_ms, _ in saves)]
        self._span_starts = [span.start_ms for span in classified.spans]
        self._span_reach = list(accumulate((span.end_ms for span in classified.spans), max))
        # An attempt's first intervals are judged together, so they stay in one page.
        first = 1 if classified.carry.intervals_seen else WARM_UP + LOOK_BACK
        minutes = first_in_each_cell(classified.marks.times, MINUTE_MS)
        self._breaks = [index for index in minutes if index >= first]

    def page_starts(self, start_doubts: _Doubts) -> Iterator[PageStart]:
        classified = self._classified
        times = classified.marks.times
        mark_doubts = _Doubts(classified.marks.doubts)
        span_doubts = _Doubts([(span.start_ms, span.known_ms) for span in classified.spans])
        for index in self._breaks:
            if index + LOOK_AHEAD >= len(times):
                return
            # The intervals before the page are judged by a few after it. Those rest on the marks,
            # the marks on the spans, and all on whose facts count.
            until_ms = times[index + LOOK_AHEAD]
            for doubts in mark_doubts, span_doubts, start_doubts:
                until_ms = doubts.settled_ms(until_ms)
            if until_ms != NEVER_MS:
                yield PageStart(times[index], until_ms, partial(self._carry_to_mark, index))

    def rows(self) -> list[Row]:
        classified = self._classified
        rows_left = sorted(classified.sheet.rows + counts(classified), reverse=True)
        starts = [classified.marks.times[index] for index in self._breaks]
        paged: list[Row] = []
        for start_ms, next_ms in pairwise([classified.log.start_ms, *starts, NEVER_MS]):
            page = _pop_before(rows_left, next_ms)
            end_ms = min(next_ms, classified.end_ms)
            page += async_loading(classified, start_ms, end_ms, page)
            page += self._slices.rows(start_ms, end_ms)
            paged += page if len(page) <= _MAX_EXACT_ROWS else merge(page, FINE_MS)
        return paged

    def carry_to_next_attempt(self) -> Carry:
        classified = self._classified
        log, attempt, count = classified.log, classified.attempt, classified.intervals.count
        carry = Carry(
            attempt=attempt.number + 1,
            typical_ms=classified.typical_ms,
            saved_ms=self._save_times[-1],
            gaps=classified.gaps_before(count),
            owner=attempt.owner,
            has_peers=log.writers.now.has_peers,
            epoch_offset=log.epochs.now.offset,
            epoch_length=log.epochs.now.length,
            reached_step=reached_step(log, classified.carry),
            after_pause=not attempt.interrupted,
            disruption_counted=classified.disrupted_ms is not None,
            slices_counted_ahead=self._slices.is_counted_after(log.end_ms or attempt.last_step_ms),
        )
        classified.intervals.carry_into(carry, count)
        self._slices.carry_into(carry, NEVER_MS)
        return carry

    def _carry_to_mark(self, index: int) -> Carry:
        classified = self._classified
        marks = classified.marks
        time_ms = marks.times[index]
        reaching = slice(
            bisect_left(self._span_reach, time_ms), bisect_left(self._span_starts, time_ms)
        )
        carry = Carry(
            attempt=classified.attempt.number,
            mid_attempt=True,
            step=marks.steps[index],
            queued_steps=marks.queued.get(index, 0),
            device_clock=classified.attempt.device_clock,
            gaps=classified.gaps_before(index),
            spans=[
                Carry.Span(
                    kind=span.kind,
                    name=span.name,
                    start_ms=span.idle_ms if span.idle_ms > time_ms else 0,
                    end_ms=span.end_ms,
                )
                for span in classified.spans[reaching]
                if span.end_ms >= time_ms
            ],
            saved_ms=self._save_times[bisect_left(self._save_times, time_ms) - 1],
        )
        carry.usual_pace_ms, carry.usual_host_pace_ms = marks.usual.before(time_ms)
        classified.log.carry_into(carry, time_ms)
        classified.intervals.carry_into(carry, index)
        self._slices.carry_into(carry, time_ms)
        return carry
