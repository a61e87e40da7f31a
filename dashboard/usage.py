"""The view of a period's usage, which is also the fleet's view of a period."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from goodstream.analysis.fixes import Fix, first_fixes
from goodstream.analysis.grouping import (
    KEYS,
    KEYS_OF_TIME,
    LABEL,
    PARTS,
    Filters,
    Keys,
    can_combine,
    order_for,
    parse_keys,
    usage_by,
    where,
)
from goodstream.analysis.hosts import HostRow, failing_hosts
from goodstream.analysis.past import Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.usage import Hours, Interruption, JobDay, Usage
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
_MOST_OUTAGES, _MOST_OUTAGES_OF_ONE = 10, 200
# These keys select a share of a job's losses.
_DIVIDING = KEYS_OF_TIME | {"host"}
# The labels that are likeliest to name a team.
_TEAMS = ("team", "account", "namespace")


@dataclass(frozen=True)
class UsageView:
    title: str
    period: Period
    filters: Filters
    keys: Keys
    # All that the jobs can be grouped by.
    groupings: list[str]
    groups: list[Usage]
    total: Usage
    # The total's parts, in their order.
    parts: list[Usage]
    fixes: list[Fix]
    # The costliest.
    outages: list[Interruption]
    has_prices: bool
    # Those that have had a hardware failure, or may have.
    hosts: list[HostRow]
    chart: Markup
    notes: list[str]

    @property
    def by(self) -> str:
        return ",".join(self.keys)

    @property
    def is_whole(self) -> bool:
        """Whether it has all of its jobs' time, and so a goodput."""
        return KEYS_OF_TIME.isdisjoint(self.filters)

    @property
    def has_whole_groups(self) -> bool:
        return self.is_whole and KEYS_OF_TIME.isdisjoint(self.keys)

    def filters_of(self, group: Usage) -> Filters:
        return dict(zip(self.keys, group.key, strict=True))


def usage_view(
    title: str,
    past: Past,
    period: Period,
    by: str | None,
    prices: Prices,
    filters: Filters | None = None,
) -> UsageView:
    filters = filters or {}
    overview = Overview(past, period, prices, filters)
    days, total = list(overview.days), overview.total()
    labels = sorted(overview.label_keys)
    keys = parse_keys(by, filters) if by else (_next_key(days, labels, filters),)
    groups = heapq.nsmallest(_MOST_ROWS + 1, usage_by(days, keys, prices), key=order_for(keys))
    notes = list(overview.notes(keys))
    if "host" in filters:
        notes.append(
            "A host has an even share of its jobs' chip-hours. What its failures and its slow "
            "ranks cost those jobs in all is listed below."
        )
    if groups[_MOST_ROWS:]:
        notes.append(f"Only {_MOST_ROWS:,} rows are shown. `goodstream usage --csv` has all.")
    others = [key for key in (*KEYS, *(LABEL + key for key in labels)) if key not in filters]
    parts = {each.group: each for each in usage_by(days, ("part",), prices)}
    hosts = _hosts(past, period, filters, days)
    is_of_one = "job" in filters or "host" in filters
    return UsageView(
        title,
        period,
        filters,
        keys,
        [key for key in others if can_combine([key, *filters])],
        groups[:_MOST_ROWS],
        total,
        [parts.get(name, Usage((name,))) for name in PARTS],
        first_fixes(days, hosts, prices) if _DIVIDING.isdisjoint(filters) else [],
        heapq.nlargest(
            _MOST_OUTAGES_OF_ONE if is_of_one else _MOST_OUTAGES,
            total.interruptions,
            key=lambda each: (each.lost_chip_hours or 0, each.recovery_seconds or 0, each.at),
        ),
        bool(prices),
        hosts,
        _chart(days, total) if total.main_hours.lost else Markup(),
        notes,
    )


def _next_key(days: Sequence[JobDay], labels: list[str], filters: Filters) -> str:
    """The way down is from the fleet to a team, to a job, and to its causes."""
    if "job" in filters:
        return "day" if {"cause", "reason"} & filters.keys() else "cause"
    if "host" not in filters and not any(key.startswith(LABEL) for key in filters):
        for key in (*_TEAMS, *labels):
            if len({each.labels[key] for each in days if key in each.labels}) > 1:
                return LABEL + key
    return "job"


def _hosts(past: Past, period: Period, filters: Filters, days: list[JobDay]) -> list[HostRow]:
    """A host is judged by all of its hours, and beside the other hosts."""
    if filters.get("part") in ("queued", "unmonitored", "productive"):
        return []
    of_jobs = {key: filters[key] for key in filters.keys() - _DIVIDING}
    if of_jobs != filters:
        days = list(where(past.job_days(period), of_jobs))
    only = filters.get("host")
    return [each for each in failing_hosts(days) if only in (None, each.usage.group)]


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
