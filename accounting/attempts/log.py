"""One attempt's facts, sorted by kind."""

from bisect import bisect_left
from dataclasses import dataclass, field
from operator import itemgetter, sub
from typing import Generic, NamedTuple, Self, TypeVar

from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import TIME, Event, Fact
from goodstream.accounting.rows import NEVER_MS
from goodstream.protos.ledger_pb2 import Attempt, Carry

# So many step entries from before a page come with it. They give the stride.
_CARRIED_ENTRIES = 6

Value = TypeVar("Value")


class Changing(Generic[Value]):
    """A value that remembers what it was, so that a page can start from any time."""

    def __init__(self, first: Value) -> None:
        self.now = first
        self._changes = [(-NEVER_MS, first)]

    def set(self, time_ms: int, value: Value) -> None:
        self.now = value
        self._changes.append((time_ms, value))

    def before(self, time_ms: int) -> Value:
        _, value = self._changes[bisect_left(self._changes, time_ms, key=itemgetter(0)) - 1]
        return value


class Writers(NamedTuple):
    # The process whose facts count. Those of an unknown writer always do.
    owner: int = 0
    # Another process that has logged steps meanwhile.
    rival: int = 0
    # Several unknown writers log the same things.
    has_peers: bool = False


class Epochs(NamedTuple):
    """For a loop whose step numbers start again. Zeros for any other."""

    # What is added to the numbers of the present epoch.
    offset: int = 0
    length: int = 0
    start_ms: int = 0


@dataclass
class AttemptLog:
    """An attempt's facts, from its beginning or from the start of a page."""

    start_ms: int
    # The attempt's own beginning, which is earlier if the log starts with a page.
    began_ms: int
    trigger: Attempt.Trigger
    writers: Changing[Writers]
    epochs: Changing[Epochs]
    # No earlier attempt has a fact from its first millisecond on, so a page may start there.
    starts_cleanly: bool = False

    # Step numbers only rise. The first `carried_entries` lie before the log's start.
    step_times: list[int] = field(default_factory=list)
    step_numbers: list[int] = field(default_factory=list)
    carried_entries: int = 0
    # When the device finished steps, and by step, when one that first loaded data went to it.
    done_times: list[int] = field(default_factory=list)
    done_numbers: list[int] = field(default_factory=list)
    dispatch_times: dict[int, int] = field(default_factory=dict)
    # When data loading switched on and off in turn, after the first step.
    load_edges: list[int] = field(default_factory=list)
    # All but those and the end.
    others: list[Fact] = field(default_factory=list)

    # The first load after the first step, however short.
    first_load_ms: int = NEVER_MS
    preempted_ms: int = NEVER_MS
    # When its owner last told it to stop, and last closed it. Zero for never.
    cancelled_ms: int = 0
    closed_ms: int = 0
    # When the job ended, if it said so, how, and what its target was.
    end_ms: int | None = None
    outcome: int = Event.OUTCOME_UNKNOWN
    target_steps: int = 0

    # `since_last_step`, as of the log's start.
    _carried_busy_ms: int = 0
    _carried_restored: bool = False

    @classmethod
    def resumed(cls, start_ms: int, attempt: Attempt, carry: Carry) -> Self:
        """For a page in the middle of an attempt."""
        return cls(
            start_ms,
            attempt.start_ms,
            attempt.trigger,
            Changing(Writers(carry.owner, carry.rival, carry.has_peers)),
            Changing(Epochs(carry.epoch_offset, carry.epoch_length, carry.epoch_start_ms)),
            step_times=[start_ms + offset for offset in carry.entry_time_offsets],
            step_numbers=[carry.step + offset for offset in carry.entry_step_offsets],
            carried_entries=len(carry.entry_time_offsets),
            load_edges=[start_ms - 1] if carry.loading else [],
            first_load_ms=start_ms - 1 if carry.has_loads else NEVER_MS,
            preempted_ms=start_ms - 1 if carry.preempted else NEVER_MS,
            cancelled_ms=carry.cancelled_ms,
            _carried_busy_ms=carry.busy_until_ms,
            _carried_restored=carry.restored,
        )

    def carry_into(self, carry: Carry, time_ms: int) -> None:
        """Sets what `resumed` needs for a page at that time. `carry.step` must be set."""
        count = bisect_left(self.step_times, time_ms)
        newest = slice(max(count - _CARRIED_ENTRIES, 0), count)
        carry.entry_time_offsets.extend(ms - time_ms for ms in self.step_times[newest])
        carry.entry_step_offsets.extend(step - carry.step for step in self.step_numbers[newest])
        carry.owner, carry.rival, carry.has_peers = self.writers.before(time_ms)
        carry.epoch_offset, carry.epoch_length, carry.epoch_start_ms = self.epochs.before(time_ms)
        carry.loading = bisect_left(self.load_edges, time_ms) % 2 == 1
        carry.has_loads = self.has_loads_before(time_ms)
        carry.preempted = self.preempted_ms < time_ms
        carry.cancelled_ms = self.cancelled_ms if self.cancelled_ms < time_ms else 0
        carry.busy_until_ms, carry.restored = self.since_last_step(time_ms)

    def has_loads_before(self, time_ms: int) -> bool:
        return min(self.first_load_ms, *self.load_edges[:1], NEVER_MS) < time_ms

    def since_last_step(self, time_ms: int) -> tuple[int, bool]:
        """From the last step entry before a time up to it: when a save or a custom event last
        ended, or zero, and whether a checkpoint was restored.
        """
        count = bisect_left(self.step_times, time_ms)
        step_ms = self.step_times[count - 1] if count else self.start_ms
        busy_ms, restored = 0, False
        if count == self.carried_entries:
            busy_ms, restored = self._carried_busy_ms, self._carried_restored
        between = slice(bisect_left(self.others, (step_ms,)), bisect_left(self.others, (time_ms,)))
        for fact_ms, kind, value, _, _ in self.others[between]:
            if kind in (kinds.SAVE, kinds.CUSTOM_END):
                busy_ms = max(busy_ms, fact_ms + value)
            restored |= kind == kinds.RESTORE
        return busy_ms, restored

    def timed_values(self, wanted_kind: int) -> list[tuple[int, int]]:
        """The time and the value of each of `others` that is of that kind."""
        return [(ms, value) for ms, kind, value, _, _ in self.others if kind == wanted_kind]

    @property
    def stride(self) -> int:
        """The median of the newest few."""
        newest = self.step_numbers[-_CARRIED_ENTRIES:]
        strides = sorted(map(sub, newest[1:], newest))
        return strides[(len(strides) - 1) // 2] if strides else 1

    @property
    def heard_ms(self) -> int:
        """Its newest sign of life, leaving aside loads, which another thread may log."""
        other_ms = self.others[-1][TIME] if self.others else self.start_ms
        return max(other_ms, *self.step_times[-1:], *self.done_times[-1:], self.end_ms or 0)
