"""Chip-hours, queue time and interruptions. Time on an unknown number of chips is kept apart."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from goodstream.protos.snapshot_pb2 import EarlierRun, Figures

PRODUCTIVE = "PRODUCTIVE"
NO_STEPS = "NO_STEPS_RECORDED"
# A millisecond of one chip still shows.
_DECIMALS = 9

Row = dict[str, str | float | None]


@dataclass(slots=True)
class Hours:
    """Chip-hours, or plain hours. A run with no goodput has neither productive nor lost ones."""

    total: float = 0
    productive: float = 0
    lost: float = 0
    # An outage that counts against goodput, though no chips are known to have been held in it.
    uncharged: float = 0
    # The part of the total that is of jobs which only their scheduler knows.
    unmonitored: float = 0
    # The part of the productive ones that slowdowns or uneven ranks took.
    slow: float = 0
    # What stragglers cost, by their hosts.
    by_straggler: dict[str, float] = field(default_factory=dict)
    by_cause: dict[str, float] = field(default_factory=dict)
    by_reason: dict[str, float] = field(default_factory=dict)

    @property
    def straggling(self) -> float:
        return sum(self.by_straggler.values())

    def add(self, other: "Hours", share: float = 1) -> None:
        if not (other.total or other.uncharged or other.by_straggler):
            return
        self.total += share * other.total
        self.productive += share * other.productive
        self.lost += share * other.lost
        self.uncharged += share * other.uncharged
        self.unmonitored += share * other.unmonitored
        self.slow += share * other.slow
        for own, others in (
            (self.by_cause, other.by_cause),
            (self.by_reason, other.by_reason),
            (self.by_straggler, other.by_straggler),
        ):
            for name, hours in others.items():
                own[name] = own.get(name, 0) + share * hours

    def scale(self, factor: float) -> None:
        """Goodput stays as it is."""
        copy = Hours()
        copy.add(self)
        self.add(copy, factor - 1)


class Interruption(NamedTuple):
    """A job's failure or preemption. What is not known is None, or empty.

    Attributes:
        hosts: all that the job had then, as a scheduler lists them.
        recovery_seconds: until its next step, or for a job without steps, its next start.
    """

    job: str
    at: float
    reason: str
    host: str = ""
    rank: int | None = None
    hosts: str = ""
    accelerator_type: str = ""
    lost_chip_hours: float | None = None
    recovery_seconds: float | None = None


@dataclass(slots=True)
class Usage:
    """One group's. `key` has its value for each key that it was grouped by."""

    key: tuple[str, ...] = ()
    chip_hours: Hours = field(default_factory=Hours)
    hours_without_chips: Hours = field(default_factory=Hours)
    disruptions: int = 0
    goodput_is_upper_bound: bool = False
    # Wall time, however many chips each job had or waited for.
    running_hours: float = 0
    queued_hours: float = 0
    interruptions: list[Interruption] = field(default_factory=list)
    # Of `chip_hours`. They are NaN if any of those has no price.
    cost: float = 0
    lost_cost: float = 0

    @classmethod
    def of(cls, figures: Figures | EarlierRun) -> "Usage":
        """With only the hours and the disruptions."""
        both = figures.chip_hours, figures.hours_without_chips
        chips, others = (Hours(h.total, h.productive, h.lost, h.uncharged) for h in both)
        return cls((), chips, others, figures.disruptions, figures.goodput_is_upper_bound)

    @property
    def group(self) -> str:
        return ",".join(self.key)

    @property
    def main_hours(self) -> Hours:
        """Hours cannot be weighed against chip-hours, so they count only where there are none."""
        return self.chip_hours if self.chip_hours.total else self.hours_without_chips

    @property
    def has_uncharged(self) -> bool:
        return bool(self.chip_hours.uncharged or self.hours_without_chips.uncharged)

    @property
    def is_empty(self) -> bool:
        has_time = self.main_hours.total > 10**-_DECIMALS or self.queued_hours
        return not (has_time or self.has_uncharged or self.interruptions or self.has_stragglers)

    @property
    def has_stragglers(self) -> bool:
        return bool(self.chip_hours.by_straggler or self.hours_without_chips.by_straggler)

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

    @property
    def monitored_percent(self) -> float | None:
        hours = self.main_hours
        return max(100 * (1 - hours.unmonitored / hours.total), 0) if hours.total else None

    @property
    def mean_hours_between_interruptions(self) -> float | None:
        has_both = self.interruptions and self.running_hours
        return self.running_hours / len(self.interruptions) if has_both else None

    @property
    def mean_hours_to_recover(self) -> float | None:
        times = [e.recovery_seconds for e in self.interruptions if e.recovery_seconds is not None]
        return sum(times) / len(times) / 3_600 if times else None

    @property
    def costs(self) -> tuple[float | None, float | None]:
        """Of all the chip-hours, and of the lost ones."""
        if math.isnan(self.cost) or (self.hours_without_chips.total and not self.chip_hours.total):
            return None, None
        return self.cost, self.lost_cost

    def add(self, other: "Usage", share: float = 1) -> None:
        """Only the hours and the costs can be divided into a share."""
        self.chip_hours.add(other.chip_hours, share)
        self.hours_without_chips.add(other.hours_without_chips, share)
        self.goodput_is_upper_bound |= other.goodput_is_upper_bound
        self.running_hours += share * other.running_hours
        self.queued_hours += share * other.queued_hours
        self.cost += share * other.cost
        self.lost_cost += share * other.lost_cost
        self.disruptions += other.disruptions
        self.interruptions += other.interruptions

    def as_dict(self, with_costs: bool = False) -> Row:
        row: Row = {
            "group": self.group,
            "chip_hours": rounded(self.chip_hours.total),
            "lost_chip_hours": rounded(self.chip_hours.lost),
            "slow_chip_hours": rounded(self.chip_hours.slow),
            "goodput_percent": rounded(self.goodput_percent, 4),
            "goodput_is_upper_bound": self.goodput_is_upper_bound,
            "hours_without_chips": rounded(self.hours_without_chips.total),
            "lost_hours_without_chips": rounded(self.hours_without_chips.lost),
            "queued_hours": rounded(self.queued_hours),
            "interruptions": len(self.interruptions),
            "mean_hours_between_interruptions": rounded(self.mean_hours_between_interruptions),
            "mean_hours_to_recover": rounded(self.mean_hours_to_recover),
            "monitored_percent": rounded(self.monitored_percent, 4),
        }
        if with_costs:
            row["cost"], row["lost_cost"] = map(rounded, self.costs)
        return row


@dataclass(slots=True)
class JobDay:
    """A job's usage in a day, for as long as it kept its labels and its allocation.

    Attributes:
        day: as 2026-01-31.
        hosts: as a scheduler lists them. Its chips were spread evenly over them.
        span: for a trainer's job, the time that it covers.
    """

    job: str
    day: str
    labels: Mapping[str, str]
    accelerator_type: str
    usage: Usage
    hosts: str = ""
    scheduler_id: str = ""
    span: tuple[float, float] = (0, 0)


def total_of(usages: Iterable[Usage], *key: str) -> Usage:
    total = Usage(key)
    for each in usages:
        total.add(each)
    return total


def most_lost_first(usage: Usage) -> tuple[float, ...]:
    chips, others = usage.chip_hours, usage.hours_without_chips
    return -round(chips.lost, 6), -round(others.lost, 6), -chips.unmonitored


def rounded(number: float | None, decimals: int = _DECIMALS) -> float | None:
    return number and round(number, decimals)
