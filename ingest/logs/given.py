"""The chips and labels that the user gives for logs that do not say."""

from collections.abc import Iterable, Iterator

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import JobEvent, Series
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_LABELS


class Given:
    def __init__(self, chips: int, labels: dict[str, str]) -> None:
        self._chips, self._labels = chips, labels
        self._described: set[str] = set()

    def fill_in(self, events: Iterable[JobEvent]) -> Iterable[JobEvent]:
        return self._filled_in(events) if self._chips or self._labels else events

    def label(self, message: EventBatch.JobSettings | EventBatch.Allocation) -> None:
        for key, value in self._labels.items():
            if key not in message.labels and len(message.labels) < MAX_LABELS - 2:
                message.labels[key] = value

    def _filled_in(self, events: Iterable[JobEvent]) -> Iterator[JobEvent]:
        first_micros: dict[str, int] = {}
        for job, item in events:
            if isinstance(item, Series):
                micros = min(item.times_ms) * 1000
            else:
                micros = item.time_micros
                if item.kind == Event.SETTINGS:
                    self._describe(job, item)
            first_micros[job] = min(micros, first_micros.get(job, micros))
            yield job, item
        for job in first_micros.keys() - self._described:
            yield (
                job,
                self._describe(job, Event(kind=Event.SETTINGS, time_micros=first_micros[job])),
            )

    def _describe(self, job: str, event: Event) -> Event:
        self._described.add(job)
        event.settings.chips = event.settings.chips or self._chips
        self.label(event.settings)
        return event
