"""One CI run of one flavor, joined from the events of its shards."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from goodstream.protos.events_pb2 import EventBatch


class Split(NamedTuple):
    """The seconds of a test's time that any other test might have paid. The rest is its own."""

    compilation: float
    shared_fixtures: float


NO_SPLIT = Split(0, 0)


def split_sum(splits: Iterable[Split]) -> Split:
    return Split(*map(math.fsum, zip(NO_SPLIT, *splits, strict=True)))


@dataclass(frozen=True)
class Part:
    """The tests of one event."""

    passed: Sequence[str]
    seconds: Sequence[float]
    not_passed: Sequence[str] = ()
    # Both are empty if the report has no split.
    compile_seconds: Sequence[float] = ()
    fixture_seconds: Sequence[float] = ()
    not_passed_split: Split = NO_SPLIT

    def own(self) -> "Part":
        times = zip(self.seconds, self.compile_seconds, self.fixture_seconds, strict=True)
        own = [max(whole - compiling - fixtures, 0) for whole, compiling, fixtures in times]
        return Part(self.passed, own, self.not_passed)


@dataclass(frozen=True)
class Shard:
    """One JUnit file. The fields are those of `EventBatch.CiShard`."""

    parts: dict[int, Part]
    last_part: int = 0
    expected_shards: int = 0
    attempt: int = 0
    read_micros: int = 0
    corrupt: bool = False
    cut_short: bool = False

    @property
    def rank(self) -> tuple[bool, int, int]:
        """The higher replaces the lower. A corrupt file never replaces a readable one."""
        return not self.corrupt, self.attempt, self.read_micros


@dataclass(frozen=True)
class Run:
    """The shards that have arrived, by name. `time` is in seconds since the Unix epoch."""

    id: str
    time: float
    commit: str = ""
    shards: dict[str, Shard] = field(default_factory=dict)

    @classmethod
    def of(cls, events: Sequence[EventBatch.CiShard]) -> "Run":
        """Joins one or more events of the same run."""
        return cls(events[0].run_id, math.inf).joined(events)

    def joined(self, events: Sequence[EventBatch.CiShard]) -> "Run":
        """This run with more of its events. Their order and repeats do not matter."""
        time, commit, shards = self.time, self.commit, dict(self.shards)
        for event in events:
            time, commit = min(time, event.run_micros / 1e6), max(commit, event.commit)
            new = _shard(event)
            old = shards.get(event.name)
            if old is None or new.rank > old.rank:
                shards[event.name] = new
            elif new.rank == old.rank:
                shards[event.name] = replace(old, parts=new.parts | old.parts)
        return Run(self.id, time, commit, shards)

    @cached_property
    def corrupt(self) -> bool:
        return any(shard.corrupt for shard in self.shards.values())

    @cached_property
    def seconds(self) -> dict[str, float]:
        """The time of each passed test. A run with a corrupt file has none."""
        seconds: dict[str, float] = {}
        for part in self._parts():
            seconds.update(zip(part.passed, part.seconds, strict=True))
        return seconds

    @cached_property
    def tests(self) -> frozenset[str]:
        """Every test that exists in this run, passed or not."""
        return frozenset(self.seconds).union(*(part.not_passed for part in self._parts()))

    @cached_property
    def total_seconds(self) -> float:
        return math.fsum(math.fsum(part.seconds) for part in self._parts())

    @cached_property
    def has_split(self) -> bool:
        parts = [part for part in self._parts() if part.passed]
        return bool(parts) and all(part.compile_seconds for part in parts)

    @cached_property
    def split(self) -> dict[str, Split]:
        """Of each passed test. Only for a run that has the split, as are the next three."""
        return {
            test: Split(*times)
            for part in self._parts()
            for test, *times in zip(
                part.passed, part.compile_seconds, part.fixture_seconds, strict=True
            )
        }

    @cached_property
    def not_passed_split(self) -> Split:
        return split_sum(part.not_passed_split for part in self._parts())

    @cached_property
    def split_total(self) -> Split:
        passed = (
            Split(math.fsum(part.compile_seconds), math.fsum(part.fixture_seconds))
            for part in self._parts()
        )
        return split_sum([*passed, self.not_passed_split])

    @cached_property
    def own(self) -> "Run":
        """The same run with each test's own time."""
        shards = {
            name: replace(shard, parts={number: p.own() for number, p in shard.parts.items()})
            for name, shard in self.shards.items()
        }
        return replace(self, shards=shards)

    def is_complete(self, earlier: "Run | None") -> bool:
        """Whether the run holds its whole suite. `earlier` is the last complete run before it."""
        shards = self.shards.values()
        # A run in which nothing passed, as after a collection error, says nothing of the suite.
        if not any(part.passed for part in self._parts()):
            return False
        if any(shard.cut_short or len(shard.parts) <= shard.last_part for shard in shards):
            return False
        if expected := max(shard.expected_shards for shard in shards):
            return len(shards) >= expected
        # The same tests on fewer shards lack nothing.
        return earlier is None or len(shards) >= len(earlier.shards) or self.tests >= earlier.tests

    def why_incomplete(self) -> str:
        """For a run that is known to be."""
        shards = self.shards.values()
        if self.corrupt:
            return "a report is corrupt"
        if not self.seconds:
            return "no test passed"
        if any(shard.cut_short for shard in shards):
            return "some tests did not run"
        if any(len(shard.parts) <= shard.last_part for shard in shards):
            return "part of a report has not arrived"
        expected = max(shard.expected_shards for shard in shards)
        wanted = f"of {expected}" if expected else "and earlier runs had more"
        return f"a shard is missing (found {len(shards)} {wanted})"

    def _parts(self) -> Iterator[Part]:
        if not self.corrupt:
            for _, shard in sorted(self.shards.items()):
                yield from (part for _, part in sorted(shard.parts.items()))


class FailedRun(NamedTuple):
    """A run that the gate failed for its times."""

    run: Run
    # The slow tests, and "the suite" if a total was slow.
    slow: frozenset[str]


def _shard(event: EventBatch.CiShard) -> Shard:
    part = Part(
        list(event.passed),
        list(event.passed_seconds),
        list(event.not_passed),
        list(event.compile_seconds),
        list(event.fixture_seconds),
        Split(event.not_passed_compile_seconds, event.not_passed_fixture_seconds),
    )
    return Shard(
        parts={event.part: part},
        last_part=event.last_part,
        expected_shards=event.expected_shards,
        attempt=event.attempt,
        read_micros=event.read_micros,
        corrupt=event.corrupt,
        cut_short=event.cut_short,
    )
