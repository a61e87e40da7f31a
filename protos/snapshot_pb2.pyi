from goodstream.protos import events_pb2 as _events_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobSnapshot(_message.Message):
    __slots__ = ("version", "job", "as_of", "state", "started_at", "last_event_at", "seconds_since_last_step", "highest_surviving_step", "ideal_step_seconds", "step_time_deviation_seconds", "unsaved_seconds", "disruptions", "cumulative", "windows", "recent_disruptions", "warnings", "settings", "device_clock", "steps_done", "estimated_finish_at", "last_failure", "crash_loop", "earlier_runs", "stale", "has_open_disruption", "stragglers", "slowdowns", "imbalance_seconds", "slow_seconds", "tokens", "tokens_per_second", "mfu_percent", "diverged_since", "ranks_late_together")
    class WindowsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Figures
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Figures, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    AS_OF_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    LAST_EVENT_AT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_SINCE_LAST_STEP_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_SURVIVING_STEP_FIELD_NUMBER: _ClassVar[int]
    IDEAL_STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEP_TIME_DEVIATION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    UNSAVED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DISRUPTIONS_FIELD_NUMBER: _ClassVar[int]
    CUMULATIVE_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    RECENT_DISRUPTIONS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_CLOCK_FIELD_NUMBER: _ClassVar[int]
    STEPS_DONE_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_FINISH_AT_FIELD_NUMBER: _ClassVar[int]
    LAST_FAILURE_FIELD_NUMBER: _ClassVar[int]
    CRASH_LOOP_FIELD_NUMBER: _ClassVar[int]
    EARLIER_RUNS_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    HAS_OPEN_DISRUPTION_FIELD_NUMBER: _ClassVar[int]
    STRAGGLERS_FIELD_NUMBER: _ClassVar[int]
    SLOWDOWNS_FIELD_NUMBER: _ClassVar[int]
    IMBALANCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SLOW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    MFU_PERCENT_FIELD_NUMBER: _ClassVar[int]
    DIVERGED_SINCE_FIELD_NUMBER: _ClassVar[int]
    RANKS_LATE_TOGETHER_FIELD_NUMBER: _ClassVar[int]
    version: int
    job: str
    as_of: float
    state: str
    started_at: float
    last_event_at: float
    seconds_since_last_step: float
    highest_surviving_step: int
    ideal_step_seconds: float
    step_time_deviation_seconds: float
    unsaved_seconds: float
    disruptions: int
    cumulative: Figures
    windows: _containers.MessageMap[int, Figures]
    recent_disruptions: _containers.RepeatedCompositeFieldContainer[Disruption]
    warnings: _containers.RepeatedCompositeFieldContainer[DataWarning]
    settings: _events_pb2.EventBatch.JobSettings
    device_clock: bool
    steps_done: int
    estimated_finish_at: float
    last_failure: Failure
    crash_loop: CrashLoop
    earlier_runs: _containers.RepeatedCompositeFieldContainer[EarlierRun]
    stale: bool
    has_open_disruption: bool
    stragglers: _containers.RepeatedCompositeFieldContainer[Straggler]
    slowdowns: _containers.RepeatedCompositeFieldContainer[Slowdown]
    imbalance_seconds: float
    slow_seconds: float
    tokens: int
    tokens_per_second: float
    mfu_percent: float
    diverged_since: float
    ranks_late_together: int
    def __init__(self, version: _Optional[int] = ..., job: _Optional[str] = ..., as_of: _Optional[float] = ..., state: _Optional[str] = ..., started_at: _Optional[float] = ..., last_event_at: _Optional[float] = ..., seconds_since_last_step: _Optional[float] = ..., highest_surviving_step: _Optional[int] = ..., ideal_step_seconds: _Optional[float] = ..., step_time_deviation_seconds: _Optional[float] = ..., unsaved_seconds: _Optional[float] = ..., disruptions: _Optional[int] = ..., cumulative: _Optional[_Union[Figures, _Mapping]] = ..., windows: _Optional[_Mapping[int, Figures]] = ..., recent_disruptions: _Optional[_Iterable[_Union[Disruption, _Mapping]]] = ..., warnings: _Optional[_Iterable[_Union[DataWarning, _Mapping]]] = ..., settings: _Optional[_Union[_events_pb2.EventBatch.JobSettings, _Mapping]] = ..., device_clock: bool = ..., steps_done: _Optional[int] = ..., estimated_finish_at: _Optional[float] = ..., last_failure: _Optional[_Union[Failure, _Mapping]] = ..., crash_loop: _Optional[_Union[CrashLoop, _Mapping]] = ..., earlier_runs: _Optional[_Iterable[_Union[EarlierRun, _Mapping]]] = ..., stale: bool = ..., has_open_disruption: bool = ..., stragglers: _Optional[_Iterable[_Union[Straggler, _Mapping]]] = ..., slowdowns: _Optional[_Iterable[_Union[Slowdown, _Mapping]]] = ..., imbalance_seconds: _Optional[float] = ..., slow_seconds: _Optional[float] = ..., tokens: _Optional[int] = ..., tokens_per_second: _Optional[float] = ..., mfu_percent: _Optional[float] = ..., diverged_since: _Optional[float] = ..., ranks_late_together: _Optional[int] = ...) -> None: ...

