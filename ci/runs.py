"""One CI run of one flavor, joined from the events of its shards.

A baseline stores these classes under their fields' names, and checks the fields as it is read.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self, TypeVar

from pydantic import Field, PlainSerializer

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_TIME_SECONDS

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Whole = Annotated[int, Field(ge=0, lt=2**63)]


class Split(NamedTuple):
    """The seconds of a test's time that any other test might have paid. The rest is its own."""

    compilation: Seconds
    shared_fixtures: Seconds


NO_SPLIT = Split(0, 0)


def split_sum(splits: Iterable[Split]) -> Split:
    return Split(*map(math.fsum, zip(NO_SPLIT, *splits, strict=True)))


@dataclass(frozen=True)
class Part:
    """The tests of one event."""

    passed: list[str]
    seconds: list[Seconds]
    not_passed: list[str]
    # Both are empty if the report has no split.
    compile_seconds: list[Seconds] = field(default_factory=list)
    fixture_seconds: list[Seconds] = field(default_factory=list)
    not_passed_split: Split = NO_SPLIT

    def __post_init__(self) -> None:
        split = {len(self.compile_seconds), len(self.fixture_seconds)}
        if len(self.seconds) != len(self.passed) or split not in ({0}, {len(self.passed)}):
            raise ValueError("the times do not match the tests")

    def own(self) -> "Part":
        times = zip(self.seconds, self.compile_seconds, self.fixture_seconds, strict=True)
        own = [max(whole - compiling - fixtures, 0) for whole, compiling, fixtures in times]
        return Part(self.passed, own, self.not_passed)


@dataclass(frozen=True)
class Shard:
    """One JUnit file. The fields are those of `EventBatch.CiShard`."""

    parts: dict[int, Part]
    last_part: _Whole
    expected_shards: _Whole
    attempt: _Whole
    read_micros: _Whole
    corrupt: bool
    cut_short: bool = False

    @property
    def precedence(self) -> tuple[bool, int, int]:
        """The higher replaces the lower. A corrupt file never replaces a readable one."""
        return not self.corrupt, self.attempt, self.read_micros


@dataclass(frozen=True)
class Run:
    """The shards that have arrived, by name. `time` is in seconds since the Unix epoch."""

    id: str
    time: Annotated[Seconds, Field(le=MAX_TIME_SECONDS)]
    commit: str
    shards: dict[str, Shard]

    @classmethod
    def of(cls, events: Sequence[EventBatch.CiShard]) -> Self:
        """Joins one or more events of the same run."""
        return cls(events[0].run_id, math.inf, "", {}).joined(events)

    def joined(self, events: Sequence[EventBatch.CiShard]) -> Self:
        """This run with more of its events. Their order and repeats do not matter."""
        time, commit, shards = self.time, self.commit, dict(self.shards)
        for event in events:
            time, commit = min(time, event.run_micros / 1e6), max(commit, event.commit)
            new = _shard(event)
            old = shards.get(event.name)
            if old is None or new.precedence > old.precedence:
                shards[event.name] = new
            elif new.precedence == old.precedence:
                shards[event.name] = replace(old, parts=new.parts | old.parts)
        return replace(self, time=time, commit=commit, shards=shards)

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

    def why_incomplete(self, earlier: "Run | None") -> str | None:
        """None if it holds its whole suite. `earlier` is the last complete run before it."""
        shards = self.shards.values()
        if self.corrupt:
            return "a report is corrupt"
        # Such a run, as after a collection error, says nothing of the suite.
        if not any(part.passed for part in self._parts()):
            return "no test passed"
        if any(shard.cut_short for shard in shards):
            return "some tests did not run"
        if any(len(shard.parts) <= shard.last_part for shard in shards):
            return "part of a report has not arrived"
        missing = f"a shard is missing (found {len(shards)}"
        if expected := max(shard.expected_shards for shard in shards):
            return f"{missing} of {expected})" if len(shards) < expected else None
        # The same tests on fewer shards lack nothing.
        if earlier and len(shards) < len(earlier.shards) and not self.tests >= earlier.tests:
            return f"{missing} and earlier runs had more)"
        return None

    def _parts(self) -> Iterator[Part]:
        if not self.corrupt:
            for _, shard in sorted(self.shards.items()):
                yield from (part for _, part in sorted(shard.parts.items()))


@dataclass(frozen=True)
class FailedRun(Run):
    """A run that the gate failed for its times."""

    # The slow tests, and "the suite" if a total was slow.
    slow: Annotated[frozenset[str], PlainSerializer(sorted)] = frozenset()


_AnyRun = TypeVar("_AnyRun", bound=Run)


def in_order(runs: Iterable[_AnyRun]) -> list[_AnyRun]:
    """Oldest first. Of those with one ID, the last given replaces the others."""
    return sorted({run.id: run for run in runs}.values(), key=lambda run: (run.time, run.id))


def with_id(run_id: str, runs: Iterable[_AnyRun]) -> _AnyRun | None:
    return next((run for run in runs if run.id == run_id), None)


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
