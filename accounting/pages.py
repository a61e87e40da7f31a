"""Classifies the facts from one page on, and finds the points at which a later tick can resume.

Resuming is what keeps a tick cheap: it starts from the newest page, or from the page into which
a late event fell. The pages depend on the facts alone, never on when they arrived, so a stream
and a replay come to the same rows.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

from goodstream.accounting import facts as kinds
from goodstream.accounting.attempts import AttemptLog, split_attempts
from goodstream.accounting.classify import ClassifiedAttempt, Ending
from goodstream.accounting.facts import Fact
from goodstream.accounting.intervals import LOOK_AHEAD, LOOK_BACK, WARM_UP
from goodstream.accounting.measures import SliceShares, async_loading, counts
from goodstream.accounting.rows import FINE_MS, MINUTE_MS, Row, merge, partition
from goodstream.accounting.spans import NEVER_MS
from goodstream.accounting.states import State
from goodstream.accounting.stretches import first_in_each_cell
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
    resumed_log = None
    if resumed is not None:
        resumed_log = AttemptLog(page.start_ms, resumed.trigger)
        resumed_log.load_edges = [page.start_ms - 1] * carry.loading
        # A repeat of the step before may share the page's first millisecond.
        at_start = (page.start_ms, kinds.STEP)
        first, last = bisect_left(facts, at_start), bisect_left(facts, (*at_start, carry.step))
        facts = facts[:first] + facts[last:]
    logs = split_attempts(facts, resumed_log, is_first=not carry.attempt and resumed is None)
    result = Classification()
    for index, log in enumerate(logs):
        attempt = Attempt(number=carry.attempt, start_ms=log.start_ms, trigger=log.trigger)
        if resumed is not None and log is resumed_log:
            attempt.CopyFrom(resumed)
        if index + 1 < len(logs):
            ending = Ending(logs[index + 1].start_ms, is_restart=True)
        else:
            ending = present(attempt.start_ms)
        classified = ClassifiedAttempt(log, attempt, carry, ending)
        pager = _Pager(classified)
        if log.starts_cleanly:
            result.page_starts.append(
                PageStart(log.start_ms, log.start_ms, partial(_identity, carry))
            )
        result.page_starts += pager.page_starts
        result.rows += pager.rows()
        result.attempts.append(attempt)
        result.state, result.recent_paces_ms = classified.state, classified.recent_paces_ms
        carry = pager.carry_to_next_attempt()
    result.saved_ms = carry.saved_ms
    return result


def _pop_before(newest_first: list[Row], time_ms: int) -> list[Row]:
    """Takes out what lies before a time. Only a span that encloses steps has to be split."""
    taken = []
    while newest_first and newest_first[-1].start_ms < time_ms:
        taken.append(newest_first.pop())
    taken, overhang = partition(taken, time_ms)
    newest_first += overhang
    return taken


def _identity(carry: Carry) -> Carry:
    return carry


class _Pager:
    """Divides one classified attempt into pages, at the first step of each minute."""

    def __init__(self, classified: ClassifiedAttempt) -> None:
        self._classified = classified
        self._slices = SliceShares(classified)
        saves = classified.log.timed_values(kinds.SAVE)
        self._save_times = [classified.carry.saved_ms, *(time_ms for time_ms, _ in saves)]
        preemptions = classified.log.timed_values(kinds.PREEMPTION)
        self._preempted_ms = min((time_ms for time_ms, _ in preemptions), default=NEVER_MS)
        self._span_starts = [span.start_ms for span in classified.spans]
        self._span_reach = list(accumulate((span.end_ms for span in classified.spans), max))
        times = classified.log.step_times
        # Compilation is judged on an attempt's first intervals, so they stay in one page.
        first = 1 if classified.carry.mid_attempt else WARM_UP + LOOK_BACK
        self._breaks = [index for index in first_in_each_cell(times, MINUTE_MS) if index >= first]
        self.page_starts = list(self._find_page_starts())

    def _find_page_starts(self) -> Iterator[PageStart]:
        times = self._classified.log.step_times
        known_ms = [0, *accumulate((span.known_ms for span in self._classified.spans), max)]
        for index in self._breaks:
            if index + LOOK_AHEAD < len(times):
                ahead_ms = times[index + LOOK_AHEAD]
                until_ms = max(ahead_ms, known_ms[bisect_left(self._span_starts, ahead_ms)])
                if until_ms != NEVER_MS:
                    yield PageStart(times[index], until_ms, partial(self._carry_to_step, index))

    def rows(self) -> list[Row]:
        classified = self._classified
        log = classified.log
        rows_left = sorted(classified.rows + counts(classified), reverse=True)
        edges = [log.start_ms, *(log.step_times[index] for index in self._breaks), NEVER_MS]
        paged: list[Row] = []
        for start_ms, next_ms in pairwise(edges):
            page = _pop_before(rows_left, next_ms)
            end_ms = min(next_ms, classified.end_ms)
            page += async_loading(classified, start_ms, end_ms, page)
            page += self._slices.rows(start_ms, end_ms)
            paged += page if len(page) <= _MAX_EXACT_ROWS else merge(page, FINE_MS)
        return paged

    def carry_to_next_attempt(self) -> Carry:
        classified = self._classified
        carry = Carry(
            attempt=classified.attempt.number + 1,
            typical_ms=classified.typical_ms,
            saved_ms=self._save_times[-1],
        )
        self._slices.carry_into(carry, NEVER_MS)
        return carry

    def _carry_to_step(self, index: int) -> Carry:
        classified = self._classified
        time_ms = classified.log.step_times[index]
        work_ms, steps = classified.intervals.before(index)
        reaching = slice(
            bisect_left(self._span_reach, time_ms), bisect_left(self._span_starts, time_ms)
        )
        carry = Carry(
            attempt=classified.attempt.number,
            mid_attempt=True,
            step=classified.log.step_numbers[index],
            interval_work_ms=work_ms,
            interval_steps=steps,
            spans=[
                Carry.Span(kind=span.kind, name=span.name, end_ms=span.end_ms)
                for span in classified.spans[reaching]
                if span.end_ms >= time_ms
            ],
            loading=bool(bisect_left(classified.log.load_edges, time_ms) % 2),
            preempted=classified.carry.preempted or self._preempted_ms < time_ms,
            saved_ms=self._save_times[bisect_left(self._save_times, time_ms) - 1],
        )
        self._slices.carry_into(carry, time_ms)
        return carry
