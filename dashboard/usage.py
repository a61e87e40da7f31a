"""The view of a period's usage, which is also the fleet's view of a period."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from goodstream.analysis.grouping import KEYS, LABEL, Keys, order_for, parse_keys, usage_by
from goodstream.analysis.hosts import HostRow, failing_hosts
from goodstream.analysis.past import Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.usage import Hours, JobDay, Usage
from goodstream.analysis.usage_notes import Overview
from goodstream.analysis.words import format_hours, in_words, known_cause
from goodstream.common.periods import Period, parse_time
from goodstream.dashboard.charts import Column, stacked_chart

_DAY_SECONDS = 86_400
# Of a day's width, on each side of its column.
_GAP_SECONDS = _DAY_SECONDS // 12
# A shorter axis would be marked in hours.
_FEWEST_DAYS = 7
_CAUSES_IN_A_TOOLTIP = 3
_MOST_ROWS = 2_000


@dataclass(frozen=True)
class UsageView:
    title: str
    period: Period
    keys: Keys
    # All that the jobs can be grouped by.
    groupings: list[str]
    groups: list[Usage]
    total: Usage
    has_prices: bool
    # Those that have had a hardware failure, or may have.
    hosts: list[HostRow]
    chart: Markup
    notes: list[str]

    @property
    def by(self) -> str:
        return ",".join(self.keys)


def usage_view(title: str, past: Past, period: Period, by: str | None, prices: Prices) -> UsageView:
    """With no grouping, it takes the label that tells the jobs apart, or else the job."""
    overview = Overview(past, period, prices)
    days, total = list(overview.days), overview.total()
    labels = sorted(overview.label_keys)
    telling = (k for k in labels if len({e.labels[k] for e in days if k in e.labels}) > 1)
    keys = parse_keys(by) if by else (next((LABEL + key for key in telling), "job"),)
    groups = heapq.nsmallest(_MOST_ROWS + 1, usage_by(days, keys, prices), key=order_for(keys))
    notes = list(overview.notes(keys))
    if groups[_MOST_ROWS:]:
        notes.append(f"Only {_MOST_ROWS:,} rows are shown. `goodstream usage --csv` has all.")
    return UsageView(
        title,
        period,
        keys,
        [*KEYS, *(LABEL + key for key in labels)],
        groups[:_MOST_ROWS],
        total,
        bool(prices),
        failing_hosts(days),
        _chart(days, total) if total.main_hours.lost else Markup(),
        notes,
    )


def costliest_causes(hours: Hours) -> list[str]:
    """Without those that would not show in a goodput with one decimal."""
    causes = sorted(hours.by_cause, key=lambda cause: (-hours.by_cause[cause], cause))
    return [cause for cause in causes if hours.by_cause[cause] > hours.total / 2_000]


def _chart(days: Sequence[JobDay], total: Usage) -> Markup:
    by_day: dict[str, Hours] = defaultdict(Hours)
    for each in days:
        usage = each.usage
        by_day[each.day].add(usage.chip_hours if total.chip_hours.total else usage.main_hours)
    order = {cause: place for place, cause in enumerate(costliest_causes(total.main_hours))}
    columns = [_column(day, by_day[day], total.unit, order) for day in sorted(by_day)]
    start, end = columns[0].start - _GAP_SECONDS, columns[-1].end + _GAP_SECONDS
    span = min(start, end - _FEWEST_DAYS * _DAY_SECONDS), end
    return stacked_chart(columns, f"Lost {total.unit} by day", "{:,g}".format, span=span)


def _column(day: str, hours: Hours, unit: str, order: dict[str, int]) -> Column:
    midnight = parse_time(day)
    causes = sorted(hours.by_cause, key=lambda cause: order.get(cause, len(order)))
    lines = [f"{day}: {format_hours(hours.lost)} {unit} lost"]
    lines += [
        f"{in_words(cause)} {format_hours(hours.by_cause[cause])}"
        for cause in costliest_causes(hours)[:_CAUSES_IN_A_TOOLTIP]
    ]
    return Column(
        midnight + _GAP_SECONDS,
        midnight + _DAY_SECONDS - _GAP_SECONDS,
        [(known_cause(cause), hours.by_cause[cause]) for cause in causes],
        "\n".join(lines),
    )
