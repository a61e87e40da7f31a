"""Names a rank once it has been late again and again, and says what that cost."""

import math
from collections.abc import Iterator

from goodstream.accounting.categories import IMBALANCE, STRAGGLER_PREFIX
from goodstream.accounting.rows import SECOND_MS, Row
from goodstream.protos.ledger_pb2 import Lateness, LateRank, RankPeriod
from goodstream.protos.snapshot_pb2 import Straggler

# To be named, a rank must have been the late one in so many sampled steps, in this share of those
# in which any rank was late, and by so many standard deviations more often than chance explains.
_LEAST_SAMPLES = 10
_LEAST_SHARE = 0.75
_LEAST_DEVIATIONS = 4
_MOST_NAMED = 64
_SUMMED = (
    *("usual_micros", "excess_micros", "data_excess_micros", "lost_micros"),
    *("uneven_samples", "late_samples", "expected_samples"),
)


def follow(lateness: Lateness, period: RankPeriod) -> Iterator[Row]:
    """Takes in the next period that has steps. Gives the rows of what was lost in it."""
    # Any amount at all shows that ranks were measured.
    yield Row(period.first_ms, period.last_ms, max(period.imbalance_micros // 1_000, 1), IMBALANCE)
    # The ranks that are missing may yet send, and the late one may be among them.
    is_whole = period.ranks_heard >= lateness.ranks_heard
    lateness.ranks_heard = period.ranks_heard
    if is_whole:
        lateness.late_together = period.late_together
    if not (period.late or lateness.streaks):
        return
    earlier = {(each.rank, each.host): each for each in lateness.streaks}
    streaks = []
    for late in period.late:
        streak = _joined(earlier.pop((late.rank, late.host), None), late)
        if streak.is_named:
            yield from _charge(lateness, late)
        elif _is_beyond_chance(streak):
            streak.is_named = True
            yield from _charge(lateness, streak)
        streaks.append(streak)
    if not is_whole:
        streaks += earlier.values()
    del lateness.streaks[:]
    lateness.streaks.extend(streaks)


def stragglers_of(lateness: Lateness, is_training: bool) -> list[Straggler]:
    """The costliest first."""
    still_late = {(each.rank, each.host) for each in lateness.streaks if each.is_named}
    found = [
        Straggler(
            rank=each.rank,
            host=each.host,
            phase="data" if 2 * each.data_excess_micros > each.excess_micros else "compute",
            since=each.since_ms / SECOND_MS,
            until=each.until_ms / SECOND_MS,
            excess_percent=round(100 * each.excess_micros / max(each.usual_micros, 1), 1),
            lost_seconds=each.lost_micros // 1_000 / SECOND_MS,
        )
        for each in lateness.stragglers
    ]
    for each in found:
        if is_training and (each.rank, each.host) in still_late:
            each.ClearField("until")
    return sorted(found, key=lambda each: (-each.lost_seconds, each.rank, each.host))


def _joined(earlier: LateRank | None, late: LateRank) -> LateRank:
    joined = LateRank()
    joined.CopyFrom(earlier or late)
    if earlier:
        joined.until_ms = late.until_ms
        for name in _SUMMED:
            total = getattr(earlier, name) + getattr(late, name)
            setattr(joined, name, max(min(total, 2**62), -(2**62)))
    return joined


def _is_beyond_chance(streak: LateRank) -> bool:
    late, uneven, expected = streak.late_samples, streak.uneven_samples, streak.expected_samples
    if late < max(_LEAST_SAMPLES, _LEAST_SHARE * uneven):
        return False
    return late - expected >= _LEAST_DEVIATIONS * math.sqrt(expected * (1 - expected / uneven))


def _charge(lateness: Lateness, late: LateRank) -> Iterator[Row]:
    named = lateness.stragglers
    known = next((each for each in named if (each.rank, each.host) == (late.rank, late.host)), None)
    if known:
        known.CopyFrom(_joined(known, late))
    elif len(named) < _MOST_NAMED:
        named.append(late)
    else:
        return
    category = f"{STRAGGLER_PREFIX}{late.rank} {late.host}"
    yield Row(late.since_ms, late.until_ms, late.lost_micros // 1_000, category)
