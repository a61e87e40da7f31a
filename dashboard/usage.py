"""The view of a period's usage, which is also the fleet's view of a period."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from goodstream.analysis.past import Past
from goodstream.analysis.usage import LABEL, Hours, JobDay, Usage, total_of, usage_by
from goodstream.analysis.usage_notes import usage_notes
from goodstream.analysis.words import format_hours, in_words, known_cause
from goodstream.common.periods import Period, parse_time
from goodstream.dashboard.charts import Column, stacked_chart

_DAY_SECONDS = 86_400
# Of a day's width, on each side of its column.
_GAP_SECONDS = _DAY_SECONDS // 12
# A shorter axis would be marked in hours.
_FEWEST_DAYS = 7
_CAUSES_IN_A_TOOLTIP = 3


@dataclass(frozen=True)
class UsageView:
    title: str
    period: Period
    by: str
    # All that the jobs can be grouped by.
    groupings: list[str]
    groups: list[Usage]
    total: Usage
    chart: Markup
    notes: list[str]


def usage_view(title: str, past: Past, period: Period, by: str | None) -> UsageView:
    """With no grouping, it takes the label that tells the jobs apart, or else the job."""
    days = past.job_days(period)
    keys = sorted({key for each in days for key in each.labels})
    if by is None:
        telling = (k for k in keys if len({e.labels[k] for e in days if k in e.labels}) > 1)
        by = next((LABEL + key for key in telling), "job")
    total = total_of(each.usage for each in days)
    return UsageView(
        title,
        period,
        by,
        ["job", "cause", "reason", *(LABEL + key for key in keys)],
        usage_by(days, by),
        total,
        _chart(days, total) if days else Markup(),
        list(usage_notes(past, days, period, by)),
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
