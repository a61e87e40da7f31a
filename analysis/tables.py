"""The rows of `usage` and `failures`, as JSON, CSV and Python have them."""

import math
from collections.abc import Iterable, Iterator

from goodstream.analysis.grouping import Keys, usage_by
from goodstream.analysis.hosts import HostRow, judge_hosts
from goodstream.analysis.prices import Prices
from goodstream.analysis.usage import Interruption, JobDay, Row, Usage, rounded
from goodstream.common.formatting import format_time


def usage_rows(days: Iterable[JobDay], keys: Keys, prices: Prices) -> Iterator[Row]:
    groups = usage_by(days, keys, prices)
    if keys == ("host",):
        return (_host_row(each, prices) for each in judge_hosts(list(groups)))
    return (_usage_row(each, keys, prices) for each in groups)


def usage_columns(keys: Keys, prices: Prices) -> list[str]:
    if keys == ("host",):
        return list(_host_row(HostRow(Usage(), 0, 0, None, False), prices))
    return list(_usage_row(Usage(keys), keys, prices))


def _usage_row(usage: Usage, keys: Keys, prices: Prices) -> Row:
    row = usage.as_dict(with_costs=bool(prices))
    if "host" in keys:
        row["straggler_chip_hours"] = rounded(usage.chip_hours.straggling)
        row["straggler_hours_without_chips"] = rounded(usage.hours_without_chips.straggling)
    if keys[1:]:
        row.update(zip(keys, usage.key, strict=True))
    return row


def _host_row(host: HostRow, prices: Prices) -> Row:
    return _usage_row(host.usage, ("host",), prices) | host.as_dict()


def failure_rows(days: Iterable[JobDay], prices: Prices) -> list[Row]:
    """Oldest first."""
    found = [each for day in days for each in day.usage.interruptions]
    return [failure_row(each, prices) for each in sorted(found, key=lambda e: (e.at, e.job))]


def cost_of(failure: Interruption, prices: Prices) -> float | None:
    lost = failure.lost_chip_hours
    cost = prices.cost(lost, failure.accelerator_type) if prices and lost is not None else math.nan
    return None if math.isnan(cost) else rounded(cost)


def failure_row(failure: Interruption, prices: Prices) -> Row:
    lost, recovery = failure.lost_chip_hours, failure.recovery_seconds
    return {
        "job": failure.job,
        "time": format_time(failure.at).replace(" ", "T") + "Z",
        "reason": failure.reason,
        "host": failure.host or None,
        "rank": failure.rank,
        "lost_chip_hours": rounded(lost),
        "cost": cost_of(failure, prices),
        "hours_to_recover": rounded(recovery and recovery / 3_600),
        "hosts": failure.hosts or None,
    }
