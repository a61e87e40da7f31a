"""Usage by the scheduler's books, with what trainers say of how those chip-hours were spent."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from goodstream.accounting.allocations.history import Span, Stop, running, stops_of, waiting
from goodstream.accounting.allocations.join import SLACK_SECONDS
from goodstream.accounting.allocations.store import Allocation, Allocations, goes_on, until_of
from goodstream.analysis.usage import Interruption, JobDay, Usage
from goodstream.common.hosts import pod_id
from goodstream.common.periods import Period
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
        if stop.is_interruption and period.since < stop.at <= period.until:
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
    """Takes out the trainers' days that lie in the job. Its records may lack an attempt."""
    taken: list[JobDay] = []
    newest = max(map(until_of, job))
    for each in job:
        until = math.inf if goes_on(each, newest) else until_of(each)
        for scheduler_id in unmatched.keys() & set(each.pod_ids or [each.id]):
            days, unmatched[scheduler_id] = unmatched[scheduler_id], []
            for day in days:
                (taken if _lies_in(day, each, until) else unmatched[scheduler_id]).append(day)
    return taken


def _lies_in(day: JobDay, allocation: Allocation, until: float) -> bool:
    first, last = day.span
    if not day.usage.main_hours.total:
        # It is the wait between two allocations.
        return allocation.submitted - SLACK_SECONDS < last and first < until + SLACK_SECONDS
    overlap = min(last, until + 1) - max(first, allocation.started)
    return bool(allocation.started) and overlap > min(SLACK_SECONDS, (last - first) / 2)


def _joined(job: list[Allocation], own: list[JobDay], period: Period) -> list[JobDay]:
    """The scheduler says how many chip-hours there were, and the trainers' days fit into them."""
    heard, newest = int(max(day.span[1] for day in own)), max(map(until_of, job))
    for each in job:
        if each.started and goes_on(each, newest):
            each.seen = max(each.seen, heard)
    held_on, told_on = defaultdict(list), defaultdict(list)
    for day in own:
        day.labels = {**job[-1].labels, **day.labels}
        day.usage.interruptions = [_placed(stop, job) for stop in day.usage.interruptions]
        for hours in day.usage.chip_hours, day.usage.hours_without_chips:
            hours.by_straggler = _by_node(hours.by_straggler, job)
        told_on[day.day].append(day)
    stops = [stop for day in own for stop in day.usage.interruptions]
    has_one_trainer = len({day.job for day in own}) == 1
    for day in scheduled_days(job, period):
        if has_one_trainer:
            day.job, day.labels = own[-1].job, own[-1].labels
        usage = day.usage
        usage.chip_hours.unmonitored = usage.hours_without_chips.unmonitored = 0
        unseen = [stop for stop in usage.interruptions if not _was_seen(stop, stops, job)]
        usage.interruptions = [stop._replace(job=day.job) for stop in unseen]
        usage.disruptions = len(unseen)
        day.accelerator_type = day.accelerator_type or own[-1].accelerator_type
        held_on[day.day].append(day)
    days = sorted({*held_on, *told_on})
    return [each for day in days for each in _fit(held_on[day], told_on[day])]


def _fit(held: list[JobDay], told: list[JobDay]) -> Iterator[JobDay]:
    """Of one day. What the trainers do not cover stays, as time with no steps."""
    has_chips = any(each.usage.chip_hours.total for each in held)
    hours_of = attrgetter("usage.chip_hours" if has_chips else "usage.hours_without_chips")
    total, covered = (sum(hours_of(each).total for each in days) for days in (held, told))
    if total and not has_chips and any(each.usage.chip_hours.total for each in told):
        # The cluster does not track its chips, so only the trainers' count stands.
        covered = total
    places = [(each, hours_of(each).total / total) for each in held if hours_of(each).total]
    for day in told:
        day.usage.queued_hours = day.usage.running_hours = 0
        if covered > total:
            # A process outlives its record a little, and those that share chips may each count all.
            hours_of(day).scale(total / covered)
        yield from _spread(day, places) if places else [day]
    for day, _ in places:
        hours_of(day).scale(max(1 - covered / total, 0))
    yield from held


def _spread(day: JobDay, places: list[tuple[JobDay, float]]) -> Iterator[JobDay]:
    """A trainer's day over the hosts that its job had in it, each with its share."""
    whole = replace(day.usage, disruptions=0, interruptions=[])
    for index, (place, share) in enumerate(places):
        part = Usage()
        part.add(whole, share)
        if not index:
            part.disruptions, part.interruptions = day.usage.disruptions, day.usage.interruptions
        yield replace(day, usage=part, hosts=place.hosts, accelerator_type=place.accelerator_type)


def _placed(stop: Interruption, job: list[Allocation]) -> Interruption:
    """With the job's hosts then. A trainer in a pod knows only the pod's name."""
    pod = pod_id("", stop.host)
    for each in reversed(job):
        if 0 < each.started <= stop.at:
            if pod in each.pod_ids:
                return stop._replace(host=each.hosts, hosts=each.hosts)
            if not each.pod_ids:
                return stop._replace(hosts=each.hosts)
    return stop


def _by_node(by_host: dict[str, float], job: list[Allocation]) -> dict[str, float]:
    """A trainer in a pod knows only the pod's name."""
    by_node: dict[str, float] = defaultdict(float)
    for host, hours in by_host.items():
        nodes = (each.hosts for each in reversed(job) if pod_id("", host) in each.pod_ids)
        by_node[next(nodes, host)] += hours
    return dict(by_node)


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
