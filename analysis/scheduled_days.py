"""Usage by the scheduler's books, with what trainers say of how those chip-hours were spent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from goodstream.accounting.allocations.history import Span, Stop, running, stops_of, waiting
from goodstream.accounting.allocations.join import SLACK_SECONDS
from goodstream.accounting.allocations.store import Allocation, Allocations, is_known_as, until_of
from goodstream.analysis.usage import Hours, Interruption, JobDay, Usage
from goodstream.common.hosts import pod_id
from goodstream.common.periods import Period
from goodstream.common.reasons import Reason
from goodstream.storage import layout

_DAY_SECONDS = 86_400


def with_allocations(
    days: Sequence[JobDay], allocations: Allocations, period: Period
) -> Iterator[JobDay]:
    """Trainers' jobs first, and then each job that only its scheduler knows."""
    unmatched = defaultdict(list)
    for each in days:
        unmatched[each.scheduler_id].append(each)
    claimed_ids, joined, unmonitored = allocations.ids_for(unmatched), [], []
    for job in (job for job_id in claimed_ids for job in allocations.of(job_id)):
        if own := _take_days(unmatched, job):
            joined += _joined(job, own, period)
        else:
            unmonitored += scheduled_days(job, period)
    yield from sorted([*joined, *(e for own in unmatched.values() for e in own)], key=_job_of)
    yield from unmonitored
    for job in allocations.jobs(without_ids=set(claimed_ids)):
        yield from scheduled_days(job, period)


