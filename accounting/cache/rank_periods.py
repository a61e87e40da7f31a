"""Keeps the ranks' summaries for as long as more may come for the same period."""

from collections import defaultdict

from goodstream.accounting.events.compact import Event, to_ms
from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.speed.ranks import judge
from goodstream.protos.ledger_pb2 import RankPeriod, RanksState

# Two hours of a few ranks, half an hour of 64, or one period of 4,096.
_MAX_BYTES = 400_000
# Only the periods of a job that records no steps pile up.
_MAX_PERIODS = 2_000


def take_in_summaries(state: RanksState, new: list[Event], as_of_ms: int) -> list[int]:
    """Returns the times of those that came too late. Those dated ahead wait in its inbox."""
    if not (new or state.inbox):
        return []
    by_period: dict[tuple[int, int], list[tuple[int, Event]]] = defaultdict(list)
    later, late_ms, closed_until_ms = [], [], state.closed_until_ms
    for event in *state.inbox, *new:
        # Rounded down, as the trainer does to find the period.
        time_ms, length_ms = event.time_micros // 1_000, event.rank_times.period_seconds * SECOND_MS
        if time_ms > as_of_ms:
            later.append(event)
        elif time_ms < closed_until_ms:
            late_ms.append(to_ms(event.time_micros))
        else:
            by_period[time_ms - time_ms % length_ms, length_ms].append((time_ms, event))
    known = {(each.cell_ms, each.length_ms): each for each in state.periods}
    for (cell_ms, length_ms), summaries in by_period.items():
        period = known.get((cell_ms, length_ms)) or state.periods.add(
            cell_ms=cell_ms, length_ms=length_ms, first_ms=cell_ms + length_ms
        )
        _merge(period, summaries)
        judge(period)
    del state.inbox[:]
    state.inbox.extend(later)
    state.periods.sort(key=lambda each: (end_of(each), each.length_ms))
    _close_oldest(state)
    return late_ms


def _merge(period: RankPeriod, summaries: list[tuple[int, Event]]) -> None:
    """If one rank gives the times of all, the others do not know it, and measure their own."""
    period.first_ms = min(period.first_ms, *(ms for ms, _ in summaries))
    ends_ms = (ms + event.duration_micros // 1_000 for ms, event in summaries)
    period.last_ms = max(period.last_ms, *ends_ms)
    offered = [event.rank_times for _, event in summaries]
    given = [times for times in offered if times.are_given]
    if given and not period.times.are_given:
        period.ClearField("times")
    merged = period.times
    for times in given if given or merged.are_given else offered:
        merged.MergeFrom(times)


def end_of(period: RankPeriod) -> int:
    return period.cell_ms + period.length_ms


def _close_oldest(state: RanksState) -> None:
    """Their verdicts stay. No summary that comes in the order of time is ever too late."""
    newest_ms = max((each.first_ms for each in state.periods), default=0)
    size = 0
    for period in reversed(state.periods):
        size += period.times.ByteSize()
        if size > _MAX_BYTES and end_of(period) <= newest_ms:
            period.ClearField("times")
            state.closed_until_ms = max(state.closed_until_ms, end_of(period))
    del state.periods[:-_MAX_PERIODS]
