"""Puts the events of log files through the pipeline's ledgers, without Beam."""

from collections.abc import Callable, Iterable, Iterator

from goodstream.accounting.endings import RETRY_MS
from goodstream.accounting.facts import Event, kind_of, to_ms
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.ingest.gathered import JobEvents, Part, gather
from goodstream.ingest.reader import JobEvent
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import EarlierRun, JobSnapshot

# A ledger takes some 300 bytes for each event of one tick.
_EVENTS_A_TICK = 20_000
_MAX_EARLIER_RUNS = 1_000
# After an end of this kind, how long a silence may come before a new life.
_GAP_MS_BY_OUTCOME = {Event.SUCCEEDED: 0, Event.OUTCOME_UNKNOWN: RETRY_MS}


class Replay:
    """The events of any number of files and jobs, in any order."""

    def __init__(self, events: Iterable[JobEvent]) -> None:
        """Takes in what readers give."""
        self._jobs = gather(events)

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    @property
    def size(self) -> int:
        return sum(events.size for events in self._jobs.values())

    def last_event_seconds(self) -> float:
        return max(map(_last_logged_ms, self._jobs.values()), default=0) / 1000

    def ledgers(
        self,
        as_of: float,
        options: AccountOptions,
        override_windows: bool = False,
        on_counted: Callable[[int], None] = lambda count: None,
    ) -> Iterator[tuple[Ledger, JobSnapshot]]:
        """Each job that had begun by then. `override_windows` ignores those that jobs ask for."""
        as_of_ms = round(as_of * 1000)
        for job, events in self._jobs.items():
            ledger, snapshot = Ledger(job, options), None
            life_ends_ms = _possible_life_ends_ms(events)
            earlier: list[EarlierRun] = []
            for part in events.parts(_EVENTS_A_TICK, as_of_ms, life_ends_ms):
                _add(ledger, part, override_windows)
                snapshot = ledger.tick(part.until_ms / 1000)
                on_counted(part.size)
                if snapshot and part.until_ms in life_ends_ms:
                    earlier = [*_before(earlier, snapshot), _as_earlier_run(snapshot)]
            if snapshot:
                snapshot.earlier_runs.extend(_before(earlier, snapshot))
                yield ledger, snapshot


def _add(ledger: Ledger, part: Part, override_windows: bool) -> None:
    batch = EventBatch(events=part.others)
    if override_windows:
        for event in batch.events:
            event.settings.ClearField("windows_seconds")
            event.settings.ClearField("skip_windows")
    ledger.add(batch)
    for kind, times_ms, steps, writer in part.series:
        ledger.add_series(kind_of(kind), times_ms, steps, writer)


def _last_logged_ms(events: JobEvents) -> int:
    """A checkpoint or a compilation is dated at its start, but logged when it ends."""
    ends_micros = (
        event.time_micros + (event.checkpoint.blocking_micros or event.duration_micros)
        for event in events.others
    )
    return max(events.newest_ms, to_ms(max(ends_micros, default=0)))


def _possible_life_ends_ms(events: JobEvents) -> set[int]:
    """A ledger forgets a life when the next begins, so it is asked just before that may happen."""
    ends_ms, gap_ms = [], ABANDON_MS
    for event in events.others:
        if event.kind == Event.JOB_END:
            gap_ms = _GAP_MS_BY_OUTCOME.get(event.outcome, ABANDON_MS)
        elif event.kind == Event.JOB_START:
            start_ms = to_ms(event.time_micros)
            last_ms = events.newest_before(start_ms)
            if last_ms is not None and start_ms - last_ms > gap_ms:
                ends_ms.append(last_ms)
            gap_ms = ABANDON_MS
    return set(ends_ms[-_MAX_EARLIER_RUNS:])


def _before(runs: list[EarlierRun], snapshot: JobSnapshot) -> list[EarlierRun]:
    """Without those that turned out to be part of the snapshot's life."""
    return [run for run in runs if run.started_at < snapshot.started_at]


def _as_earlier_run(snapshot: JobSnapshot) -> EarlierRun:
    return EarlierRun(
        started_at=snapshot.started_at,
        ended_at=snapshot.as_of,
        state="finished" if snapshot.state == "finished" else "abandoned",
        steps_done=snapshot.steps_done,
        cumulative=snapshot.cumulative,
    )
