"""One attempt's events, sorted by kind."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter, sub
from typing import Generic, NamedTuple, TypeVar

from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import TIME, CompactEvent, Event
from goodstream.accounting.rows import NEVER_MS
from goodstream.protos.ledger_pb2 import Attempt

# So many of the newest step events give the stride: the number of steps from one to the next.
STRIDE_STEPS = 6

Value = TypeVar("Value")


class Changing(Generic[Value]):
    """A value that remembers what it was before each time, or before each interval."""

    def __init__(self, first: Value, changes: Iterable[tuple[int, Value]] = ()) -> None:
        self._changes = [(-NEVER_MS, first), *changes]
        _, self.now = self._changes[-1]

    def set(self, at: int, value: Value) -> None:
        self.now = value
        self._changes.append((at, value))

    def before(self, at: int) -> Value:
        _, value = self._changes[bisect_left(self._changes, at, key=itemgetter(0)) - 1]
        return value


class Writers(NamedTuple):
    """The processes that wrote an attempt's events, by their start ids."""

    # The process whose events count. Those of an unknown writer always do.
    main: int = 0
    # Another process that has logged steps meanwhile.
    other: int = 0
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
    """An attempt's events, from its beginning or from where a tick resumes it."""

    start_ms: int
    # What was known of it by then: at least its number, its beginning and its trigger.
    attempt: Attempt
    writers: Changing[Writers]
    epochs: Changing[Epochs]
    # No earlier attempt has an event from its first millisecond on, so a tick may resume there.
    starts_cleanly: bool = False

    # Step numbers only rise. The first `earlier_steps` lie before the log's start.
    step_times: list[int] = field(default_factory=list)
    step_numbers: list[int] = field(default_factory=list)
    earlier_steps: int = 0
    # When the device finished steps, and by step, when one that first loaded data went to it.
    done_times: list[int] = field(default_factory=list)
    done_numbers: list[int] = field(default_factory=list)
    dispatch_times: dict[int, int] = field(default_factory=dict)
    # When data loading switched on and off in turn, after the first step.
    load_edges: list[int] = field(default_factory=list)
    # All but those and the end.
    others: list[CompactEvent] = field(default_factory=list)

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
    at_start: tuple[int, bool] = (0, False)

    def has_loads_before(self, time_ms: int) -> bool:
        return min(self.first_load_ms, *self.load_edges[:1], NEVER_MS) < time_ms

    def since_last_step(self, time_ms: int) -> tuple[int, bool]:
        """From the last step event before a time up to it: when a save or a custom event last
        ended, or zero, and whether a checkpoint was restored.
        """
        count = bisect_left(self.step_times, time_ms)
        step_ms = self.step_times[count - 1] if count else self.start_ms
        busy_ms, restored = self.at_start if count == self.earlier_steps else (0, False)
        between = slice(bisect_left(self.others, (step_ms,)), bisect_left(self.others, (time_ms,)))
        for event_ms, kind, value, _, _ in self.others[between]:
            if kind in (kinds.SAVE, kinds.CUSTOM_END):
                busy_ms = max(busy_ms, event_ms + value)
            restored |= kind == kinds.RESTORE
        return busy_ms, restored

    def timed_values(self, wanted_kind: int) -> list[tuple[int, int]]:
        """The time and the value of each of `others` that is of that kind."""
        return [(ms, value) for ms, kind, value, _, _ in self.others if kind == wanted_kind]

    @property
    def stride(self) -> int:
        """The median of the newest few."""
        newest = self.step_numbers[-STRIDE_STEPS:]
        strides = sorted(map(sub, newest[1:], newest))
        return strides[(len(strides) - 1) // 2] if strides else 1

    @property
    def heard_ms(self) -> int:
        """Its newest sign of life, leaving aside loads, which another thread may log."""
        other_ms = self.others[-1][TIME] if self.others else self.start_ms
        return max(other_ms, *self.step_times[-1:], *self.done_times[-1:], self.end_ms or 0)
