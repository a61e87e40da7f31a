"""What the ranks' own times in one period show: how uneven they were, and who was late.

Each rank gives its exact sum, and its time in a few steps that all ranks sample alike. The sums
show a rank that is always late. Only the samples show lateness that moves from rank to rank.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, repeat
from statistics import fmean, median_low
from typing import NamedTuple

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import LateRank, RankPeriod

# A rank is late if it exceeds the median rank by this share of a step, and the ranks that are not
# late by half as much.
_LATE_SHARE = 0.1
_MOST_LATE = 16
PICTURE_ROWS = 32

# The own time of each rank in one step.
_Sample = dict[int, int]


class _Sums(NamedTuple):
    """Each is by rank."""

    steps: dict[int, int]
    own_micros: dict[int, int]
    data_micros: dict[int, int]
    hosts: dict[int, str]


def judge(period: RankPeriod) -> None:
    """Fills in all that its `times` show. Their order and repeats change nothing."""
    sums, period.steps = _sums_by_rank(period.times), 0
    means = {rank: sums.own_micros[rank] / steps for rank, steps in sums.steps.items()}
    if len(means) < 2:
        return
    slowest_first = sorted(sorted(means), key=means.__getitem__, reverse=True)
    slowest, usual = slowest_first[0], means[slowest_first[len(means) // 2]]
    period.steps = steps = median_low(sums.steps.values())
    between_starts = 1_000 * (period.last_ms - period.first_ms) / max(steps - 1, 1)
    step_micros = max(means[slowest], between_starts if steps > 1 else 0, 1)
    margin = _LATE_SHARE * step_micros

    samples = _samples_of(period.times, len(means))
    moving = _mean(max(each.values()) - each[slowest] for each in samples)
    period.imbalance_micros = _micros(steps * (means[slowest] - fmean(means.values()) + moving))
    period.ranks_heard, period.ranks = len(means), max(means) + 1
    period.excess_percents = _picture_column(means, period.ranks, usual, step_micros)

    late = _late_ranks(slowest_first, means, sums.hosts, margin)
    period.late_together = 0 if late else sum(own - usual >= margin for own in means.values())
    del period.late[:]
    if late:
        period.late.extend(_describe(late, period, sums, means, samples, margin))


def _sums_by_rank(times: EventBatch.RankTimes) -> _Sums:
    ranks, columns = list(times.ranks), (times.steps, times.own_micros, times.data_micros)
    if len(set(ranks)) == len(ranks):
        steps, own, data = (dict(zip(ranks, column, strict=True)) for column in columns)
        return _Sums(steps, own, data, dict(zip(ranks, times.hosts, strict=True)))
    # A summary came twice, or the job restarted within the period.
    sums = _Sums(defaultdict(int), defaultdict(int), defaultdict(int), {})
    for rank, host, *amounts in sorted(set(zip(ranks, times.hosts, *columns, strict=True))):
        sums.hosts[rank] = host
        for by_rank, amount in zip(sums[:3], amounts, strict=True):
            by_rank[rank] += amount
    return sums


def _samples_of(times: EventBatch.RankTimes, ranks: int) -> list[_Sample]:
    """Of the steps that all ranks have sampled."""
    owners = chain.from_iterable(map(repeat, times.ranks, times.sample_counts))
    entries: Iterable[tuple[int, int, int]]
    entries = zip(times.sample_steps, owners, times.sample_micros, strict=True)
    by_step: dict[int, _Sample] = defaultdict(dict)
    for step, rank, micros in sorted(entries) if len(times.ranks) > ranks else entries:
        by_step[step][rank] = micros
    return [each for each in by_step.values() if len(each) == ranks]


def _late_ranks(
    slowest_first: list[int], means: dict[int, float], hosts: dict[int, str], margin: float
) -> list[int]:
    """The largest group that stands apart, if it is small or is all of one host's ranks."""
    ranks, usual = len(slowest_first), means[slowest_first[len(slowest_first) // 2]]
    few = max(ranks // 8, 2 if ranks >= 8 else 1)
    for count in range(min(ranks // 2, _MOST_LATE), 0, -1):
        group = slowest_first[:count]
        last, following = means[group[-1]], means[slowest_first[count]]
        stands_apart = last - usual >= margin and last - following >= margin / 2
        if stands_apart and (count <= few or _is_one_host(group, hosts)):
            return group
    return []


def _is_one_host(group: list[int], hosts: dict[int, str]) -> bool:
    host = hosts[group[0]]
    return bool(host) and set(group) == {rank for rank in hosts if hosts[rank] == host}


def _describe(
    late: list[int],
    period: RankPeriod,
    sums: _Sums,
    means: dict[int, float],
    samples: list[_Sample],
    margin: float,
) -> Iterable[LateRank]:
    others = means.keys() - late
    usual = fmean([means[rank] for rank in others])
    usual_data = fmean([sums.data_micros[rank] / sums.steps[rank] for rank in others])
    # In each sample: the slowest of the other ranks, and their mean.
    of_others = [list(map(each.__getitem__, others)) for each in samples]
    highest, middle = list(map(max, of_others)), list(map(fmean, of_others))
    uneven = [
        (sample, high)
        for sample, high, mean in zip(samples, highest, middle, strict=True)
        if max(sample.values()) - mean >= margin
    ]
    excess = {rank: means[rank] - usual for rank in late}
    # Without the late ranks, a step would still have waited for the slowest of the others.
    gain = max(max(excess.values()) - (_mean(highest) - _mean(middle)), 0)
    for rank in sorted(late):
        steps = sums.steps[rank]
        yield LateRank(
            rank=rank,
            host=sums.hosts[rank],
            since_ms=period.first_ms,
            until_ms=period.last_ms,
            usual_micros=_micros(steps * usual),
            excess_micros=_micros(steps * excess[rank]),
            data_excess_micros=_micros(sums.data_micros[rank] - steps * usual_data),
            uneven_samples=len(uneven),
            late_samples=sum(sample[rank] > high for sample, high in uneven),
            expected_samples=len(uneven) / (len(others) + 1),
            lost_micros=_micros(period.steps * gain * excess[rank] / sum(excess.values())),
        )


def _picture_column(means: dict[int, float], ranks: int, usual: float, step_micros: float) -> bytes:
    rows = min(ranks, PICTURE_ROWS)
    slowest = [usual] * rows
    for rank, own in means.items():
        if own > slowest[row := rank * rows // ranks]:
            slowest[row] = own
    return bytes(round(100 * (own - usual) / step_micros) for own in slowest)


def _micros(value: float) -> int:
    """Summaries that contradict each other must not overflow a field."""
    return max(min(round(value), 2**50), -(2**50))


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])
