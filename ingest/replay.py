"""Puts the events of log files through the pipeline's ledgers, without Beam."""

import time
from collections.abc import Callable, Iterable, Iterator

from goodstream.accounting.allocations.join import claims_in, joined
from goodstream.accounting.allocations.snapshot import snapshot_of
from goodstream.accounting.allocations.store import Allocations
from goodstream.accounting.events.gathered import JobEvent, JobEvents, gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.recompute import recompute
from goodstream.accounting.states import RUNNING
from goodstream.common.formatting import format_time
from goodstream.ingest.logs.text.zones import ZoneNeeded, Zones
from goodstream.ingest.reader import LogError
from goodstream.protos.snapshot_pb2 import JobSnapshot

# Each hour in between is counted, and one stray time near 1970 would make half a million.
_MOST_YEARS = 5


class Replay:
    """The events of any number of files and jobs, in any order."""

    def __init__(
        self,
        events: Iterable[JobEvent],
        zones: Zones | None = None,
        allocations: Allocations | None = None,
    ) -> None:
        """Takes in what readers give. Raises LogError if a time is absurd."""
        self._jobs, self.zones = gather(events), zones or Zones()
        self.allocations = allocations or Allocations()
        # The scheduler's names for the jobs that trainers have told of.
        self._monitored: set[str] = set()
        self._join()
        for job, each in self._jobs.items():
            first, last = each.oldest_ms / 1000, each.newest_ms / 1000
            if last - first > _MOST_YEARS * 365 * 86_400:
                raise LogError(
                    f"{job!r} has events from {format_time(first)} to {format_time(last)} UTC, "
                    f"over {_MOST_YEARS} years apart; leave out the lines whose time is wrong"
                )

    def _join(self) -> None:
        claims = [each for job, own in self._jobs.items() for each in claims_in(job, own.others)]
        for claim in claims:
            if self.allocations.ids_for([claim.scheduler_id]):
                self.zones.check_scheduler(f"they are to be matched with those of {claim.job!r}")
                if claim.job in self.zones.unknown:
                    raise ZoneNeeded(claim.job, "they are to be matched with the scheduler's")
        changed = set()
        for job, event in joined(self.allocations, claims):
            self._jobs[job].add(event)
            self._monitored.add(event.allocation.job)
            changed.add(job)
        for job in changed:
            self._jobs[job].seal()

    def unmonitored(self, as_of: float | None) -> Iterator[JobSnapshot]:
        """Each job that only its scheduler knows, and that had been submitted by then."""
        for job in self.allocations.jobs():
            snapshot = snapshot_of(job, self.allocations.newest if as_of is None else as_of)
            if snapshot and snapshot.job not in self._monitored:
                yield snapshot

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    @property
    def size(self) -> int:
        return sum(events.size for events in self._jobs.values())

    def events_of(self, job: str) -> JobEvents:
        return self._jobs[job]

    def last_event_seconds(self) -> float:
        return max((each.last_logged_ms for each in self._jobs.values()), default=0) / 1000

    def ledgers(
        self,
        as_of: float | None,
        options: AccountOptions,
        on_counted: Callable[[int], None] = lambda count: None,
        only: str | None = None,
    ) -> Iterator[tuple[Ledger, JobSnapshot]]:
        """Each job that had begun by then.

        With no time, the figures are as of the last event, and the state is that of today. A job
        from a trainer's own files goes by its own last event, since they may not show its end.
        """
        recorded = {job: each for job, each in self._jobs.items() if not _is_from_a_log(each)}
        last_ms = max((each.last_logged_ms for each in recorded.values()), default=0)
        for job, events in self._jobs.items():
            if only is not None and job != only.strip():
                continue
            as_of_ms = last_ms if job in recorded else events.last_logged_ms
            if as_of is not None:
                as_of_ms = round(as_of * 1000)
            ledger, snapshot = recompute(job, [events], as_of_ms / 1000, options, on_counted)
            if snapshot and as_of is None and snapshot.state in RUNNING:
                now = max(self.zones.earliest_on_its_clock(job, time.time()), snapshot.as_of)
                today = Ledger(job, options, ledger.dump()).tick(now)
                if today and today.state not in RUNNING:
                    if events.last_logged_ms < as_of_ms:
                        ledger, snapshot = recompute(job, [events], None, options)
                    _note_silence(snapshot, today)
            if snapshot:
                yield ledger, snapshot


def _is_from_a_log(events: JobEvents) -> bool:
    return any(each.settings.log_format for each in events.others)


def _note_silence(snapshot: JobSnapshot | None, today: JobSnapshot) -> None:
    if snapshot is None:
        return
    snapshot.state = today.state
    snapshot.last_failure.CopyFrom(today.last_failure)
    snapshot.ClearField("estimated_finish_at")
    snapshot.warnings.add(
        kind="no_ending",
        message=f"The events stop at {format_time(snapshot.last_event_at)} UTC with no ending: "
        "the job was killed without a word, or the rest of its log is missing.",
    )
