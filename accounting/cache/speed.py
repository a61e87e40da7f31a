"""Runs the stage of speed in two parts: once on what is final, and at each tick on the rest."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter

from goodstream.accounting.cache.codec import decode_rows, encode_rows
from goodstream.accounting.cache.rank_periods import end_of
from goodstream.accounting.cache.timeline import Timeline
from goodstream.accounting.rows import MINUTE_MS, SECOND_MS, Row
from goodstream.accounting.runs.divergence import diverged_stretches
from goodstream.accounting.runs.run import Run
from goodstream.accounting.runs.scheduling import ownerships_of
from goodstream.accounting.speed.picture import with_periods
from goodstream.accounting.speed.slowdowns import Search, points_of
from goodstream.accounting.speed.stragglers import follow, stragglers_of
from goodstream.accounting.states import State
from goodstream.protos.ledger_pb2 import (
    Attempt,
    Lateness,
    LedgerState,
    Owner,
    PaceState,
    RankColumn,
    RankPeriod,
)
from goodstream.protos.snapshot_pb2 import JobSnapshot

# What is final moves on by so much at a time, so that few ticks have to store it anew.
_STRIDE_MS = 10 * MINUTE_MS


def update_speed(state: LedgerState, timeline: Timeline, runs: list[Run]) -> JobSnapshot:
    """Gives the timeline its rows of speed. Returns the snapshot's stragglers and slowdowns."""
    segment_ms, starts_ms = state.segments[0].start_ms, [run.start_ms for run in runs]
    # The rows before the first segment are final. So are all of a run that is about to be closed.
    final_ms = max(segment_ms - segment_ms % _STRIDE_MS, _newest(starts_ms, segment_ms))
    final = _take_final_periods(state, starts_ms, final_ms)
    lateness = Lateness()
    lateness.CopyFrom(state.ranks.lateness)
    provisional = list(_follow(lateness, state.ranks.periods, starts_ms))

    fresh_ms = _fresh_starts(state, runs)
    points = points_of(timeline.recent, state.paced_until_ms)
    for since_ms, until_ms in diverged_stretches(state):
        # Steps on NaNs often take another time.
        points = [each for each in points if each.end_ms <= since_ms or each.start_ms >= until_ms]
    count = bisect_left(points, final_ms, key=attrgetter("start_ms"))
    search = Search(state.pace, decode_rows(state.pace.waiting))
    if final_ms > state.paced_until_ms:
        final += _search(search, points[:count], fresh_ms, final_ms)
        state.pace.waiting, state.paced_until_ms = encode_rows(search.waiting), final_ms
    search.state = PaceState()
    search.state.CopyFrom(state.pace)
    provisional += _search(search, points[count:], fresh_ms, state.as_of_ms)
    provisional += search.judge_all()

    if (changed_ms := timeline.add_speed(final, provisional)) is not None:
        state.history.changed_since_ms = min(state.history.changed_since_ms, changed_ms)
    run, found = runs[-1], JobSnapshot()
    if lateness.run_ms == run.start_ms:
        found.stragglers.extend(stragglers_of(lateness, run.state == State.TRAINING))
        found.ranks_late_together = lateness.late_together
    found.slowdowns.extend(s for s in search.state.slowdowns if s.since >= run.start_ms / SECOND_MS)
    if run.state != State.TRAINING and found.slowdowns and not found.slowdowns[-1].until:
        found.slowdowns[-1].until = search.state.until_ms / SECOND_MS
    return found


def rank_picture(state: LedgerState) -> list[RankColumn]:
    return with_periods(state.ranks.picture, state.ranks.periods)


def _take_final_periods(state: LedgerState, starts_ms: list[int], final_ms: int) -> list[Row]:
    ranks = state.ranks
    count = bisect_right(ranks.periods, final_ms, key=end_of)
    if not count:
        return []
    periods = ranks.periods[:count]
    rows = list(_follow(ranks.lateness, periods, starts_ms))
    picture = with_periods(ranks.picture, periods)
    del ranks.picture[:]
    ranks.picture.extend(picture)
    ranks.closed_until_ms = max(ranks.closed_until_ms, end_of(periods[-1]))
    del ranks.periods[:count]
    return rows


def _follow(
    lateness: Lateness, periods: Iterable[RankPeriod], starts_ms: list[int]
) -> Iterator[Row]:
    for period in periods:
        if period.steps and (run_ms := _newest(starts_ms, period.last_ms)):
            if run_ms != lateness.run_ms:
                lateness.CopyFrom(Lateness(run_ms=run_ms))
            yield from follow(lateness, period)


def _search(search: Search, points: list[Row], fresh_ms: list[int], until_ms: int) -> Iterator[Row]:
    taken = 0
    for since_ms in fresh_ms:
        if search.state.since_ms < since_ms <= until_ms:
            count = bisect_left(points, since_ms, key=attrgetter("start_ms"))
            yield from search.take_in(points[taken:count])
            yield from search.start_afresh(since_ms)
            taken = count
    yield from search.take_in(points[taken:])


def _fresh_starts(state: LedgerState, runs: list[Run]) -> list[int]:
    """When a run began, or its steps were meant to take another time."""
    elastic = (Attempt.SLICE_DOWN, Attempt.SCALE_UP)
    times_ms = [run.start_ms for run in runs]
    times_ms += [each.start_ms for each in state.attempts if each.trigger in elastic]
    for (_, before), (since_ms, owner) in pairwise(ownerships_of(state)):
        if _is_planned_change(before, owner):
            times_ms.append(since_ms)
    return sorted(times_ms)


def _is_planned_change(before: Owner, after: Owner) -> bool:
    fixed = attrgetter("chips", "accelerator_type", "batch_size")
    # Tokens that are counted are a mean, which moves a little.
    has_same_tokens = math.isclose(before.tokens_per_step, after.tokens_per_step, rel_tol=0.04)
    return fixed(before) != fixed(after) or not has_same_tokens


def _newest(times_ms: list[int], until_ms: int) -> int:
    """Of sorted times, the last up to that one. Zero if there is none."""
    count = bisect_right(times_ms, until_ms)
    return times_ms[count - 1] if count else 0
