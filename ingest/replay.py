"""Puts the events of log files through the pipeline's ledgers, without Beam."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from goodstream.accounting.facts import TIME, Event, Fact, facts_of, kind_of, to_ms
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.ingest.reader import JobEvent
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import JobSnapshot

_FACT_KINDS = {kind: kind_of(kind) for kind in Event.Kind.values()}


class Replay:
    """The events of any number of files and jobs, in any order."""

    def __init__(self, events: Iterable[JobEvent]) -> None:
        """Takes in what readers give."""
        self._facts: dict[str, list[Fact]] = defaultdict(list)
        # Settings and failures, which do not become facts.
        self._others: dict[str, list[Event]] = defaultdict(list)
        # A checkpoint or a compilation is dated at its start, but logged when it ends.
        self._last_logged_ms = 0
        self._add(events)
        # The custom names that a job keeps are then its earliest.
        for facts in self._facts.values():
            facts.sort()

    def _add(self, events: Iterable[JobEvent]) -> None:
        for job, event in events:
            facts = self._facts[job]
            if isinstance(event, tuple):
                kind, time_micros, step = event
                # `to_ms`, without the call.
                facts.append(((time_micros + 500) // 1000, _FACT_KINDS[kind], step, "", 0))
            elif event.kind == Event.SETTINGS:
                self._others[job].append(event)
            elif event.kind == Event.FAILURE:
                self._others[job].append(event)
                self._last_logged_ms = max(self._last_logged_ms, to_ms(event.time_micros))
            else:
                facts += facts_of(event, event.start_id)
                if micros := event.checkpoint.blocking_micros or event.duration_micros:
                    end_ms = to_ms(event.time_micros + micros)
                    self._last_logged_ms = max(self._last_logged_ms, end_ms)

    @property
    def jobs(self) -> list[str]:
        return sorted(self._facts)

    def last_event_seconds(self) -> float:
        newest_ms = (facts[-1][TIME] for facts in self._facts.values() if facts)
        return max(self._last_logged_ms, *newest_ms, 0) / 1000

    def ledgers(
        self, as_of: float, options: AccountOptions, override_windows: bool = False
    ) -> Iterator[tuple[Ledger, JobSnapshot]]:
        """Each job that had begun by then. `override_windows` ignores those that jobs ask for."""
        for job in self.jobs:
            ledger = Ledger(job, options)
            visible = [e for e in self._others[job] if e.time_micros <= as_of * 1e6 + 500]
            batch = EventBatch(events=visible)
            if override_windows:
                for event in batch.events:
                    event.settings.ClearField("windows_seconds")
                    event.settings.ClearField("skip_windows")
            ledger.add(batch)
            ledger.add_facts(self._facts[job])
            if snapshot := ledger.tick(as_of):
                yield ledger, snapshot
