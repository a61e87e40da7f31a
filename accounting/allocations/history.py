"""One scheduler job's waits, running time and stops, from its allocations in order."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from goodstream.accounting.allocations.store import Allocation, until_of
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.common.reasons import Reason, vagueness

# Since and until, in seconds.
Span = tuple[float, float]

# Pods that end within this time of one that failed beside them are part of the same stop.
_ONE_STOP_SECONDS = 600


class Stop(NamedTuple):
    """Allocations that ended together, and not in success."""

    at: int
    # The one whose failure says most.
    cause: Allocation
    members: list[Allocation]
    restarted_at: int | None

    @property
    def is_interruption(self) -> bool:
        has_run = any(each.started for each in self.members)
        return has_run and self.cause.failure.reason != Reason.CANCELLED


def running(allocations: Sequence[Allocation]) -> list[Span]:
    return _union([(each.started, until_of(each)) for each in allocations if each.started])


def waiting(allocations: Sequence[Allocation], runs: list[Span]) -> list[Span]:
    """When some of the job was in the queue, outside `runs`. A pod without chips ends no wait."""
    if len(allocations) > 1 and any(each.chips for each in allocations):
        allocations = [each for each in allocations if each.chips or not each.started]
        runs = running(allocations)
    waits = _union([(each.submitted, each.started or until_of(each)) for each in allocations])
    index, spans = 0, []
    for since, until in waits:
        while index < len(runs) and runs[index][0] < until:
            if runs[index][0] > since:
                spans.append((since, runs[index][0]))
            since = max(since, runs[index][1])
            if since >= until:
                break
            index += 1
        if since < until:
            spans.append((since, until))
    return spans


def stops_of(allocations: Sequence[Allocation]) -> list[Stop]:
    if not (failed := [each for each in allocations if each.HasField("failure")]):
        return []
    groups: list[list[Allocation]] = []
    for each in sorted(failed, key=until_of):
        first = groups[-1][0] if groups else each
        ran_beside = (each.started or each.submitted) < first.ended
        if groups and ran_beside and each.ended - first.ended <= _ONE_STOP_SECONDS:
            groups[-1].append(each)
        else:
            groups.append([each])
    started = [each for each in allocations if each.started]
    return [_stop(group, started) for group in groups]


def _stop(members: list[Allocation], started: list[Allocation]) -> Stop:
    at = members[0].ended
    cause = min(members, key=lambda each: vagueness(each.failure.reason))
    index = bisect_left(started, at, key=lambda each: each.started)
    # What is submitted under the same name much later is another run.
    restarts = (
        each.started
        for each in started[index : index + len(members) + 1]
        if each not in members and each.submitted - at <= ABANDON_MS / 1000
    )
    return Stop(at, cause, members, next(restarts, None))


def _union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for since, until in sorted(spans):
        if merged and since <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(until, merged[-1][1])
        elif since < until:
            merged.append((since, until))
    return merged
