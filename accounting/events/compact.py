"""Events, cut down to what accounting needs.

Each is a plain tuple, `(time_ms, kind, value, name, writer)`, because a log has millions of them
and tuples are the cheapest thing to make, sort and deduplicate. The writer is the process's start
id, or zero if that is unknown.
"""

from typing import Final

from goodstream.common.causes import START_BY_END
from goodstream.common.reasons import Reason
from goodstream.protos.events_pb2 import EventBatch

Event = EventBatch.Event
CompactEvent = tuple[int, int, int, str, int]
TIME: Final = 0
KIND: Final = 1
WRITER: Final = 4

# The numbers are stored, and order the events of one millisecond: a job starts before anything else
# happens in it, and one span ends before the next begins.
JOB_START = 0  # name: the process, in words
LOAD_END = 1
INIT_END = 2
PREP_END = 3
CUSTOM_END = 4
STEP = 5  # value: the step number
WAIT_START = 6  # value: 1 for a scale-up
WAIT_END = 7  # likewise
REINIT_START = 8
REINIT_END = 9
LOAD_START = 10
INIT_START = 11
PREP_START = 12
CUSTOM_START = 13
SAVE = 14  # value: milliseconds
RESTORE = 15  # likewise
ACTIVE_SLICES = 16  # value: millionths of all slices
AVAILABLE_SLICES = 17  # likewise
DROPPED = 18  # value: a count of events
PREEMPTION = 19
JOB_END = 20  # value: see `outcome_and_target`
HEARTBEAT = 21
# Other events need no number above. Theirs is their own kind plus one of these.
_LATER_END = 100
_LATER_KIND = 200
STEP_DONE = _LATER_KIND + Event.STEP_DONE  # value: the step number
STEP_DISPATCHED = _LATER_KIND + Event.STEP_DISPATCHED  # likewise
COMPILATION = _LATER_KIND + Event.COMPILATION  # value: milliseconds
DATA_WAIT = _LATER_KIND + Event.DATA_WAIT  # likewise
CANCEL = _LATER_KIND + Event.FAILURE  # only a failure with that reason is kept
CLOSE = _LATER_KIND + Event.CLOSE

ABOUT_STEPS = frozenset({STEP, STEP_DONE, STEP_DISPATCHED})
# More than there will ever be.
_OUTCOMES = 16

MILLION = 1_000_000

_KINDS: dict[int, int] = {
    Event.JOB_START: JOB_START,
    Event.JOB_END: JOB_END,
    Event.STEP_START: STEP,
    Event.TPU_INIT_START: INIT_START,
    Event.TPU_INIT_END: INIT_END,
    Event.TRAINING_PREP_START: PREP_START,
    Event.TRAINING_PREP_END: PREP_END,
    Event.DATA_LOADING_START: LOAD_START,
    Event.DATA_LOADING_END: LOAD_END,
    Event.CUSTOM_START: CUSTOM_START,
    Event.CUSTOM_END: CUSTOM_END,
    Event.ELASTIC_WAIT_START: WAIT_START,
    Event.ELASTIC_WAIT_END: WAIT_END,
    Event.ELASTIC_REINIT_START: REINIT_START,
    Event.ELASTIC_REINIT_END: REINIT_END,
    Event.SLICE_COUNTS: ACTIVE_SLICES,
    Event.CHECKPOINT_SAVE: SAVE,
    Event.CHECKPOINT_RESTORE: RESTORE,
    Event.HEARTBEAT: HEARTBEAT,
    Event.DROPPED: DROPPED,
    Event.PREEMPTION: PREEMPTION,
}


def kind_of(event_kind: int) -> int:
    """The kind that such an event has once it is cut down."""
    if event_kind in _KINDS:
        return _KINDS[event_kind]
    return event_kind + (_LATER_END if event_kind in START_BY_END else _LATER_KIND)


def to_ms(micros: int) -> int:
    return (micros + 500) // 1000


def outcome_and_target(job_end_value: int) -> tuple[int, int]:
    target_steps, outcome = divmod(job_end_value, _OUTCOMES)
    return outcome, target_steps


def compact(event: Event, writer: int) -> list[CompactEvent]:
    """What a valid event other than SETTINGS says."""
    time_ms, kind = to_ms(event.time_micros), kind_of(event.kind)
    value, name = 0, ""
    if kind in ABOUT_STEPS:
        value = event.step
    elif kind in (CUSTOM_START, CUSTOM_END):
        name = event.name.strip() or "unknown"
    elif kind in (SAVE, RESTORE):
        value = to_ms(event.time_micros + event.checkpoint.blocking_micros) - time_ms
    elif kind in (WAIT_START, WAIT_END):
        value = int("scale_up" in event.name.lower())
    elif kind == JOB_END:
        value = event.outcome + _OUTCOMES * event.target_steps
    elif kind == JOB_START and event.HasField("process"):
        name = _describe(event.process)
    elif kind in (COMPILATION, DATA_WAIT):
        value = to_ms(event.time_micros + event.duration_micros) - time_ms
        name = event.name.strip()
    elif kind == CANCEL and event.failure.reason != Reason.CANCELLED:
        return []
    elif kind == DROPPED:
        value = event.count
    elif kind == ACTIVE_SLICES:
        total = max(event.slices.total, 1)
        return [
            (time_ms, ACTIVE_SLICES, MILLION * event.slices.active // total, "", writer),
            (time_ms, AVAILABLE_SLICES, MILLION * event.slices.available // total, "", writer),
        ]
    return [(time_ms, kind, value, name, writer)]


def _describe(process: EventBatch.Process) -> str:
    rank = f", rank {process.rank}" if process.HasField("rank") else ""
    return f"{process.host or 'a host'} (process {process.pid}{rank})"
