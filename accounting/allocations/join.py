"""Gives a trainer's job the allocations in which it ran, as events of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from goodstream.accounting.allocations.history import stops_of
from goodstream.accounting.allocations.store import Allocation, Allocations, goes_on, until_of
from goodstream.protos.archive_pb2 import Claim
from goodstream.protos.events_pb2 import EventBatch

Event = EventBatch.Event

# The scheduler's clock has whole seconds, and is another host's.
SLACK_SECONDS = 10
# A trainer repeats its settings more often than this.
_CLAIM_SECONDS = 900


def claims_in(job: str, events: Iterable[Event]) -> list[Claim]:
    return merged(
        Claim(job=job, scheduler_id=each.settings.scheduler_id, since=seconds, until=seconds)
        for each in events
        if each.kind == Event.SETTINGS and each.settings.scheduler_id
        for seconds in [each.time_micros // 1_000_000]
    )


def merged(claims: Iterable[Claim]) -> list[Claim]:
    """One for each job and id."""
    times: dict[tuple[str, str], list[int]] = defaultdict(list)
    for each in claims:
        times[each.job, each.scheduler_id] += each.since, each.until
    return [
        Claim(job=job, scheduler_id=scheduler_id, since=min(own), until=max(own))
        for (job, scheduler_id), own in sorted(times.items())
    ]


def joined(allocations: Allocations, claims: Sequence[Claim]) -> Iterator[tuple[str, Event]]:
    by_id = defaultdict(list)
    for claim in claims:
        by_id[claim.scheduler_id].append(claim)
    for job_id in allocations.ids_for(by_id):
        for job in allocations.of(job_id):
            yield from _joined_job(job, [_claims_on(each, by_id) for each in job])


def _claims_on(allocation: Allocation, by_id: dict[str, list[Claim]]) -> list[Claim]:
    since, until = allocation.started - SLACK_SECONDS, allocation.ended + SLACK_SECONDS
    if not allocation.started:
        # A requeued job that is cancelled while it waits is over for its trainer too.
        if allocation.pod_ids or not allocation.ended:
            return []
        since = allocation.submitted - _CLAIM_SECONDS
    return [
        claim
        for scheduler_id in allocation.pod_ids or [allocation.id]
        for claim in by_id.get(scheduler_id, ())
        if since <= claim.until and (claim.since <= until or not allocation.ended)
    ]


def _runs_at(allocation: Allocation, moment: float) -> bool:
    has_started = 0 < allocation.started <= moment
    return has_started and (moment < allocation.ended or goes_on(allocation, moment))


def _joined_job(job: list[Allocation], claims: list[list[Claim]]) -> Iterator[tuple[str, Event]]:
    causes = {id(each): stop.cause for stop in stops_of(job) for each in stop.members}
    for allocation, own in zip(job, claims, strict=True):
        if not own:
            continue
        until = until_of(allocation)
        moment = (allocation.started + until) / 2 if allocation.ended else until
        beside = [
            (other, its_claims)
            for other, its_claims in zip(job, claims, strict=True)
            if other is allocation or _runs_at(other, moment)
        ]
        trainers = {claim.job for _, its_claims in beside for claim in its_claims}
        told = Allocation()
        told.CopyFrom(allocation)
        told.seen, told.trainers, told.hosts = 0, len(trainers), ""
        if len(trainers) == 1:
            told.chips = sum(other.chips for other, _ in beside)
            if id(allocation) in causes:
                told.failure.CopyFrom(causes[id(allocation)].failure)
        elif len({claim.job for claim in own}) > 1:
            # Only the trainers know how they share the chips.
            told.chips = 0
        if any(allocation.part.startswith(f"{other.part}/") for other, _ in beside):
            # A container was restarted in its pod, which gave up no chips.
            told.started = 0
        for claim in own:
            seconds = told.ended or max(told.started, claim.since)
            event = Event(kind=Event.ALLOCATION, time_micros=seconds * 1_000_000, allocation=told)
            yield claim.job, event
