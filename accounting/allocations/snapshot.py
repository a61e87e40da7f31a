"""The snapshot of a job that only its scheduler knows. It has chip-hours, and no goodput."""

from collections.abc import Sequence

from goodstream.accounting.allocations.history import Stop, running, stops_of
from goodstream.accounting.allocations.store import Allocation, goes_on, until_of
from goodstream.accounting.failures.disruptions import MAX_RECORDS
from goodstream.accounting.states import State
from goodstream.accounting.windows.figures import charge
from goodstream.common.reasons import NOTICES, Reason
from goodstream.protos.snapshot_pb2 import Disruption, Failure, JobSnapshot
from goodstream.protos.versions import SNAPSHOT_VERSION

QUEUED, RUNNING = "queued", "running"
_NO_TRAINER = (
    "Only the scheduler knows this job, so it has no goodput. `goodstream exec` adds that."
)


def snapshot_of(allocations: Sequence[Allocation], as_of: float) -> JobSnapshot | None:
    """None if the job had not been submitted by then."""
    known = [_as_it_was(each, int(as_of)) for each in allocations if each.submitted <= as_of]
    if not known:
        return None
    stops, spans = stops_of(known), running(known)
    last = max(known, key=lambda each: (until_of(each), not each.ended, each.started))
    beside = [each for each in known if last.started and until_of(each) > last.started]
    snapshot = JobSnapshot(
        version=SNAPSHOT_VERSION,
        job=last.job,
        as_of=as_of,
        state=_state(known, last, stops),
        started_at=spans[0][0] if spans else known[0].submitted,
        last_event_at=until_of(last),
        recent_disruptions=[_disruption(each) for each in stops if each.restarted_at][
            -MAX_RECORDS:
        ],
        warnings=[{"kind": "no_steps", "message": _NO_TRAINER}],
    )
    settings, figures = snapshot.settings, snapshot.cumulative
    settings.chips = sum(each.chips for each in beside if each.started)
    settings.accelerator_type, settings.scheduler_id = last.accelerator_type, last.id
    settings.labels.update(last.labels)
    figures.elapsed_seconds = sum(until - since for since, until in spans)
    for each in known:
        if each.started and each.chips:
            charge(figures, each.chips, until_of(each) - each.started, None)
    if not figures.chip_hours.total:
        charge(figures, 0, figures.elapsed_seconds, None)
    failures = [each for each in stops if each.is_interruption]
    snapshot.disruptions = figures.disruptions = len(failures)
    for stop in stops[-1:]:
        told = stop.cause.failure
        snapshot.last_failure.CopyFrom(
            Failure(at=stop.at, reason=told.reason, evidence=told.evidence, host=told.host)
        )
        snapshot.has_open_disruption = stop in failures and not stop.restarted_at
    return snapshot


def _as_it_was(allocation: Allocation, as_of: int) -> Allocation:
    if until_of(allocation) <= as_of:
        return allocation
    earlier = Allocation()
    earlier.CopyFrom(allocation)
    earlier.ended, earlier.seen = 0, as_of
    earlier.started = allocation.started if allocation.started <= as_of else 0
    earlier.ClearField("failure")
    return earlier


def _state(allocations: list[Allocation], last: Allocation, stops: list[Stop]) -> str:
    if not last.ended:
        is_running = any(each.started and goes_on(each, until_of(last)) for each in allocations)
        return RUNNING if is_running else QUEUED
    if not stops or stops[-1].restarted_at:
        return State.FINISHED.value
    reason = stops[-1].cause.failure.reason
    if reason == Reason.CANCELLED:
        return State.CANCELLED.value
    return (State.DOWN if reason in NOTICES else State.FAILED).value


def _disruption(stop: Stop) -> Disruption:
    told = stop.cause.failure
    kind = "preemption" if told.reason in NOTICES else "failure"
    return Disruption(
        at=stop.at,
        kind="cancellation" if told.reason == Reason.CANCELLED else kind,
        seconds_down=(stop.restarted_at or stop.at) - stop.at,
        was_training=True,
        reason=told.reason,
        evidence=told.evidence,
        host=told.host,
    )
