"""Holds events that come in any order, at 16 bytes a step, and gives them back by time."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from goodstream.accounting.events.compact import Event, to_ms
from goodstream.protos.events_pb2 import EventBatch

PLAIN_KINDS = frozenset(
    {
        Event.STEP_START,
        Event.STEP_DONE,
        Event.STEP_DISPATCHED,
        Event.DATA_LOADING_START,
        Event.DATA_LOADING_END,
        Event.HEARTBEAT,
    }
)
# Sorting takes ten times the memory of keeping, so it is done for this many at a time.
_BLOCK_EVENTS = 50_000
_SAMPLE_EVERY = 250


class Series(NamedTuple):
    """Events of one kind that have only a time and a step number, which is zero for a load.

    They are nearly all of a log, and a message for each would double the time that reading takes.
    """

    kind: EventBatch.Event.Kind
    times_ms: Sequence[int]
    steps: Sequence[int]
    writer: int = 0


Item = EventBatch.Event | Series
JobEvent = tuple[str, Item]


class Part(NamedTuple):
    """All of a job's events in a stretch of time."""

    until_ms: int
    series: list[Series]
    others: list[Event]

    @property
    def size(self) -> int:
        return len(self.others) + sum(len(each.times_ms) for each in self.series)


class JobEvents:
    """One job's. `seal` comes between adding and reading."""

    def __init__(self) -> None:
        # By kind and writer.
        self._unsorted: dict[tuple[Event.Kind, int], tuple[list[int], list[int]]] = {}
        self._unsorted_count = 0
        self._blocks: list[Series] = []
        # Inside a message, events take a fraction of the memory that they take alone.
        self._batch = EventBatch()
        # The events that fit no series, by time.
        self.others: list[Event] = []
        self._other_times: list[int] = []

    def add(self, item: Item) -> None:
        if not isinstance(item, Series):
            if item.kind not in PLAIN_KINDS:
                self._batch.events.append(item)
                return
            item = Series(item.kind, (to_ms(item.time_micros),), (item.step,), item.start_id)
        times, steps = self._unsorted.setdefault((item.kind, item.writer), ([], []))
        times += item.times_ms
        steps += item.steps
        self._unsorted_count += len(item.steps)
        if self._unsorted_count >= _BLOCK_EVENTS:
            self.compact()

    def compact(self) -> None:
        for (kind, writer), (times, steps) in self._unsorted.items():
            if (ordered := sorted(times)) != times:
                steps = [step for _, step in sorted(zip(times, steps, strict=True))]
            self._blocks.append(Series(kind, array("q", ordered), array("q", steps), writer))
        self._unsorted, self._unsorted_count = {}, 0

    def seal(self) -> None:
        self.compact()
        self._blocks.sort(key=lambda block: block.times_ms[0])
        self.others = sorted(self._batch.events, key=lambda event: event.time_micros)
        self._other_times = [to_ms(event.time_micros) for event in self.others]

    @property
    def size(self) -> int:
        return sum(map(len, self._all_times()))

    @property
    def oldest_ms(self) -> int:
        return min(times[0] for times in self._all_times())

    @property
    def newest_ms(self) -> int:
        return max(times[-1] for times in self._all_times())

    @property
    def last_logged_ms(self) -> int:
        """A checkpoint or a compilation is dated at its start, but logged when it ends."""
        ends_micros = (
            event.time_micros + (event.checkpoint.blocking_micros or event.duration_micros)
            for event in self.others
        )
        return max(self.newest_ms, to_ms(max(ends_micros, default=0)))

    def last_step_ms(self, until_ms: int) -> int:
        """The time of the last step event up to then, or zero."""
        steps = (block.times_ms for block in self._blocks if block.kind == Event.STEP_START)
        counts = ((times, bisect_left(times, until_ms + 1)) for times in steps)
        return max((times[count - 1] for times, count in counts if count), default=0)

    def between(self, since_ms: int, until_ms: int) -> "JobEvents":
        """Those from the one time up to and with the other."""
        events = JobEvents()
        for part in self.parts(_BLOCK_EVENTS, until_ms, since_ms=since_ms):
            items: list[Item] = [*part.series, *part.others]
            for item in items:
                events.add(item)
        events.seal()
        return events

    def has_event_at(self, time_ms: int) -> bool:
        return any(len(times[_between(times, time_ms, time_ms)]) for times in self._all_times())

    def parts(
        self, size: int, until_ms: int, cuts_ms: Iterable[int] = (), since_ms: int = 0
    ) -> Iterator[Part]:
        """Of about that many events each, up to a time. One also ends at each of `cuts_ms`."""
        samples = sorted(ms for times in self._all_times() for ms in times[::_SAMPLE_EVERY])
        stride = size // _SAMPLE_EVERY
        ends_ms = {ms for ms in (*samples[stride::stride], *cuts_ms) if since_ms <= ms < until_ms}
        from_ms = since_ms
        for end_ms in [*sorted(ends_ms), until_ms]:
            series = [
                Series(kind, times[within], steps[within], writer)
                for kind, times, steps, writer in self._blocks
                if times[0] <= end_ms and times[-1] >= from_ms
                for within in [_between(times, from_ms, end_ms)]
            ]
            series = [each for each in series if each.times_ms]
            yield Part(end_ms, series, self.others[_between(self._other_times, from_ms, end_ms)])
            from_ms = end_ms + 1

    def _all_times(self) -> list[Sequence[int]]:
        every = [self._other_times, *(block.times_ms for block in self._blocks)]
        return [times for times in every if times]


def gather(events: Iterable[JobEvent]) -> dict[str, JobEvents]:
    """By job, in the order of their names."""
    jobs: dict[str, JobEvents] = defaultdict(JobEvents)
    for job, item in events:
        jobs[job].add(item)
    for each in jobs.values():
        each.seal()
    return dict(sorted(jobs.items()))


def events_in(batch: EventBatch) -> Iterator[JobEvent]:
    """Each says which process wrote it, as it no longer has its batch."""
    for event in batch.events:
        event.start_id = event.start_id or batch.start_id
        yield batch.job, event


def _between(times: Sequence[int], first_ms: int, last_ms: int) -> slice:
    return slice(bisect_left(times, first_ms), bisect_left(times, last_ms + 1))
