"""Holds allocations that come in any order, and more than once, and gives them back by job."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from goodstream.common.reasons import vagueness
from goodstream.protos.archive_pb2 import AllocationDay
from goodstream.protos.events_pb2 import EventBatch

Allocation = EventBatch.Allocation

# A collector sends what goes on this often, since it is charged only up to when it was last seen.
REPEAT_SECONDS = 300


class Allocations:
    """They stay serialized, since a million messages would take gigabytes."""

    def __init__(self, allocations: Iterable[Allocation] = ()) -> None:
        self._by_id: dict[str, bytes | bytearray] = {}
        self._ids_by_pod: dict[str, set[str]] = defaultdict(set)
        self.newest = 0
        for each in allocations:
            self.add(each)

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def add(self, allocation: Allocation) -> None:
        # Serialized messages that are put end to end parse as one.
        job_id, data = allocation.id, AllocationDay(allocations=[allocation]).SerializeToString()
        held = self._by_id.get(job_id)
        if held is None:
            self._by_id[job_id] = data
        elif isinstance(held, bytes):
            self._by_id[job_id] = bytearray(held + data)
        else:
            held += data
        for pod_id in allocation.pod_ids:
            self._ids_by_pod[pod_id].add(job_id)
        self.newest = max(self.newest, until_of(allocation))

    def ids_for(self, scheduler_ids: Iterable[str]) -> list[str]:
        """Those of the jobs that trainers may mean by these."""
        meant = {each for given in scheduler_ids for each in self._ids_by_pod.get(given, [given])}
        return sorted(meant & self._by_id.keys())

    def of(self, job_id: str) -> list[list[Allocation]]:
        """Each job that had this id, which may recur, with its allocations in order."""
        found = AllocationDay.FromString(bytes(self._by_id[job_id])).allocations
        if len(found) == 1:
            return [[found[0]]]
        allocations, jobs = _newest_versions(found), defaultdict(list)
        # Each component of a heterogeneous job may have a name of its own.
        leader = next((each.job for each in allocations if each.part.endswith("+0")), "")
        for each in allocations:
            each.job = leader if leader and "+" in each.part else each.job
            jobs[each.job, each.labels.get("user"), each.labels.get("account")].append(each)
        return list(jobs.values())

    def jobs(self, without_ids: Collection[str] = ()) -> Iterator[list[Allocation]]:
        for job_id in self._by_id:
            if job_id not in without_ids:
                yield from self.of(job_id)

    def __iter__(self) -> Iterator[Allocation]:
        return (each for job in self.jobs() for each in job)


def until_of(allocation: Allocation) -> int:
    return allocation.ended or allocation.seen or allocation.started or allocation.submitted


def goes_on(allocation: Allocation, at: float) -> bool:
    """Not if it has gone unseen, as a pod does that was deleted while nothing watched."""
    return not allocation.ended and at - until_of(allocation) <= 2 * REPEAT_SECONDS


def version_of(allocation: Allocation) -> tuple[int, int, int, bytes]:
    """Of two accounts of one allocation, the greater knows more."""
    content = allocation.SerializeToString(deterministic=True)
    return until_of(allocation), allocation.started, -vagueness(allocation.failure.reason), content


def _newest_versions(allocations: Iterable[Allocation]) -> list[Allocation]:
    ordered = sorted(allocations, key=version_of)
    # Attempts that were submitted in the same second have the same part.
    ended = {(each.part, each.started, each.hosts): each for each in ordered if each.ended}
    ends = {each.part: each.ended for each in ordered if each.ended}
    going_on = {each.part: each for each in ordered if not each.ended}
    kept = [*ended.values(), *(e for e in going_on.values() if e.started > ends.get(e.part, -1))]
    return sorted(kept, key=lambda each: (each.started or until_of(each), each.part))
