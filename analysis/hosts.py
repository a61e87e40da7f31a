"""Which hosts have more hardware failures than their share of the hours explains."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from goodstream.analysis.grouping import UNKNOWN, usage_by
from goodstream.analysis.usage import JobDay, Row, Usage, most_lost_first, rounded
from goodstream.common.hosts import hosts_in
from goodstream.common.reasons import Reason

# How often a cluster of sound hosts may have one of them named.
_FALSE_ALARMS = 0.05


class HostRow(NamedTuple):
    """Attributes:

    failures: those of hardware that are known to be this host's.
    suspected: those of jobs that it was in, where nothing says which host failed.
    expected: how many of both its hours explain. None if no scheduler has told its hours.
    """

    usage: Usage
    failures: int
    suspected: int
    expected: float | None
    fails_too_often: bool

    def as_dict(self) -> Row:
        return {
            "hardware_failures": self.failures,
            "suspected_failures": self.suspected,
            "expected_failures": rounded(self.expected, 4),
            "fails_too_often": self.fails_too_often,
        }


def failing_hosts(days: Sequence[JobDay]) -> list[HostRow]:
    """Those that have held a job up, have had a hardware failure, or may have."""
    reasons = {each.reason for day in days for each in day.usage.interruptions}
    if Reason.HARDWARE not in reasons and not any(day.usage.has_stragglers for day in days):
        return []
    hosts = judge_hosts(list(usage_by(days, ("host",))))
    return [each for each in hosts if each.failures or each.suspected or each.usage.has_stragglers]


def judge_hosts(groups: Sequence[Usage]) -> list[HostRow]:
    """Of usage by host. The likeliest to be at fault come first."""
    certain, suspected, sizes = Counter[str](), Counter[str](), Counter[int]()
    for each in (each for group in groups for each in group.interruptions):
        if each.reason == Reason.HARDWARE:
            hosts = [each.host] if each.host else hosts_in(each.hosts)
            (certain if each.host else suspected).update(hosts)
            sizes[len(hosts)] += 1
    known = [each for each in groups if each.group != UNKNOWN]
    has_chips = any(each.chip_hours.total for each in known)
    hours = {e.group: (e.chip_hours if has_chips else e.hours_without_chips).total for e in known}
    all_hours, rows = sum(hours.values()), []
    for group in groups:
        host, expected, is_outlier = group.group, None, False
        if hours.get(host):
            share = hours[host] / all_hours
            expected = sum(count * min(size * share, 1) for size, count in sizes.items())
            chance = _chance_of_at_least(certain[host] + suspected[host], expected, sizes.total())
            is_outlier = chance * len(known) < _FALSE_ALARMS
        rows.append(HostRow(group, certain[host], suspected[host], expected, is_outlier))
    return sorted(rows, key=_worst_first)


def _worst_first(row: HostRow) -> tuple[object, ...]:
    usage, faults = row.usage, (-row.failures, -row.suspected, -len(row.usage.interruptions))
    return (
        usage.group == UNKNOWN,
        not row.fails_too_often,
        faults,
        (-usage.chip_hours.straggling, -usage.hours_without_chips.straggling),
        most_lost_first(usage),
        usage.key,
    )


def _chance_of_at_least(count: int, expected: float, failures: int) -> float:
    """If each of the failures were as likely as the others to involve the host."""
    if count <= expected or expected >= failures:
        return 1
    chance = expected / failures
    return sum(
        math.exp(
            math.lgamma(failures + 1)
            - math.lgamma(k + 1)
            - math.lgamma(failures - k + 1)
            + k * math.log(chance)
            + (failures - k) * math.log1p(-chance)
        )
        for k in range(count, failures + 1)
    )
