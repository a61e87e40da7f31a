from goodstream.protos import events_pb2 as _events_pb2
from goodstream.protos import snapshot_pb2 as _snapshot_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LedgerState(_message.Message):
    __slots__ = ("version", "as_of_ms", "inbox", "segments", "attempts", "timeline", "history", "settings", "settings_ms", "heartbeat_ms", "heartbeats_ms", "custom_names", "function_names", "names_since_ms", "writers", "failures", "allocations", "ranks", "pace", "loss_changes", "paced_until_ms", "late_events", "late_times_ms", "ignored_events", "old_batches", "shed_events", "late_ms", "shed_ms", "skew_ms", "skew_measured_ms", "checksum")
    class HeartbeatsMsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    class Writer(_message.Message):
        __slots__ = ("start_id", "started_ms", "description")
        START_ID_FIELD_NUMBER: _ClassVar[int]
        STARTED_MS_FIELD_NUMBER: _ClassVar[int]
        DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
        start_id: int
        started_ms: int
        description: str
        def __init__(self, start_id: _Optional[int] = ..., started_ms: _Optional[int] = ..., description: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AS_OF_MS_FIELD_NUMBER: _ClassVar[int]
    INBOX_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    TIMELINE_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_MS_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_MS_FIELD_NUMBER: _ClassVar[int]
    HEARTBEATS_MS_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_NAMES_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_NAMES_FIELD_NUMBER: _ClassVar[int]
    NAMES_SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    WRITERS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    PACE_FIELD_NUMBER: _ClassVar[int]
    LOSS_CHANGES_FIELD_NUMBER: _ClassVar[int]
    PACED_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    LATE_EVENTS_FIELD_NUMBER: _ClassVar[int]
    LATE_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    IGNORED_EVENTS_FIELD_NUMBER: _ClassVar[int]
    OLD_BATCHES_FIELD_NUMBER: _ClassVar[int]
    SHED_EVENTS_FIELD_NUMBER: _ClassVar[int]
    LATE_MS_FIELD_NUMBER: _ClassVar[int]
    SHED_MS_FIELD_NUMBER: _ClassVar[int]
    SKEW_MS_FIELD_NUMBER: _ClassVar[int]
    SKEW_MEASURED_MS_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    version: int
    as_of_ms: int
    inbox: bytes
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    attempts: _containers.RepeatedCompositeFieldContainer[Attempt]
    timeline: TimelineState
    history: HistoryState
    settings: _events_pb2.EventBatch.JobSettings
    settings_ms: int
    heartbeat_ms: int
    heartbeats_ms: _containers.ScalarMap[int, int]
    custom_names: _containers.RepeatedScalarFieldContainer[str]
    function_names: _containers.RepeatedScalarFieldContainer[str]
    names_since_ms: int
    writers: _containers.RepeatedCompositeFieldContainer[LedgerState.Writer]
    failures: _containers.RepeatedCompositeFieldContainer[FailureReport]
    allocations: _containers.RepeatedCompositeFieldContainer[_events_pb2.EventBatch.Allocation]
    ranks: RanksState
    pace: PaceState
    loss_changes: _containers.RepeatedCompositeFieldContainer[LossChange]
    paced_until_ms: int
    late_events: int
    late_times_ms: _containers.RepeatedScalarFieldContainer[int]
    ignored_events: int
    old_batches: _containers.RepeatedScalarFieldContainer[int]
    shed_events: int
    late_ms: int
    shed_ms: int
    skew_ms: int
    skew_measured_ms: int
    checksum: int
    def __init__(self, version: _Optional[int] = ..., as_of_ms: _Optional[int] = ..., inbox: _Optional[bytes] = ..., segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., attempts: _Optional[_Iterable[_Union[Attempt, _Mapping]]] = ..., timeline: _Optional[_Union[TimelineState, _Mapping]] = ..., history: _Optional[_Union[HistoryState, _Mapping]] = ..., settings: _Optional[_Union[_events_pb2.EventBatch.JobSettings, _Mapping]] = ..., settings_ms: _Optional[int] = ..., heartbeat_ms: _Optional[int] = ..., heartbeats_ms: _Optional[_Mapping[int, int]] = ..., custom_names: _Optional[_Iterable[str]] = ..., function_names: _Optional[_Iterable[str]] = ..., names_since_ms: _Optional[int] = ..., writers: _Optional[_Iterable[_Union[LedgerState.Writer, _Mapping]]] = ..., failures: _Optional[_Iterable[_Union[FailureReport, _Mapping]]] = ..., allocations: _Optional[_Iterable[_Union[_events_pb2.EventBatch.Allocation, _Mapping]]] = ..., ranks: _Optional[_Union[RanksState, _Mapping]] = ..., pace: _Optional[_Union[PaceState, _Mapping]] = ..., loss_changes: _Optional[_Iterable[_Union[LossChange, _Mapping]]] = ..., paced_until_ms: _Optional[int] = ..., late_events: _Optional[int] = ..., late_times_ms: _Optional[_Iterable[int]] = ..., ignored_events: _Optional[int] = ..., old_batches: _Optional[_Iterable[int]] = ..., shed_events: _Optional[int] = ..., late_ms: _Optional[int] = ..., shed_ms: _Optional[int] = ..., skew_ms: _Optional[int] = ..., skew_measured_ms: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...

class LossChange(_message.Message):
    __slots__ = ("time_ms", "has_diverged")
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    HAS_DIVERGED_FIELD_NUMBER: _ClassVar[int]
    time_ms: int
    has_diverged: bool
    def __init__(self, time_ms: _Optional[int] = ..., has_diverged: bool = ...) -> None: ...

class RanksState(_message.Message):
    __slots__ = ("inbox", "periods", "closed_until_ms", "lateness", "picture")
    INBOX_FIELD_NUMBER: _ClassVar[int]
    PERIODS_FIELD_NUMBER: _ClassVar[int]
    CLOSED_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    LATENESS_FIELD_NUMBER: _ClassVar[int]
    PICTURE_FIELD_NUMBER: _ClassVar[int]
    inbox: _containers.RepeatedCompositeFieldContainer[_events_pb2.EventBatch.Event]
    periods: _containers.RepeatedCompositeFieldContainer[RankPeriod]
    closed_until_ms: int
    lateness: Lateness
    picture: _containers.RepeatedCompositeFieldContainer[RankColumn]
    def __init__(self, inbox: _Optional[_Iterable[_Union[_events_pb2.EventBatch.Event, _Mapping]]] = ..., periods: _Optional[_Iterable[_Union[RankPeriod, _Mapping]]] = ..., closed_until_ms: _Optional[int] = ..., lateness: _Optional[_Union[Lateness, _Mapping]] = ..., picture: _Optional[_Iterable[_Union[RankColumn, _Mapping]]] = ...) -> None: ...

class Lateness(_message.Message):
    __slots__ = ("run_ms", "streaks", "stragglers", "ranks_heard", "late_together")
    RUN_MS_FIELD_NUMBER: _ClassVar[int]
    STREAKS_FIELD_NUMBER: _ClassVar[int]
    STRAGGLERS_FIELD_NUMBER: _ClassVar[int]
    RANKS_HEARD_FIELD_NUMBER: _ClassVar[int]
    LATE_TOGETHER_FIELD_NUMBER: _ClassVar[int]
    run_ms: int
    streaks: _containers.RepeatedCompositeFieldContainer[LateRank]
    stragglers: _containers.RepeatedCompositeFieldContainer[LateRank]
    ranks_heard: int
    late_together: int
    def __init__(self, run_ms: _Optional[int] = ..., streaks: _Optional[_Iterable[_Union[LateRank, _Mapping]]] = ..., stragglers: _Optional[_Iterable[_Union[LateRank, _Mapping]]] = ..., ranks_heard: _Optional[int] = ..., late_together: _Optional[int] = ...) -> None: ...

class RankPeriod(_message.Message):
    __slots__ = ("cell_ms", "length_ms", "first_ms", "last_ms", "times", "steps", "imbalance_micros", "late", "ranks_heard", "late_together", "ranks", "excess_percents")
    CELL_MS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_MS_FIELD_NUMBER: _ClassVar[int]
    FIRST_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_MS_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    IMBALANCE_MICROS_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    RANKS_HEARD_FIELD_NUMBER: _ClassVar[int]
    LATE_TOGETHER_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    EXCESS_PERCENTS_FIELD_NUMBER: _ClassVar[int]
    cell_ms: int
    length_ms: int
    first_ms: int
    last_ms: int
    times: _events_pb2.EventBatch.RankTimes
    steps: int
    imbalance_micros: int
    late: _containers.RepeatedCompositeFieldContainer[LateRank]
    ranks_heard: int
    late_together: int
    ranks: int
    excess_percents: bytes
    def __init__(self, cell_ms: _Optional[int] = ..., length_ms: _Optional[int] = ..., first_ms: _Optional[int] = ..., last_ms: _Optional[int] = ..., times: _Optional[_Union[_events_pb2.EventBatch.RankTimes, _Mapping]] = ..., steps: _Optional[int] = ..., imbalance_micros: _Optional[int] = ..., late: _Optional[_Iterable[_Union[LateRank, _Mapping]]] = ..., ranks_heard: _Optional[int] = ..., late_together: _Optional[int] = ..., ranks: _Optional[int] = ..., excess_percents: _Optional[bytes] = ...) -> None: ...

class LateRank(_message.Message):
    __slots__ = ("rank", "host", "since_ms", "until_ms", "usual_micros", "excess_micros", "data_excess_micros", "uneven_samples", "late_samples", "expected_samples", "lost_micros", "is_named")
    RANK_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    USUAL_MICROS_FIELD_NUMBER: _ClassVar[int]
    EXCESS_MICROS_FIELD_NUMBER: _ClassVar[int]
    DATA_EXCESS_MICROS_FIELD_NUMBER: _ClassVar[int]
    UNEVEN_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    LATE_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    LOST_MICROS_FIELD_NUMBER: _ClassVar[int]
    IS_NAMED_FIELD_NUMBER: _ClassVar[int]
    rank: int
    host: str
    since_ms: int
    until_ms: int
    usual_micros: int
    excess_micros: int
    data_excess_micros: int
    uneven_samples: int
    late_samples: int
    expected_samples: float
    lost_micros: int
    is_named: bool
    def __init__(self, rank: _Optional[int] = ..., host: _Optional[str] = ..., since_ms: _Optional[int] = ..., until_ms: _Optional[int] = ..., usual_micros: _Optional[int] = ..., excess_micros: _Optional[int] = ..., data_excess_micros: _Optional[int] = ..., uneven_samples: _Optional[int] = ..., late_samples: _Optional[int] = ..., expected_samples: _Optional[float] = ..., lost_micros: _Optional[int] = ..., is_named: bool = ...) -> None: ...

class RankColumn(_message.Message):
    __slots__ = ("start_ms", "end_ms", "steps", "ranks", "excess_percents")
    START_MS_FIELD_NUMBER: _ClassVar[int]
    END_MS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    EXCESS_PERCENTS_FIELD_NUMBER: _ClassVar[int]
    start_ms: int
    end_ms: int
    steps: int
    ranks: int
    excess_percents: bytes
    def __init__(self, start_ms: _Optional[int] = ..., end_ms: _Optional[int] = ..., steps: _Optional[int] = ..., ranks: _Optional[int] = ..., excess_percents: _Optional[bytes] = ...) -> None: ...

class PaceState(_message.Message):
    __slots__ = ("since_ms", "usual_ms", "usual_error_ms", "judged_ms", "waiting", "slowdowns", "slow_ms", "slow_steps", "until_ms")
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    USUAL_MS_FIELD_NUMBER: _ClassVar[int]
    USUAL_ERROR_MS_FIELD_NUMBER: _ClassVar[int]
    JUDGED_MS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    SLOWDOWNS_FIELD_NUMBER: _ClassVar[int]
    SLOW_MS_FIELD_NUMBER: _ClassVar[int]
    SLOW_STEPS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    since_ms: int
    usual_ms: float
    usual_error_ms: float
    judged_ms: int
    waiting: bytes
    slowdowns: _containers.RepeatedCompositeFieldContainer[_snapshot_pb2.Slowdown]
    slow_ms: int
    slow_steps: float
    until_ms: int
    def __init__(self, since_ms: _Optional[int] = ..., usual_ms: _Optional[float] = ..., usual_error_ms: _Optional[float] = ..., judged_ms: _Optional[int] = ..., waiting: _Optional[bytes] = ..., slowdowns: _Optional[_Iterable[_Union[_snapshot_pb2.Slowdown, _Mapping]]] = ..., slow_ms: _Optional[int] = ..., slow_steps: _Optional[float] = ..., until_ms: _Optional[int] = ...) -> None: ...

class FailureReport(_message.Message):
    __slots__ = ("time_ms", "writer", "failure", "alive_ms")
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ALIVE_MS_FIELD_NUMBER: _ClassVar[int]
    time_ms: int
    writer: int
    failure: _events_pb2.EventBatch.Failure
    alive_ms: int
    def __init__(self, time_ms: _Optional[int] = ..., writer: _Optional[int] = ..., failure: _Optional[_Union[_events_pb2.EventBatch.Failure, _Mapping]] = ..., alive_ms: _Optional[int] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("start_ms", "depends_until_ms", "context", "events")
    START_MS_FIELD_NUMBER: _ClassVar[int]
    DEPENDS_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    start_ms: int
    depends_until_ms: int
    context: Context
    events: bytes
    def __init__(self, start_ms: _Optional[int] = ..., depends_until_ms: _Optional[int] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., events: _Optional[bytes] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("attempt", "mid_attempt", "typical_ms", "saved_ms", "active_slices", "available_slices", "reference_pace_ms", "reference_load_ms", "gaps", "writer", "epoch_offset", "epoch_length", "reached_step", "after_pause", "slices_counted_ahead", "disruption_counted", "step", "queued_steps", "usual_pace_ms", "usual_host_pace_ms", "device_clock", "intervals_seen", "interval_free_ms", "interval_steps", "interval_load_ms", "interval_wait_ms", "quick_since_ms", "step_time_offsets", "step_number_offsets", "spans", "loading", "has_loads", "preempted", "cancelled_ms", "other_writer", "has_peers", "epoch_start_ms", "busy_until_ms", "restored")
    class Span(_message.Message):
        __slots__ = ("kind", "name", "end_ms", "start_ms")
        KIND_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        END_MS_FIELD_NUMBER: _ClassVar[int]
        START_MS_FIELD_NUMBER: _ClassVar[int]
        kind: int
        name: str
        end_ms: int
        start_ms: int
        def __init__(self, kind: _Optional[int] = ..., name: _Optional[str] = ..., end_ms: _Optional[int] = ..., start_ms: _Optional[int] = ...) -> None: ...
    class Gap(_message.Message):
        __slots__ = ("step", "length_ms")
        STEP_FIELD_NUMBER: _ClassVar[int]
        LENGTH_MS_FIELD_NUMBER: _ClassVar[int]
        step: int
        length_ms: int
        def __init__(self, step: _Optional[int] = ..., length_ms: _Optional[int] = ...) -> None: ...
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    MID_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TYPICAL_MS_FIELD_NUMBER: _ClassVar[int]
    SAVED_MS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_SLICES_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_SLICES_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_PACE_MS_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_LOAD_MS_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_OFFSET_FIELD_NUMBER: _ClassVar[int]
    EPOCH_LENGTH_FIELD_NUMBER: _ClassVar[int]
    REACHED_STEP_FIELD_NUMBER: _ClassVar[int]
    AFTER_PAUSE_FIELD_NUMBER: _ClassVar[int]
    SLICES_COUNTED_AHEAD_FIELD_NUMBER: _ClassVar[int]
    DISRUPTION_COUNTED_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    QUEUED_STEPS_FIELD_NUMBER: _ClassVar[int]
    USUAL_PACE_MS_FIELD_NUMBER: _ClassVar[int]
    USUAL_HOST_PACE_MS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_CLOCK_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_SEEN_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FREE_MS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_LOAD_MS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    QUICK_SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    STEP_TIME_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    STEP_NUMBER_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    LOADING_FIELD_NUMBER: _ClassVar[int]
    HAS_LOADS_FIELD_NUMBER: _ClassVar[int]
    PREEMPTED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_MS_FIELD_NUMBER: _ClassVar[int]
    OTHER_WRITER_FIELD_NUMBER: _ClassVar[int]
    HAS_PEERS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_START_MS_FIELD_NUMBER: _ClassVar[int]
    BUSY_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    mid_attempt: bool
    typical_ms: int
    saved_ms: int
    active_slices: int
    available_slices: int
    reference_pace_ms: float
    reference_load_ms: float
    gaps: _containers.RepeatedCompositeFieldContainer[Context.Gap]
    writer: int
    epoch_offset: int
    epoch_length: int
    reached_step: int
    after_pause: bool
    slices_counted_ahead: bool
    disruption_counted: bool
    step: int
    queued_steps: int
    usual_pace_ms: float
    usual_host_pace_ms: float
    device_clock: bool
    intervals_seen: int
    interval_free_ms: _containers.RepeatedScalarFieldContainer[int]
    interval_steps: _containers.RepeatedScalarFieldContainer[int]
    interval_load_ms: _containers.RepeatedScalarFieldContainer[int]
    interval_wait_ms: _containers.RepeatedScalarFieldContainer[int]
    quick_since_ms: int
    step_time_offsets: _containers.RepeatedScalarFieldContainer[int]
    step_number_offsets: _containers.RepeatedScalarFieldContainer[int]
    spans: _containers.RepeatedCompositeFieldContainer[Context.Span]
    loading: bool
    has_loads: bool
    preempted: bool
    cancelled_ms: int
    other_writer: int
    has_peers: bool
    epoch_start_ms: int
    busy_until_ms: int
    restored: bool
    def __init__(self, attempt: _Optional[int] = ..., mid_attempt: bool = ..., typical_ms: _Optional[int] = ..., saved_ms: _Optional[int] = ..., active_slices: _Optional[int] = ..., available_slices: _Optional[int] = ..., reference_pace_ms: _Optional[float] = ..., reference_load_ms: _Optional[float] = ..., gaps: _Optional[_Iterable[_Union[Context.Gap, _Mapping]]] = ..., writer: _Optional[int] = ..., epoch_offset: _Optional[int] = ..., epoch_length: _Optional[int] = ..., reached_step: _Optional[int] = ..., after_pause: bool = ..., slices_counted_ahead: bool = ..., disruption_counted: bool = ..., step: _Optional[int] = ..., queued_steps: _Optional[int] = ..., usual_pace_ms: _Optional[float] = ..., usual_host_pace_ms: _Optional[float] = ..., device_clock: bool = ..., intervals_seen: _Optional[int] = ..., interval_free_ms: _Optional[_Iterable[int]] = ..., interval_steps: _Optional[_Iterable[int]] = ..., interval_load_ms: _Optional[_Iterable[int]] = ..., interval_wait_ms: _Optional[_Iterable[int]] = ..., quick_since_ms: _Optional[int] = ..., step_time_offsets: _Optional[_Iterable[int]] = ..., step_number_offsets: _Optional[_Iterable[int]] = ..., spans: _Optional[_Iterable[_Union[Context.Span, _Mapping]]] = ..., loading: bool = ..., has_loads: bool = ..., preempted: bool = ..., cancelled_ms: _Optional[int] = ..., other_writer: _Optional[int] = ..., has_peers: bool = ..., epoch_start_ms: _Optional[int] = ..., busy_until_ms: _Optional[int] = ..., restored: bool = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("number", "start_ms", "trigger", "first_step", "first_step_ms", "last_step", "last_step_ms", "stride", "interrupted", "stopped_ms", "outcome", "device_step", "device_clock", "ended", "may_end_run", "writer", "other_writer", "renumbered", "slices_since_ms", "stalled_ms", "heard_ms", "has_loads", "disrupted", "cancelled")
    class Trigger(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        JOB_START: _ClassVar[Attempt.Trigger]
        FIRST_EVENT: _ClassVar[Attempt.Trigger]
        STEP: _ClassVar[Attempt.Trigger]
        SLICE_DOWN: _ClassVar[Attempt.Trigger]
        SCALE_UP: _ClassVar[Attempt.Trigger]
    JOB_START: Attempt.Trigger
    FIRST_EVENT: Attempt.Trigger
    STEP: Attempt.Trigger
    SLICE_DOWN: Attempt.Trigger
    SCALE_UP: Attempt.Trigger
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    START_MS_FIELD_NUMBER: _ClassVar[int]
    TRIGGER_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_STEP_FIELD_NUMBER: _ClassVar[int]
    LAST_STEP_MS_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTED_FIELD_NUMBER: _ClassVar[int]
    STOPPED_MS_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DEVICE_STEP_FIELD_NUMBER: _ClassVar[int]
    DEVICE_CLOCK_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    MAY_END_RUN_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    OTHER_WRITER_FIELD_NUMBER: _ClassVar[int]
    RENUMBERED_FIELD_NUMBER: _ClassVar[int]
    SLICES_SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    STALLED_MS_FIELD_NUMBER: _ClassVar[int]
    HEARD_MS_FIELD_NUMBER: _ClassVar[int]
    HAS_LOADS_FIELD_NUMBER: _ClassVar[int]
    DISRUPTED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    number: int
    start_ms: int
    trigger: Attempt.Trigger
    first_step: int
    first_step_ms: int
    last_step: int
    last_step_ms: int
    stride: int
    interrupted: bool
    stopped_ms: int
    outcome: _events_pb2.EventBatch.Event.Outcome
    device_step: int
    device_clock: bool
    ended: bool
    may_end_run: bool
    writer: int
    other_writer: int
    renumbered: bool
    slices_since_ms: int
    stalled_ms: int
    heard_ms: int
    has_loads: bool
    disrupted: bool
    cancelled: bool
    def __init__(self, number: _Optional[int] = ..., start_ms: _Optional[int] = ..., trigger: _Optional[_Union[Attempt.Trigger, str]] = ..., first_step: _Optional[int] = ..., first_step_ms: _Optional[int] = ..., last_step: _Optional[int] = ..., last_step_ms: _Optional[int] = ..., stride: _Optional[int] = ..., interrupted: bool = ..., stopped_ms: _Optional[int] = ..., outcome: _Optional[_Union[_events_pb2.EventBatch.Event.Outcome, str]] = ..., device_step: _Optional[int] = ..., device_clock: bool = ..., ended: bool = ..., may_end_run: bool = ..., writer: _Optional[int] = ..., other_writer: _Optional[int] = ..., renumbered: bool = ..., slices_since_ms: _Optional[int] = ..., stalled_ms: _Optional[int] = ..., heard_ms: _Optional[int] = ..., has_loads: bool = ..., disrupted: bool = ..., cancelled: bool = ...) -> None: ...

class TimelineState(_message.Message):
    __slots__ = ("recent", "hour_totals", "hour_details", "condensed", "days", "provisional")
    class HourDetailsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    class DaysEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    RECENT_FIELD_NUMBER: _ClassVar[int]
    HOUR_TOTALS_FIELD_NUMBER: _ClassVar[int]
    HOUR_DETAILS_FIELD_NUMBER: _ClassVar[int]
    CONDENSED_FIELD_NUMBER: _ClassVar[int]
    DAYS_FIELD_NUMBER: _ClassVar[int]
    PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    recent: bytes
    hour_totals: bytes
    hour_details: _containers.ScalarMap[int, bytes]
    condensed: bytes
    days: _containers.ScalarMap[int, bytes]
    provisional: bytes
    def __init__(self, recent: _Optional[bytes] = ..., hour_totals: _Optional[bytes] = ..., hour_details: _Optional[_Mapping[int, bytes]] = ..., condensed: _Optional[bytes] = ..., days: _Optional[_Mapping[int, bytes]] = ..., provisional: _Optional[bytes] = ...) -> None: ...

class HistoryState(_message.Message):
    __slots__ = ("owners", "earlier_runs", "closed_until_ms", "closed", "changed_since_ms", "written_digests", "runs_digest", "state", "unarchived", "closed_runs", "dropped_until_ms")
    class WrittenDigestsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    OWNERS_FIELD_NUMBER: _ClassVar[int]
    EARLIER_RUNS_FIELD_NUMBER: _ClassVar[int]
    CLOSED_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    CHANGED_SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    RUNS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    UNARCHIVED_FIELD_NUMBER: _ClassVar[int]
    CLOSED_RUNS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    owners: _containers.RepeatedCompositeFieldContainer[Owner]
    earlier_runs: _containers.RepeatedCompositeFieldContainer[_snapshot_pb2.EarlierRun]
    closed_until_ms: int
    closed: _containers.RepeatedCompositeFieldContainer[HourTotal]
    changed_since_ms: int
    written_digests: _containers.ScalarMap[int, int]
    runs_digest: int
    state: str
    unarchived: _containers.RepeatedScalarFieldContainer[bytes]
    closed_runs: TimelineState
    dropped_until_ms: int
    def __init__(self, owners: _Optional[_Iterable[_Union[Owner, _Mapping]]] = ..., earlier_runs: _Optional[_Iterable[_Union[_snapshot_pb2.EarlierRun, _Mapping]]] = ..., closed_until_ms: _Optional[int] = ..., closed: _Optional[_Iterable[_Union[HourTotal, _Mapping]]] = ..., changed_since_ms: _Optional[int] = ..., written_digests: _Optional[_Mapping[int, int]] = ..., runs_digest: _Optional[int] = ..., state: _Optional[str] = ..., unarchived: _Optional[_Iterable[bytes]] = ..., closed_runs: _Optional[_Union[TimelineState, _Mapping]] = ..., dropped_until_ms: _Optional[int] = ...) -> None: ...

class Owner(_message.Message):
    __slots__ = ("since_ms", "chips", "accelerator_type", "labels", "scheduler_id", "scheduler_attempt", "is_released", "is_queued", "batch_size", "tokens_per_step", "flops_per_step", "peak_flops_per_chip")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    CHIPS_FIELD_NUMBER: _ClassVar[int]
    ACCELERATOR_TYPE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_ID_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    IS_RELEASED_FIELD_NUMBER: _ClassVar[int]
    IS_QUEUED_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_PER_STEP_FIELD_NUMBER: _ClassVar[int]
    FLOPS_PER_STEP_FIELD_NUMBER: _ClassVar[int]
    PEAK_FLOPS_PER_CHIP_FIELD_NUMBER: _ClassVar[int]
    since_ms: int
    chips: int
    accelerator_type: str
    labels: _containers.ScalarMap[str, str]
    scheduler_id: str
    scheduler_attempt: str
    is_released: bool
    is_queued: bool
    batch_size: int
    tokens_per_step: int
    flops_per_step: float
    peak_flops_per_chip: float
    def __init__(self, since_ms: _Optional[int] = ..., chips: _Optional[int] = ..., accelerator_type: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., scheduler_id: _Optional[str] = ..., scheduler_attempt: _Optional[str] = ..., is_released: bool = ..., is_queued: bool = ..., batch_size: _Optional[int] = ..., tokens_per_step: _Optional[int] = ..., flops_per_step: _Optional[float] = ..., peak_flops_per_chip: _Optional[float] = ...) -> None: ...

class HourTotal(_message.Message):
    __slots__ = ("start_ms", "end_ms", "run_ms", "owner", "figures", "lacks_goodput", "is_uncharged", "interruptions")
    START_MS_FIELD_NUMBER: _ClassVar[int]
    END_MS_FIELD_NUMBER: _ClassVar[int]
    RUN_MS_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    LACKS_GOODPUT_FIELD_NUMBER: _ClassVar[int]
    IS_UNCHARGED_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTIONS_FIELD_NUMBER: _ClassVar[int]
    start_ms: int
    end_ms: int
    run_ms: int
    owner: Owner
    figures: _snapshot_pb2.Figures
    lacks_goodput: bool
    is_uncharged: bool
    interruptions: _containers.RepeatedCompositeFieldContainer[Interruption]
    def __init__(self, start_ms: _Optional[int] = ..., end_ms: _Optional[int] = ..., run_ms: _Optional[int] = ..., owner: _Optional[_Union[Owner, _Mapping]] = ..., figures: _Optional[_Union[_snapshot_pb2.Figures, _Mapping]] = ..., lacks_goodput: bool = ..., is_uncharged: bool = ..., interruptions: _Optional[_Iterable[_Union[Interruption, _Mapping]]] = ...) -> None: ...

class Interruption(_message.Message):
    __slots__ = ("failure", "lost_seconds", "lost_chip_hours", "recovery_seconds")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    LOST_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LOST_CHIP_HOURS_FIELD_NUMBER: _ClassVar[int]
    RECOVERY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    failure: _snapshot_pb2.Failure
    lost_seconds: float
    lost_chip_hours: float
    recovery_seconds: float
    def __init__(self, failure: _Optional[_Union[_snapshot_pb2.Failure, _Mapping]] = ..., lost_seconds: _Optional[float] = ..., lost_chip_hours: _Optional[float] = ..., recovery_seconds: _Optional[float] = ...) -> None: ...

class EventColumns(_message.Message):
    __slots__ = ("time_deltas", "kinds", "step_deltas", "values", "names", "writers", "writer_counts")
    TIME_DELTAS_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    STEP_DELTAS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    WRITERS_FIELD_NUMBER: _ClassVar[int]
    WRITER_COUNTS_FIELD_NUMBER: _ClassVar[int]
    time_deltas: _containers.RepeatedScalarFieldContainer[int]
    kinds: _containers.RepeatedScalarFieldContainer[int]
    step_deltas: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    writers: _containers.RepeatedScalarFieldContainer[int]
    writer_counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, time_deltas: _Optional[_Iterable[int]] = ..., kinds: _Optional[_Iterable[int]] = ..., step_deltas: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[int]] = ..., names: _Optional[_Iterable[str]] = ..., writers: _Optional[_Iterable[int]] = ..., writer_counts: _Optional[_Iterable[int]] = ...) -> None: ...

class RowColumns(_message.Message):
    __slots__ = ("series",)
    class Series(_message.Message):
        __slots__ = ("category", "start_deltas", "lengths", "amounts", "attempts", "position_gaps", "position_widths")
        CATEGORY_FIELD_NUMBER: _ClassVar[int]
        START_DELTAS_FIELD_NUMBER: _ClassVar[int]
        LENGTHS_FIELD_NUMBER: _ClassVar[int]
        AMOUNTS_FIELD_NUMBER: _ClassVar[int]
        ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
        POSITION_GAPS_FIELD_NUMBER: _ClassVar[int]
        POSITION_WIDTHS_FIELD_NUMBER: _ClassVar[int]
        category: str
        start_deltas: _containers.RepeatedScalarFieldContainer[int]
        lengths: _containers.RepeatedScalarFieldContainer[int]
        amounts: _containers.RepeatedScalarFieldContainer[int]
        attempts: _containers.RepeatedScalarFieldContainer[int]
        position_gaps: _containers.RepeatedScalarFieldContainer[int]
        position_widths: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, category: _Optional[str] = ..., start_deltas: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., amounts: _Optional[_Iterable[int]] = ..., attempts: _Optional[_Iterable[int]] = ..., position_gaps: _Optional[_Iterable[int]] = ..., position_widths: _Optional[_Iterable[int]] = ...) -> None: ...
    SERIES_FIELD_NUMBER: _ClassVar[int]
    series: _containers.RepeatedCompositeFieldContainer[RowColumns.Series]
    def __init__(self, series: _Optional[_Iterable[_Union[RowColumns.Series, _Mapping]]] = ...) -> None: ...
