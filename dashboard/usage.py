"""The view of a period's usage, which is also the fleet's view of a period."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from goodstream.dashboard.charts import Column, stacked_chart
from goodstream.protos.periods import Period, parse_time
from goodstream.results.past import BucketPast, Past
from goodstream.results.usage import LABEL, JobDay, Usage, total_of, usage_by
from goodstream.results.usage_notes import usage_notes
from goodstream.results.words import format_hours, in_words, known_cause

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
    return UsageView(
        title,
        period,
        by,
        ["job", "cause", "reason", *(LABEL + key for key in keys)],
        usage_by(days, by),
        total_of(days),
        _chart(days) if days else Markup(),
        list(usage_notes(days, period, past.begins(), by, isinstance(past, BucketPast))),
    )


def costliest_causes(usage: Usage) -> list[str]:
    """Without those that would not show in a goodput with one decimal."""
    causes = sorted(usage.by_cause, key=lambda cause: (-usage.by_cause[cause], cause))
    return [cause for cause in causes if usage.by_cause[cause] > usage.chip_hours / 2_000]


def _chart(days: Sequence[JobDay]) -> Markup:
    by_day = defaultdict(list)
    for each in days:
        by_day[each.day].append(each)
    order = {cause: place for place, cause in enumerate(costliest_causes(total_of(days)))}
    columns = [_column(total_of(by_day[day], day), order) for day in sorted(by_day)]
    start, end = columns[0].start - _GAP_SECONDS, columns[-1].end + _GAP_SECONDS
    span = min(start, end - _FEWEST_DAYS * _DAY_SECONDS), end
    return stacked_chart(columns, "Lost chip-hours by day", "{:,g}".format, span=span)


def _column(usage: Usage, order: dict[str, int]) -> Column:
    midnight = parse_time(usage.group)
    causes = sorted(usage.by_cause, key=lambda cause: order.get(cause, len(order)))
    lines = [f"{usage.group}: {format_hours(usage.lost_chip_hours)} chip-hours lost"]
    lines += [
        f"{in_words(cause)} {format_hours(usage.by_cause[cause])}"
        for cause in costliest_causes(usage)[:_CAUSES_IN_A_TOOLTIP]
    ]
    return Column(
        midnight + _GAP_SECONDS,
        midnight + _DAY_SECONDS - _GAP_SECONDS,
        [(known_cause(cause), usage.by_cause[cause]) for cause in causes],
        "\n".join(lines),
    )
