"""Puts the events of log files through the pipeline's ledgers, without Beam."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from goodstream.accounting.facts import kind_of, to_ms
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.states import RUNNING
from goodstream.ingest.gathered import JobEvents, Part, gather
from goodstream.ingest.reader import JobEvent, LogError
from goodstream.ingest.zones import Zones
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.formatting import format_time
from goodstream.protos.snapshot_pb2 import JobSnapshot

# A ledger takes some 300 bytes for each event of one tick.
_EVENTS_A_TICK = 20_000
# Each hour in between is counted, and one stray time near 1970 would make half a million.
_MOST_YEARS = 5


class Replay:
    """The events of any number of files and jobs, in any order."""

    def __init__(self, events: Iterable[JobEvent], zones: Zones | None = None) -> None:
        """Takes in what readers give. Raises LogError if a time is absurd."""
        self._jobs, self.zones = gather(events), zones or Zones()
        for job, each in self._jobs.items():
            first, last = each.oldest_ms / 1000, each.newest_ms / 1000
            if last - first > _MOST_YEARS * 365 * 86_400:
                raise LogError(
                    f"{job!r} has events from {format_time(first)} to {format_time(last)} UTC, "
                    f"over {_MOST_YEARS} years apart; leave out the lines whose time is wrong"
                )

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    @property
    def size(self) -> int:
        return sum(events.size for events in self._jobs.values())

    def last_event_seconds(self) -> float:
        return max(map(last_logged_ms, self._jobs.values()), default=0) / 1000

    def ledgers(
        self,
        as_of: float | None,
        options: AccountOptions,
        override_windows: bool = False,
        on_counted: Callable[[int], None] = lambda count: None,
        only: str | None = None,
    ) -> Iterator[tuple[Ledger, JobSnapshot]]:
        """Each job that had begun by then. `override_windows` ignores those that jobs ask for.

        With no time, the figures are as of the last event, and the state is that of today.
        """
        # Jobs whose times have no zone are on a clock of their own.
        last_ms: dict[bool, int] = defaultdict(int)
        for job, events in self._jobs.items():
            is_apart = job in self.zones.unknown
            last_ms[is_apart] = max(last_ms[is_apart], last_logged_ms(events))
        for job, events in self._jobs.items():
            if only is not None and job != only.strip():
                continue
            as_of_ms = last_ms[job in self.zones.unknown] if as_of is None else round(as_of * 1000)
            count = partial(_count, job, events, options, override_windows, on_counted)
            ledger, snapshot = count(as_of_ms)
            if snapshot and as_of is None and snapshot.state in RUNNING:
                now = max(self.zones.earliest_on_its_clock(job, time.time()), snapshot.as_of)
                today = Ledger(job, options, ledger.dump()).tick(now)
                if today and today.state not in RUNNING:
                    if last_logged_ms(events) < as_of_ms:
                        ledger, snapshot = count(last_logged_ms(events))
                    _note_silence(snapshot, today)
            if snapshot:
                yield ledger, snapshot


def feed(ledger: Ledger, events: JobEvents, until_ms: int) -> None:
    """Counts the events up to a time. Later ones wait in the ledger, as in the pipeline's."""
    for part in events.parts(_EVENTS_A_TICK, events.newest_ms):
        _add(ledger, part, override_windows=False)
        ledger.tick(min(part.until_ms, until_ms) / 1000)


def _count(
    job: str,
    events: JobEvents,
    options: AccountOptions,
    override_windows: bool,
    on_counted: Callable[[int], None],
    until_ms: int,
) -> tuple[Ledger, JobSnapshot | None]:
    ledger, snapshot = Ledger(job, options), None
    for part in events.parts(_EVENTS_A_TICK, until_ms):
        _add(ledger, part, override_windows)
        snapshot = ledger.tick(part.until_ms / 1000)
        on_counted(part.size)
    return ledger, snapshot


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


def _add(ledger: Ledger, part: Part, override_windows: bool) -> None:
    batch = EventBatch(events=part.others)
    if override_windows:
        for event in batch.events:
            event.settings.ClearField("windows_seconds")
            event.settings.ClearField("skip_windows")
    ledger.add(batch)
    for kind, times_ms, steps, writer in part.series:
        ledger.add_series(kind_of(kind), times_ms, steps, writer)


def last_logged_ms(events: JobEvents) -> int:
    """A checkpoint or a compilation is dated at its start, but logged when it ends."""
    ends_micros = (
        event.time_micros + (event.checkpoint.blocking_micros or event.duration_micros)
        for event in events.others
    )
    return max(events.newest_ms, to_ms(max(ends_micros, default=0)))