class Straggler(_message.Message):
    __slots__ = ("rank", "host", "phase", "since", "until", "excess_percent", "lost_seconds")
    RANK_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    EXCESS_PERCENT_FIELD_NUMBER: _ClassVar[int]
    LOST_SECONDS_FIELD_NUMBER: _ClassVar[int]
    rank: int
    host: str
    phase: str
    since: float
    until: float
    excess_percent: float
    lost_seconds: float
    def __init__(self, rank: _Optional[int] = ..., host: _Optional[str] = ..., phase: _Optional[str] = ..., since: _Optional[float] = ..., until: _Optional[float] = ..., excess_percent: _Optional[float] = ..., lost_seconds: _Optional[float] = ...) -> None: ...

class Slowdown(_message.Message):
    __slots__ = ("since", "until", "step", "before_seconds", "after_seconds", "lost_seconds")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    BEFORE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LOST_SECONDS_FIELD_NUMBER: _ClassVar[int]
    since: float
    until: float
    step: int
    before_seconds: float
    after_seconds: float
    lost_seconds: float
    def __init__(self, since: _Optional[float] = ..., until: _Optional[float] = ..., step: _Optional[int] = ..., before_seconds: _Optional[float] = ..., after_seconds: _Optional[float] = ..., lost_seconds: _Optional[float] = ...) -> None: ...

