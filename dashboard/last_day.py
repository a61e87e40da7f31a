"""The fleet's last day, as `usage` has it, for the fleet's page and for `/metrics`."""

from typing import NamedTuple

from goodstream.analysis.hosts import HostRow, failing_hosts
from goodstream.analysis.past import Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.usage import Usage
from goodstream.analysis.usage_notes import Overview
from goodstream.common.periods import Period


class LastDay(NamedTuple):
    total: Usage
    has_prices: bool
    hosts: list[HostRow]


def last_day(past: Past, now: float, prices: Prices) -> LastDay:
    overview = Overview(past, Period(max(now - 86_400, 0)), prices)
    days = list(overview.days)
    return LastDay(overview.total(), bool(prices), failing_hosts(days))