def scheduled_days(job: Sequence[Allocation], period: Period) -> list[JobDay]:
    """Of one job, as if no trainer had told of it."""
    days: dict[tuple[str, str, str], JobDay] = {}
    last = job[-1]
    name, labels, has_chips = last.job, last.labels, any(e.chips for e in job)

    def usage_on(day: str, of: Allocation) -> Usage:
        key = day, of.hosts, of.accelerator_type
        if key not in days:
            days[key] = JobDay(name, day, labels, of.accelerator_type, Usage(), of.hosts)
        return days[key].usage

    for each in job:
        if each.started and each.chips:
            for day, hours in _by_day([(each.started, until_of(each))], period):
                charged = usage_on(day, each).chip_hours
                charged.total = charged.unmonitored = charged.total + each.chips * hours
    spans = running(job)
    for day, hours in _by_day(spans, period):
        usage = usage_on(day, last)
        usage.running_hours += hours
        if not has_chips:
            plain = usage.hours_without_chips
            plain.total = plain.unmonitored = plain.total + hours
    for day, hours in _by_day(waiting(job, spans), period):
        usage_on(day, last).queued_hours += hours
    for stop in stops_of(job):
        if stop.cause.failure.reason != Reason.CANCELLED and period.since < stop.at <= period.until:
            usage = usage_on(_day((stop.at - 1) // _DAY_SECONDS), stop.cause)
            usage.interruptions.append(_interruption(stop))
            usage.disruptions += 1
    return list(days.values())


def _interruption(stop: Stop) -> Interruption:
    cause = stop.cause
    return Interruption(
        cause.job,
        stop.at,
        cause.failure.reason,
        cause.failure.host,
        hosts=cause.hosts,
        accelerator_type=cause.accelerator_type,
        recovery_seconds=stop.restarted_at and stop.restarted_at - stop.at,
    )


def _take_days(unmatched: dict[str, list[JobDay]], job: list[Allocation]) -> list[JobDay]:
    """Takes out the trainers' days that lie in the job."""
    taken = []
    for each in job:
        since, until = (
            each.submitted - SLACK_SECONDS,
            (each.ended or Period().until) + SLACK_SECONDS,
        )
        for scheduler_id in unmatched.keys() & set(each.pod_ids or [each.id]):
            days = unmatched[scheduler_id]
            taken += [day for day in days if since < day.span[1] and day.span[0] < until]
            days[:] = [day for day in days if not (since < day.span[1] and day.span[0] < until)]
    return taken


def _joined(job: list[Allocation], own: list[JobDay], period: Period) -> list[JobDay]:
    """The scheduler says how many chip-hours there were, and the trainers' days fit into them."""
    heard = int(max(day.span[1] for day in own))
    for each in job:
        if each.started and not each.ended:
            each.seen = max(each.seen, heard)
    names = {day.job for day in own}
    name = own[0].job if len(names) == 1 else job[-1].job
    stops = [_placed(stop, day, job) for day in own for stop in day.usage.interruptions]
    held_on, told_on = defaultdict(list), defaultdict(list)
    for day in scheduled_days(job, period):
        day.job, day.labels = (
            name,
            {**day.labels, **own[-1].labels} if len(names) == 1 else day.labels,
        )
        day.usage.chip_hours.unmonitored = day.usage.hours_without_chips.unmonitored = 0
        unseen = [stop for stop in day.usage.interruptions if not _was_seen(stop, stops, job)]
        day.usage.interruptions = [stop._replace(job=name) for stop in unseen]
        day.usage.disruptions = len(unseen)
        held_on[day.day].append(day)
    for day in own:
        day.labels = {**job[-1].labels, **day.labels}
        day.usage.interruptions = [_placed(stop, day, job) for stop in day.usage.interruptions]
        told_on[day.day].append(day)
    return [
        each for day in sorted({*held_on, *told_on}) for each in _fit(held_on[day], told_on[day])
    ]


def _fit(held: list[JobDay], told: list[JobDay]) -> Iterator[JobDay]:
    """Of one day. What the trainers do not cover stays, as time with no steps."""
    has_chips = any(each.usage.chip_hours.total for each in held)

    def hours_of(day: JobDay) -> Hours:
        return day.usage.chip_hours if has_chips else day.usage.hours_without_chips

    total, covered = (sum(hours_of(each).total for each in days) for days in (held, told))
    # A process outlives its record a little, and trainers that share chips may each count all.
    scale = min(total / covered, 1) if covered else 1
    for day in told:
        usage = day.usage
        usage.queued_hours = usage.running_hours = 0
        if not has_chips and total and usage.chip_hours.total:
            # The cluster does not track its chips, so the trainer knows better.
            total = 0
        elif scale < 1:
            scaled = Hours()
            scaled.add(hours_of(day), scale)
            setattr(usage, "chip_hours" if has_chips else "hours_without_chips", scaled)
        shares = [(e, hours_of(e).total / total) for e in held if total and hours_of(e).total]
        for index, (place, share) in enumerate(shares or [(day, 1)]):
            part = Usage()
            part.add(usage, share)
            if share != 1 and not index:
                part.disruptions, part.interruptions = usage.disruptions, usage.interruptions
            kind = place.accelerator_type or day.accelerator_type
            yield replace(day, usage=part, hosts=place.hosts, accelerator_type=kind)
    for day in held:
        hours_of(day).total *= max(1 - covered / total, 0) if total else 0
        if told and not day.accelerator_type:
            day.accelerator_type = told[-1].accelerator_type
        yield day


def _placed(stop: Interruption, day: JobDay, job: list[Allocation]) -> Interruption:
    """With the job's hosts then. A trainer in a pod knows only the pod's name."""
    for each in reversed(job):
        if 0 < each.started <= stop.at + SLACK_SECONDS:
            if stop.host and pod_id("", stop.host) in each.pod_ids:
                return stop._replace(host=each.hosts, hosts=each.hosts)
            if not each.pod_ids and is_known_as(each, day.scheduler_id):
                return stop._replace(hosts=each.hosts)
    return stop


def _was_seen(stop: Interruption, told: list[Interruption], job: list[Allocation]) -> bool:
    """Whether a trainer has an interruption in the allocations that ended with that one."""
    began = max((e.started for e in job if 0 < e.started < stop.at <= until_of(e)), default=stop.at)
    restarted = stop.at + min(stop.recovery_seconds or _DAY_SECONDS, 120)
    return any(began <= each.at <= restarted for each in told)


def _by_day(spans: list[Span], period: Period) -> Iterator[tuple[str, float]]:
    for since, until in spans:
        since, until = max(since, period.since), min(until, period.until)
        while since < until:
            number = int(since // _DAY_SECONDS)
            end = min((number + 1) * _DAY_SECONDS, until)
            yield _day(number), (end - since) / 3_600
            since = end


@lru_cache(2**12)
def _day(number: int) -> str:
    return layout.day_of(number * _DAY_SECONDS)


def _job_of(day: JobDay) -> str:
    return day.job
