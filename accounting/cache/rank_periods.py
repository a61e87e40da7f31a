"""Keeps the ranks' summaries for as long as more may come for the same period."""

from goodstream.accounting.events.compact import Event, to_ms
from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.speed.ranks import judge
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import RankPeriod, RanksState

# Two hours of a few ranks, half an hour of 64, or one period of 4,096.
_MAX_BYTES = 400_000
# Only the periods of a job that records no steps pile up.
_MAX_PERIODS = 2_000


def take_in_summaries(state: RanksState, as_of_ms: int) -> list[int]:
    """Those of the inbox that are dated by then. Returns the times of those that came too late."""
    if not state.inbox:
        return []
    periods = {(each.cell_ms, each.length_ms): each for each in state.periods}
    changed: dict[tuple[int, int], RankPeriod] = {}
    later: list[Event] = []
    late_ms = []
    for event in state.inbox:
        # Rounded down, as the trainer does to find the period.
        time_ms, length_ms = event.time_micros // 1_000, event.rank_times.period_seconds * SECOND_MS
        if time_ms > as_of_ms:
            later.append(event)
        elif time_ms < state.closed_until_ms:
            late_ms.append(to_ms(event.time_micros))
        else:
            key = time_ms - time_ms % length_ms, length_ms
            if key not in periods:
                periods[key] = state.periods.add(cell_ms=key[0], length_ms=key[1], first_ms=time_ms)
            period = changed[key] = periods[key]
            period.first_ms = min(period.first_ms, time_ms)
            period.last_ms = max(period.last_ms, time_ms + event.duration_micros // 1_000)
            _merge(period, event.rank_times)
    del state.inbox[:]
    state.inbox.extend(later)
    for period in changed.values():
        judge(period)
    state.periods.sort(key=lambda each: (end_of(each), each.length_ms))
    _close_oldest(state)
    return late_ms


def _merge(period: RankPeriod, times: EventBatch.RankTimes) -> None:
    """If one rank gives the times of all, the others do not know it, and measure their own."""
    if times.are_given and not period.times.are_given:
        period.ClearField("times")
    if times.are_given or not period.times.are_given:
        period.times.MergeFrom(times)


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
