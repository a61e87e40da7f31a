"""Chip-hours in a period, from hourly totals. Time on an unknown number of chips is kept apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from goodstream.common.periods import Period
from goodstream.protos.snapshot_pb2 import EarlierRun, Figures
from goodstream.storage.totals import Hour, seconds_of

PRODUCTIVE = "PRODUCTIVE"
NO_STEPS = "NO_STEPS_RECORDED"
NO_FAILURE = "(no failure)"
NO_LABEL = "(none)"
LABEL = "label:"
# A millisecond of one chip still shows.
_DECIMALS = 9


@dataclass
class Hours:
    """Chip-hours, or plain hours. A run with no goodput has neither productive nor lost ones."""

    total: float = 0
    productive: float = 0
    lost: float = 0
    # An outage that counts against goodput, though no chips are known to have been held in it.
    uncharged: float = 0
    by_cause: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_reason: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: "Hours") -> None:
        self.total += other.total
        self.productive += other.productive
        self.lost += other.lost
        self.uncharged += other.uncharged
        for own, others in (self.by_cause, other.by_cause), (self.by_reason, other.by_reason):
            for name, hours in others.items():
                own[name] += hours


@dataclass
class Usage:
    """One group's."""

    group: str = ""
    chip_hours: Hours = field(default_factory=Hours)
    hours_without_chips: Hours = field(default_factory=Hours)
    disruptions: int = 0
    goodput_is_upper_bound: bool = False

    @classmethod
    def of(cls, figures: Figures | EarlierRun) -> "Usage":
        """Without causes and reasons."""
        both = figures.chip_hours, figures.hours_without_chips
        chips, others = (Hours(h.total, h.productive, h.lost, h.uncharged) for h in both)
        return cls("", chips, others, figures.disruptions, figures.goodput_is_upper_bound)

    @property
    def main_hours(self) -> Hours:
        """Hours cannot be weighed against chip-hours, so they count only where there are none."""
        return self.chip_hours if self.chip_hours.total else self.hours_without_chips

    @property
    def has_uncharged(self) -> bool:
        return bool(self.chip_hours.uncharged or self.hours_without_chips.uncharged)

    @property
    def is_empty(self) -> bool:
        return round(self.main_hours.total, _DECIMALS) <= 0 and not self.has_uncharged

    @property
    def unit(self) -> str:
        """That of `main_hours`."""
        return "chip-hours" if self.chip_hours.total else "hours"

    @property
    def goodput_percent(self) -> float | None:
        for hours in self.chip_hours, self.hours_without_chips:
            if measured := hours.productive + hours.lost + hours.uncharged:
                return 100 * hours.productive / measured
        return None

    def add(self, other: "Usage") -> None:
        self.chip_hours.add(other.chip_hours)
        self.hours_without_chips.add(other.hours_without_chips)
        self.disruptions += other.disruptions
        self.goodput_is_upper_bound |= other.goodput_is_upper_bound

    def as_dict(self) -> dict[str, str | float | None]:
        percent = self.goodput_percent
        return {
            "group": self.group,
            "chip_hours": round(self.chip_hours.total, _DECIMALS),
            "lost_chip_hours": round(self.chip_hours.lost, _DECIMALS),
            "goodput_percent": None if percent is None else round(percent, 4),
            "goodput_is_upper_bound": self.goodput_is_upper_bound,
            "hours_without_chips": round(self.hours_without_chips.total, _DECIMALS),
            "lost_hours_without_chips": round(self.hours_without_chips.lost, _DECIMALS),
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
            named = {label["key"]: label["value"] for label in labels}
            days.append(JobDay(hour["job"], day, named, Usage(hour["job"])))
        _add_hour(days[-1].usage, hour, share)
    for own in days:
        names = [own.job, *own.labels.values()]
        for each in own.usage.chip_hours, own.usage.hours_without_chips:
            names += [*each.by_cause, *each.by_reason]
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a name in it is not text")
    return days


def _add_hour(usage: Usage, hour: Hour, share: float) -> None:
    chips, elapsed, productive = hour["chips"], hour["elapsed_seconds"], hour["productive_seconds"]
    hours = usage.chip_hours if chips else usage.hours_without_chips
    weight = share * (chips or 1) / 3_600
    hours.total += weight * elapsed
    usage.disruptions += round(share * hour["disruptions"])
    # The first totals had none of these columns.
    hours.uncharged += weight * hour.get("uncharged_seconds", 0)
    if not hour.get("has_goodput", True):
        return
    if hour.get("goodput_is_upper_bound"):
        usage.goodput_is_upper_bound = True
    hours.productive += weight * productive
    hours.lost += weight * (elapsed - productive)
    by_cause = hours.by_cause
    for each in hour["badput"]:
        by_cause[each["cause"]] += weight * each["seconds"]
    if failures := hour["failures"]:
        # Time that the job leaves out of elapsed time is not lost to a failure either.
        weight *= min((elapsed - productive) / (sum(each["seconds"] for each in failures) or 1), 1)
        for each in failures:
            hours.by_reason[each["reason"]] += weight * each["seconds"]


def check_grouping(by: str) -> str:
    if "," in by:
        raise ValueError(f"{by!r} has several keys, and usage is grouped by one at a time")
    if by in ("job", "cause", "reason") or (by.startswith(LABEL) and by != LABEL):
        return by
    raise ValueError(f"{by!r} is not job, cause, reason or label:KEY")


def total_of(usages: Iterable[Usage], group: str = "") -> Usage:
    total = Usage(group)
    for each in usages:
        total.add(each)
    return total


def usage_by(days: Sequence[JobDay], by: str) -> list[Usage]:
    """The most lost first. However they are grouped, they add up to the same."""
    if by in ("cause", "reason"):
        total = total_of(each.usage for each in days)
        groups = _divided(total, _by_cause if by == "cause" else _by_reason)
    else:
        members = defaultdict(list)
        key = by.removeprefix(LABEL)
        for each in days:
            members[each.job if by == "job" else each.labels.get(key, NO_LABEL)].append(each.usage)
        groups = [total_of(own, group) for group, own in members.items()]
    groups = [each for each in groups if not each.is_empty]
    return sorted(groups, key=lambda each: (most_lost_first(each), each.group))


def most_lost_first(usage: Usage) -> tuple[float, float]:
    return -round(usage.chip_hours.lost, 6), -round(usage.hours_without_chips.lost, 6)


def _divided(total: Usage, divide: Callable[[Hours], dict[str, Hours]]) -> list[Usage]:
    chips, others = divide(total.chip_hours), divide(total.hours_without_chips)
    groups = [Usage(k, chips.get(k, Hours()), others.get(k, Hours())) for k in chips | others]
    for group in groups:
        has_work = group.group in (PRODUCTIVE, NO_FAILURE)
        group.goodput_is_upper_bound = has_work and total.goodput_is_upper_bound
    return groups


def _by_cause(whole: Hours) -> dict[str, Hours]:
    parts = {cause: Hours(hours, lost=hours) for cause, hours in whole.by_cause.items()}
    parts[PRODUCTIVE] = Hours(whole.productive, whole.productive)
    return parts | _without_steps(whole)


def _by_reason(whole: Hours) -> dict[str, Hours]:
    parts = {reason: Hours(hours, lost=hours) for reason, hours in whole.by_reason.items()}
    otherwise_lost = max(whole.lost - sum(whole.by_reason.values()), 0)
    parts[NO_FAILURE] = Hours(whole.productive + otherwise_lost, whole.productive, otherwise_lost)
    return parts | _without_steps(whole)


def _without_steps(whole: Hours) -> dict[str, Hours]:
    rest = whole.total - whole.productive - whole.lost
    # Less is an error of rounding.
    return {NO_STEPS: Hours(rest)} if rest > 1e-9 * whole.total else {}


def _share(hour: Hour, period: Period) -> float:
    start, end = seconds_of(hour["started_at"]), seconds_of(hour["ended_at"])
    return max(min(end, period.until) - max(start, period.since), 0) / (end - start)
