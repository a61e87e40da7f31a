"""A trainer's hourly totals as its usage by day."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, TypeVar

from goodstream.analysis.usage import Interruption, JobDay, Usage
from goodstream.common.causes import Cause
from goodstream.common.periods import Period
from goodstream.common.reasons import Reason
from goodstream.storage.totals import Hour, seconds_of

Number = TypeVar("Number", int, float)

_OUTAGE = Cause.RECOVERY.value
_MOST_IN_AN_HOUR = 3_600
_MOST_HOURS = 1e15


def job_days(hours: Sequence[Hour], period: Period) -> list[JobDay]:
    """Of one job's hours in order. Of one that the period divides, it takes a share by length."""
    if not hours:
        return []
    first, last = seconds_of(hours[0]["started_at"]), seconds_of(hours[-1]["ended_at"])
    is_inside = period.since <= first and last <= period.until
    days: list[JobDay] = []
    for (day, pairs, accelerator_type, scheduler_id, _), group in groupby(hours, _owner_and_day):
        own, labels = list(group), {pair["key"]: pair["value"] for pair in pairs}
        since, until = seconds_of(own[0]["started_at"]), seconds_of(own[-1]["ended_at"])
        span = max(since, period.since), min(until, period.until)
        if span[0] >= span[1]:
            continue
        usage = Usage()
        for hour in own:
            if share := 1 if is_inside else _share(hour, period):
                _add_hour(usage, hour, share)
                if hour["disruptions"] or hour.get("interruptions"):
                    usage.interruptions += _interruptions(hour, Period() if share == 1 else period)
        days.append(
            JobDay(own[0]["job"], day, labels, accelerator_type, usage, "", scheduler_id, span)
        )
    for each in days:
        _check(each)
    return days


def _owner_and_day(hour: Hour) -> tuple[str, list[dict[str, str]], str, str, str]:
    day = hour["started_at"].partition("T")[0]
    scheduler_id, attempt = hour.get("scheduler_id", ""), hour.get("scheduler_attempt", "")
    return day, hour["labels"], hour["accelerator_type"], scheduler_id, attempt


def _add_hour(usage: Usage, hour: Hour, share: float) -> None:
    chips, elapsed, productive = hour["chips"], hour["elapsed_seconds"], hour["productive_seconds"]
    hours = usage.chip_hours if chips else usage.hours_without_chips
    weight = share * (chips or 1) / 3_600
    hours.total += weight * elapsed
    usage.running_hours += share * elapsed / 3_600
    usage.disruptions += round(share * hour["disruptions"])
    # The first totals had none of these columns.
    if uncharged := hour.get("uncharged_seconds"):
        hours.uncharged += weight * uncharged if hour.get("has_goodput", True) else 0
        usage.queued_hours += share * hour.get("queued_seconds", 0) / 3_600
    if not hour.get("has_goodput", True):
        return
    if hour.get("goodput_is_upper_bound"):
        usage.goodput_is_upper_bound = True
    hours.productive += weight * productive
    hours.lost += weight * (elapsed - productive)
    if hour.get("slow_seconds") or hour.get("imbalance_seconds"):
        costs = hour["stragglers"]
        # They are three views of much the same time.
        views = hour["slow_seconds"], hour["imbalance_seconds"], sum(e["seconds"] for e in costs)
        hours.slow += weight * min(max(seconds or 0 for seconds in views), productive)
        for each in costs:
            host = each["host"]
            hours.by_straggler[host] = hours.by_straggler.get(host, 0) + weight * each["seconds"]
    by_cause = hours.by_cause
    for each in hour["badput"]:
        cause, seconds = each["cause"], each["seconds"]
        by_cause[cause] = by_cause.get(cause, 0) + weight * seconds
        if cause == _OUTAGE:
            usage.running_hours -= share * seconds / 3_600
    if failures := hour["failures"]:
        # Time that the job leaves out of elapsed time is not lost to a failure either.
        weight *= min((elapsed - productive) / (sum(each["seconds"] for each in failures) or 1), 1)
        for each in failures:
            reason = each["reason"]
            hours.by_reason[reason] = hours.by_reason.get(reason, 0) + weight * each["seconds"]


def _interruptions(hour: Hour, period: Period) -> list[Interruption]:
    job, kind = hour["job"], hour["accelerator_type"]
    if "interruptions" in hour:
        found = [
            Interruption(
                job,
                seconds_of(each["at"]),
                each["reason"],
                each["host"],
                _number(each["rank"], int),
                accelerator_type=kind,
                lost_chip_hours=_number(each["lost_chip_hours"], float),
                recovery_seconds=_number(each["recovery_seconds"], float),
            )
            for each in hour["interruptions"]
        ]
    else:
        # The first totals only count them.
        counted = Interruption(job, seconds_of(hour["started_at"]), Reason.UNKNOWN.value)
        found = [counted] * min(hour["disruptions"], _MOST_IN_AN_HOUR)
    return [each for each in found if period.since <= each.at < period.until]


def _number(value: Any, kind: Callable[[Any], Number]) -> Number | None:
    return None if value is None else kind(value)


def _check(day: JobDay) -> None:
    names = [day.job, day.accelerator_type, day.scheduler_id, *day.labels, *day.labels.values()]
    names += [text for each in day.usage.interruptions for text in (each.reason, each.host)]
    for each in day.usage.chip_hours, day.usage.hours_without_chips:
        names += [*each.by_cause, *each.by_reason, *each.by_straggler]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a name in it is not text")
    usage = day.usage
    numbers = [
        usage.chip_hours.total,
        usage.chip_hours.lost,
        usage.chip_hours.slow,
        usage.chip_hours.straggling,
        usage.hours_without_chips.straggling,
        usage.running_hours,
        usage.queued_hours,
    ]
    numbers += [
        n or 0 for e in usage.interruptions for n in (e.recovery_seconds, e.lost_chip_hours)
    ]
    if not sum(map(abs, numbers)) < _MOST_HOURS:
        raise ValueError("a number in it is out of range")


def _share(hour: Hour, period: Period) -> float:
    start, end = seconds_of(hour["started_at"]), seconds_of(hour["ended_at"])
    return max(min(end, period.until) - max(start, period.since), 0) / (end - start)