class EarlierRun(_message.Message):
    __slots__ = ("started_at", "ended_at", "state", "steps_done", "elapsed_seconds", "goodput_percent", "disruptions", "largest_cause", "goodput_is_upper_bound", "chip_hours", "hours_without_chips")
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STEPS_DONE_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GOODPUT_PERCENT_FIELD_NUMBER: _ClassVar[int]
    DISRUPTIONS_FIELD_NUMBER: _ClassVar[int]
    LARGEST_CAUSE_FIELD_NUMBER: _ClassVar[int]
    GOODPUT_IS_UPPER_BOUND_FIELD_NUMBER: _ClassVar[int]
    CHIP_HOURS_FIELD_NUMBER: _ClassVar[int]
    HOURS_WITHOUT_CHIPS_FIELD_NUMBER: _ClassVar[int]
    started_at: float
    ended_at: float
    state: str
    steps_done: int
    elapsed_seconds: float
    goodput_percent: float
    disruptions: int
    largest_cause: str
    goodput_is_upper_bound: bool
    chip_hours: Hours
    hours_without_chips: Hours
    def __init__(self, started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., state: _Optional[str] = ..., steps_done: _Optional[int] = ..., elapsed_seconds: _Optional[float] = ..., goodput_percent: _Optional[float] = ..., disruptions: _Optional[int] = ..., largest_cause: _Optional[str] = ..., goodput_is_upper_bound: bool = ..., chip_hours: _Optional[_Union[Hours, _Mapping]] = ..., hours_without_chips: _Optional[_Union[Hours, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("at", "reason", "evidence", "host", "rank", "local_rank")
    AT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    LOCAL_RANK_FIELD_NUMBER: _ClassVar[int]
    at: float
    reason: str
    evidence: str
    host: str
    rank: int
    local_rank: int
    def __init__(self, at: _Optional[float] = ..., reason: _Optional[str] = ..., evidence: _Optional[str] = ..., host: _Optional[str] = ..., rank: _Optional[int] = ..., local_rank: _Optional[int] = ...) -> None: ...

class CrashLoop(_message.Message):
    __slots__ = ("failures", "since")
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    failures: int
    since: float
    def __init__(self, failures: _Optional[int] = ..., since: _Optional[float] = ...) -> None: ...

class Figures(_message.Message):
    __slots__ = ("elapsed_seconds", "productive_seconds", "goodput_percent", "badput_seconds", "custom_badput_seconds", "data_loading_async_seconds", "excluded_seconds", "disruptions", "steps_completed", "steps_lost", "checkpoint_saves", "step_seconds", "step_time_deviation_seconds", "stepping_slice_efficiency", "available_slice_efficiency", "paused_seconds", "recompilations", "failure_seconds", "goodput_is_upper_bound", "chip_hours", "hours_without_chips", "imbalance_seconds", "straggler_costs", "slow_seconds", "tokens", "tokens_per_second", "mfu_percent")
    class BadputSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class CustomBadputSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class FailureSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ELAPSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PRODUCTIVE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GOODPUT_PERCENT_FIELD_NUMBER: _ClassVar[int]
    BADPUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CUSTOM_BADPUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DATA_LOADING_ASYNC_SECONDS_FIELD_NUMBER: _ClassVar[int]
    EXCLUDED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DISRUPTIONS_FIELD_NUMBER: _ClassVar[int]
    STEPS_COMPLETED_FIELD_NUMBER: _ClassVar[int]
    STEPS_LOST_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_SAVES_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEP_TIME_DEVIATION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEPPING_SLICE_EFFICIENCY_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_SLICE_EFFICIENCY_FIELD_NUMBER: _ClassVar[int]
    PAUSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RECOMPILATIONS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GOODPUT_IS_UPPER_BOUND_FIELD_NUMBER: _ClassVar[int]
    CHIP_HOURS_FIELD_NUMBER: _ClassVar[int]
    HOURS_WITHOUT_CHIPS_FIELD_NUMBER: _ClassVar[int]
    IMBALANCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STRAGGLER_COSTS_FIELD_NUMBER: _ClassVar[int]
    SLOW_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    MFU_PERCENT_FIELD_NUMBER: _ClassVar[int]
    elapsed_seconds: float
    productive_seconds: float
    goodput_percent: float
    badput_seconds: _containers.ScalarMap[str, float]
    custom_badput_seconds: _containers.ScalarMap[str, float]
    data_loading_async_seconds: float
    excluded_seconds: float
    disruptions: int
    steps_completed: int
    steps_lost: int
    checkpoint_saves: int
    step_seconds: float
    step_time_deviation_seconds: float
    stepping_slice_efficiency: float
    available_slice_efficiency: float
    paused_seconds: float
    recompilations: _containers.RepeatedCompositeFieldContainer[Recompilation]
    failure_seconds: _containers.ScalarMap[str, float]
    goodput_is_upper_bound: bool
    chip_hours: Hours
    hours_without_chips: Hours
    imbalance_seconds: float
    straggler_costs: _containers.RepeatedCompositeFieldContainer[RankCost]
    slow_seconds: float
    tokens: int
    tokens_per_second: float
    mfu_percent: float
    def __init__(self, elapsed_seconds: _Optional[float] = ..., productive_seconds: _Optional[float] = ..., goodput_percent: _Optional[float] = ..., badput_seconds: _Optional[_Mapping[str, float]] = ..., custom_badput_seconds: _Optional[_Mapping[str, float]] = ..., data_loading_async_seconds: _Optional[float] = ..., excluded_seconds: _Optional[float] = ..., disruptions: _Optional[int] = ..., steps_completed: _Optional[int] = ..., steps_lost: _Optional[int] = ..., checkpoint_saves: _Optional[int] = ..., step_seconds: _Optional[float] = ..., step_time_deviation_seconds: _Optional[float] = ..., stepping_slice_efficiency: _Optional[float] = ..., available_slice_efficiency: _Optional[float] = ..., paused_seconds: _Optional[float] = ..., recompilations: _Optional[_Iterable[_Union[Recompilation, _Mapping]]] = ..., failure_seconds: _Optional[_Mapping[str, float]] = ..., goodput_is_upper_bound: bool = ..., chip_hours: _Optional[_Union[Hours, _Mapping]] = ..., hours_without_chips: _Optional[_Union[Hours, _Mapping]] = ..., imbalance_seconds: _Optional[float] = ..., straggler_costs: _Optional[_Iterable[_Union[RankCost, _Mapping]]] = ..., slow_seconds: _Optional[float] = ..., tokens: _Optional[int] = ..., tokens_per_second: _Optional[float] = ..., mfu_percent: _Optional[float] = ...) -> None: ...

class RankCost(_message.Message):
    __slots__ = ("rank", "host", "seconds")
    RANK_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    rank: int
    host: str
    seconds: float
    def __init__(self, rank: _Optional[int] = ..., host: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class Hours(_message.Message):
    __slots__ = ("total", "productive", "lost", "uncharged")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    PRODUCTIVE_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    UNCHARGED_FIELD_NUMBER: _ClassVar[int]
    total: float
    productive: float
    lost: float
    uncharged: float
    def __init__(self, total: _Optional[float] = ..., productive: _Optional[float] = ..., lost: _Optional[float] = ..., uncharged: _Optional[float] = ...) -> None: ...

class Recompilation(_message.Message):
    __slots__ = ("function", "count", "seconds")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    function: str
    count: int
    seconds: float
    def __init__(self, function: _Optional[str] = ..., count: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...

class Disruption(_message.Message):
    __slots__ = ("at", "kind", "steps_lost", "seconds_lost", "seconds_down", "seconds_to_first_step", "was_training", "lost_at_least", "reason", "evidence", "host", "attempt", "chips", "rank")
    AT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STEPS_LOST_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LOST_FIELD_NUMBER: _ClassVar[int]
    SECONDS_DOWN_FIELD_NUMBER: _ClassVar[int]
    SECONDS_TO_FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    WAS_TRAINING_FIELD_NUMBER: _ClassVar[int]
    LOST_AT_LEAST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    CHIPS_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    at: float
    kind: str
    steps_lost: int
    seconds_lost: float
    seconds_down: float
    seconds_to_first_step: float
    was_training: bool
    lost_at_least: bool
    reason: str
    evidence: str
    host: str
    attempt: int
    chips: int
    rank: int
    def __init__(self, at: _Optional[float] = ..., kind: _Optional[str] = ..., steps_lost: _Optional[int] = ..., seconds_lost: _Optional[float] = ..., seconds_down: _Optional[float] = ..., seconds_to_first_step: _Optional[float] = ..., was_training: bool = ..., lost_at_least: bool = ..., reason: _Optional[str] = ..., evidence: _Optional[str] = ..., host: _Optional[str] = ..., attempt: _Optional[int] = ..., chips: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...

class DataWarning(_message.Message):
    __slots__ = ("kind", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    message: str
    def __init__(self, kind: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
