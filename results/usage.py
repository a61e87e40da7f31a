"""Chip-hours in a period, from hourly totals. A job that gives no chips counts as one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from goodstream.protos.periods import Period
from goodstream.results.totals import Hour, seconds_of

PRODUCTIVE = "PRODUCTIVE"
NO_FAILURE = "(no failure)"
NO_LABEL = "(none)"
LABEL = "label:"


@dataclass
class Usage:
    """One group's. All time is in chip-hours."""

    group: str
    chip_hours: float = 0
    by_cause: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_reason: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    disruptions: int = 0
    lacks_chips: bool = False

    @property
    def lost_chip_hours(self) -> float:
        return sum(self.by_cause.values())

    @property
    def goodput_percent(self) -> float:
        return max(100 - 100 * self.lost_chip_hours / self.chip_hours, 0) if self.chip_hours else 0

    def add(self, other: "Usage") -> None:
        self.chip_hours += other.chip_hours
        for own, others in (self.by_cause, other.by_cause), (self.by_reason, other.by_reason):
            for name, hours in others.items():
                own[name] += hours
        self.disruptions += other.disruptions
        self.lacks_chips |= other.lacks_chips

    def as_dict(self) -> dict[str, str | float]:
        return {
            "group": self.group,
            "chip_hours": round(self.chip_hours, 6),
            "lost_chip_hours": round(self.lost_chip_hours, 6),
            "goodput_percent": round(self.goodput_percent, 4),
        }


@dataclass(frozen=True)
class JobDay:
    """A job's usage in a day, for as long as it kept its labels."""

    job: str
    # As 2026-01-31.
    day: str
    labels: dict[str, str]
    usage: Usage


def job_days(hours: Sequence[Hour], period: Period) -> list[JobDay]:
    """Of one job's hours in order. Of one that the period divides, it takes a share by length."""
    if not hours:
        return []
    first, last = seconds_of(hours[0]["started_at"]), seconds_of(hours[-1]["ended_at"])
    is_inside = period.since <= first and last <= period.until
    days: list[JobDay] = []
    day = labels = None
    for hour in hours:
        share = 1 if is_inside else _share(hour, period)
        if not share:
            continue
        if hour["labels"] != labels or not hour["started_at"].startswith(day):
            day, labels = hour["started_at"].partition("T")[0], hour["labels"]
            usage = Usage(hour["job"])
            by_cause, by_reason = usage.by_cause, usage.by_reason
            named = {label["key"]: label["value"] for label in labels}
            days.append(JobDay(hour["job"], day, named, usage))
        weight = share * (hour["chips"] or 1) / 3_600
        usage.chip_hours += weight * hour["elapsed_seconds"]
        usage.lacks_chips |= not hour["chips"]
        usage.disruptions += round(share * hour["disruptions"])
        for each in hour["badput"]:
            by_cause[each["cause"]] += weight * each["seconds"]
        if failures := hour["failures"]:
            # Time that the job leaves out of elapsed time is not lost to a failure either.
            lost = hour["elapsed_seconds"] - hour["productive_seconds"]
            weight *= min(lost / (sum(each["seconds"] for each in failures) or 1), 1)
            for each in failures:
                by_reason[each["reason"]] += weight * each["seconds"]
    for own in days:
        names = own.job, *own.labels.values(), *own.usage.by_cause, *own.usage.by_reason
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a name in it is not text")
    return days


def check_grouping(by: str) -> str:
    if by in ("job", "cause", "reason") or (by.startswith(LABEL) and by != LABEL):
        return by
    raise ValueError(f"{by!r} is not job, cause, reason or label:KEY")


def total_of(days: Iterable[JobDay], group: str = "") -> Usage:
    total = Usage(group)
    for each in days:
        total.add(each.usage)
    return total


def usage_by(days: Sequence[JobDay], by: str) -> list[Usage]:
    """The most lost first. However they are grouped, they add up to the same."""
    if by == "cause":
        groups = _by_cause(total_of(days))
    elif by == "reason":
        groups = _by_reason(total_of(days))
    else:
        members = defaultdict(list)
        key = by.removeprefix(LABEL)
        for each in days:
            members[each.job if by == "job" else each.labels.get(key, NO_LABEL)].append(each)
        groups = [total_of(own, group) for group, own in members.items()]
    groups = [each for each in groups if each.chip_hours]
    return sorted(groups, key=lambda each: (-round(each.lost_chip_hours, 6), each.group))


def _by_cause(total: Usage) -> list[Usage]:
    lost = [Usage(cause, hours, {cause: hours}) for cause, hours in total.by_cause.items()]
    return [*lost, Usage(PRODUCTIVE, max(total.chip_hours - total.lost_chip_hours, 0))]


def _by_reason(total: Usage) -> list[Usage]:
    groups = [Usage(why, hours, {"": hours}) for why, hours in total.by_reason.items()]
    failed = sum(total.by_reason.values())
    otherwise_lost = {"": max(total.lost_chip_hours - failed, 0)}
    return [*groups, Usage(NO_FAILURE, max(total.chip_hours - failed, 0), otherwise_lost)]


def _share(hour: Hour, period: Period) -> float:
    start, end = seconds_of(hour["started_at"]), seconds_of(hour["ended_at"])
    return max(min(end, period.until) - max(start, period.since), 0) / (end - start)
