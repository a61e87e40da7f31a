from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EventBatch(_message.Message):
    __slots__ = ("version", "sent_micros", "published_micros", "job", "events", "ci_shard", "allocations", "start_id")
    class Event(_message.Message):
        __slots__ = ("time_micros", "kind", "step", "name", "outcome", "count", "checkpoint", "slices", "settings", "duration_micros", "target_steps", "process", "start_id", "failure", "allocation", "rank_times")
        class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            KIND_UNSPECIFIED: _ClassVar[EventBatch.Event.Kind]
            JOB_START: _ClassVar[EventBatch.Event.Kind]
            JOB_END: _ClassVar[EventBatch.Event.Kind]
            STEP_START: _ClassVar[EventBatch.Event.Kind]
            TPU_INIT_START: _ClassVar[EventBatch.Event.Kind]
            TPU_INIT_END: _ClassVar[EventBatch.Event.Kind]
            TRAINING_PREP_START: _ClassVar[EventBatch.Event.Kind]
            TRAINING_PREP_END: _ClassVar[EventBatch.Event.Kind]
            DATA_LOADING_START: _ClassVar[EventBatch.Event.Kind]
            DATA_LOADING_END: _ClassVar[EventBatch.Event.Kind]
            CUSTOM_START: _ClassVar[EventBatch.Event.Kind]
            CUSTOM_END: _ClassVar[EventBatch.Event.Kind]
            ELASTIC_WAIT_START: _ClassVar[EventBatch.Event.Kind]
            ELASTIC_WAIT_END: _ClassVar[EventBatch.Event.Kind]
            ELASTIC_REINIT_START: _ClassVar[EventBatch.Event.Kind]
            ELASTIC_REINIT_END: _ClassVar[EventBatch.Event.Kind]
            SLICE_COUNTS: _ClassVar[EventBatch.Event.Kind]
            CHECKPOINT_SAVE: _ClassVar[EventBatch.Event.Kind]
            CHECKPOINT_RESTORE: _ClassVar[EventBatch.Event.Kind]
            HEARTBEAT: _ClassVar[EventBatch.Event.Kind]
            SETTINGS: _ClassVar[EventBatch.Event.Kind]
            DROPPED: _ClassVar[EventBatch.Event.Kind]
            PREEMPTION: _ClassVar[EventBatch.Event.Kind]
            STEP_DONE: _ClassVar[EventBatch.Event.Kind]
            STEP_DISPATCHED: _ClassVar[EventBatch.Event.Kind]
            COMPILATION: _ClassVar[EventBatch.Event.Kind]
            FAILURE: _ClassVar[EventBatch.Event.Kind]
            CLOSE: _ClassVar[EventBatch.Event.Kind]
            DATA_WAIT: _ClassVar[EventBatch.Event.Kind]
            ALLOCATION: _ClassVar[EventBatch.Event.Kind]
            RANK_TIMES: _ClassVar[EventBatch.Event.Kind]
            LOSS_DIVERGED: _ClassVar[EventBatch.Event.Kind]
            LOSS_RECOVERED: _ClassVar[EventBatch.Event.Kind]
        KIND_UNSPECIFIED: EventBatch.Event.Kind
        JOB_START: EventBatch.Event.Kind
        JOB_END: EventBatch.Event.Kind
        STEP_START: EventBatch.Event.Kind
        TPU_INIT_START: EventBatch.Event.Kind
        TPU_INIT_END: EventBatch.Event.Kind
        TRAINING_PREP_START: EventBatch.Event.Kind
        TRAINING_PREP_END: EventBatch.Event.Kind
        DATA_LOADING_START: EventBatch.Event.Kind
        DATA_LOADING_END: EventBatch.Event.Kind
        CUSTOM_START: EventBatch.Event.Kind
        CUSTOM_END: EventBatch.Event.Kind
        ELASTIC_WAIT_START: EventBatch.Event.Kind
        ELASTIC_WAIT_END: EventBatch.Event.Kind
        ELASTIC_REINIT_START: EventBatch.Event.Kind
        ELASTIC_REINIT_END: EventBatch.Event.Kind
        SLICE_COUNTS: EventBatch.Event.Kind
        CHECKPOINT_SAVE: EventBatch.Event.Kind
        CHECKPOINT_RESTORE: EventBatch.Event.Kind
        HEARTBEAT: EventBatch.Event.Kind
        SETTINGS: EventBatch.Event.Kind
        DROPPED: EventBatch.Event.Kind
        PREEMPTION: EventBatch.Event.Kind
        STEP_DONE: EventBatch.Event.Kind
        STEP_DISPATCHED: EventBatch.Event.Kind
        COMPILATION: EventBatch.Event.Kind
        FAILURE: EventBatch.Event.Kind
        CLOSE: EventBatch.Event.Kind
        DATA_WAIT: EventBatch.Event.Kind
        ALLOCATION: EventBatch.Event.Kind
        RANK_TIMES: EventBatch.Event.Kind
        LOSS_DIVERGED: EventBatch.Event.Kind
        LOSS_RECOVERED: EventBatch.Event.Kind
        class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            OUTCOME_UNKNOWN: _ClassVar[EventBatch.Event.Outcome]
            SUCCEEDED: _ClassVar[EventBatch.Event.Outcome]
            FAILED: _ClassVar[EventBatch.Event.Outcome]
            PREEMPTED: _ClassVar[EventBatch.Event.Outcome]
            STOPPED_SHORT: _ClassVar[EventBatch.Event.Outcome]
        OUTCOME_UNKNOWN: EventBatch.Event.Outcome
        SUCCEEDED: EventBatch.Event.Outcome
        FAILED: EventBatch.Event.Outcome
        PREEMPTED: EventBatch.Event.Outcome
        STOPPED_SHORT: EventBatch.Event.Outcome
        TIME_MICROS_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        OUTCOME_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
        SLICES_FIELD_NUMBER: _ClassVar[int]
        SETTINGS_FIELD_NUMBER: _ClassVar[int]
        DURATION_MICROS_FIELD_NUMBER: _ClassVar[int]
        TARGET_STEPS_FIELD_NUMBER: _ClassVar[int]
        PROCESS_FIELD_NUMBER: _ClassVar[int]
        START_ID_FIELD_NUMBER: _ClassVar[int]
        FAILURE_FIELD_NUMBER: _ClassVar[int]
        ALLOCATION_FIELD_NUMBER: _ClassVar[int]
        RANK_TIMES_FIELD_NUMBER: _ClassVar[int]
        time_micros: int
        kind: EventBatch.Event.Kind
        step: int
        name: str
        outcome: EventBatch.Event.Outcome
        count: int
        checkpoint: EventBatch.Checkpoint
        slices: EventBatch.Slices
        settings: EventBatch.JobSettings
        duration_micros: int
        target_steps: int
        process: EventBatch.Process
        start_id: int
        failure: EventBatch.Failure
        allocation: EventBatch.Allocation
        rank_times: EventBatch.RankTimes
        def __init__(self, time_micros: _Optional[int] = ..., kind: _Optional[_Union[EventBatch.Event.Kind, str]] = ..., step: _Optional[int] = ..., name: _Optional[str] = ..., outcome: _Optional[_Union[EventBatch.Event.Outcome, str]] = ..., count: _Optional[int] = ..., checkpoint: _Optional[_Union[EventBatch.Checkpoint, _Mapping]] = ..., slices: _Optional[_Union[EventBatch.Slices, _Mapping]] = ..., settings: _Optional[_Union[EventBatch.JobSettings, _Mapping]] = ..., duration_micros: _Optional[int] = ..., target_steps: _Optional[int] = ..., process: _Optional[_Union[EventBatch.Process, _Mapping]] = ..., start_id: _Optional[int] = ..., failure: _Optional[_Union[EventBatch.Failure, _Mapping]] = ..., allocation: _Optional[_Union[EventBatch.Allocation, _Mapping]] = ..., rank_times: _Optional[_Union[EventBatch.RankTimes, _Mapping]] = ...) -> None: ...
    class RankTimes(_message.Message):
        __slots__ = ("period_seconds", "ranks", "hosts", "steps", "own_micros", "data_micros", "sample_counts", "sample_steps", "sample_micros", "are_given")
        PERIOD_SECONDS_FIELD_NUMBER: _ClassVar[int]
        RANKS_FIELD_NUMBER: _ClassVar[int]
        HOSTS_FIELD_NUMBER: _ClassVar[int]
        STEPS_FIELD_NUMBER: _ClassVar[int]
        OWN_MICROS_FIELD_NUMBER: _ClassVar[int]
        DATA_MICROS_FIELD_NUMBER: _ClassVar[int]
        SAMPLE_COUNTS_FIELD_NUMBER: _ClassVar[int]
        SAMPLE_STEPS_FIELD_NUMBER: _ClassVar[int]
        SAMPLE_MICROS_FIELD_NUMBER: _ClassVar[int]
        ARE_GIVEN_FIELD_NUMBER: _ClassVar[int]
        period_seconds: int
        ranks: _containers.RepeatedScalarFieldContainer[int]
        hosts: _containers.RepeatedScalarFieldContainer[str]
        steps: _containers.RepeatedScalarFieldContainer[int]
        own_micros: _containers.RepeatedScalarFieldContainer[int]
        data_micros: _containers.RepeatedScalarFieldContainer[int]
        sample_counts: _containers.RepeatedScalarFieldContainer[int]
        sample_steps: _containers.RepeatedScalarFieldContainer[int]
        sample_micros: _containers.RepeatedScalarFieldContainer[int]
        are_given: bool
        def __init__(self, period_seconds: _Optional[int] = ..., ranks: _Optional[_Iterable[int]] = ..., hosts: _Optional[_Iterable[str]] = ..., steps: _Optional[_Iterable[int]] = ..., own_micros: _Optional[_Iterable[int]] = ..., data_micros: _Optional[_Iterable[int]] = ..., sample_counts: _Optional[_Iterable[int]] = ..., sample_steps: _Optional[_Iterable[int]] = ..., sample_micros: _Optional[_Iterable[int]] = ..., are_given: bool = ...) -> None: ...
    class Failure(_message.Message):
        __slots__ = ("reason", "evidence", "host", "is_consequence", "is_from_scheduler", "rank", "local_rank")
        REASON_FIELD_NUMBER: _ClassVar[int]
        EVIDENCE_FIELD_NUMBER: _ClassVar[int]
        HOST_FIELD_NUMBER: _ClassVar[int]
        IS_CONSEQUENCE_FIELD_NUMBER: _ClassVar[int]
        IS_FROM_SCHEDULER_FIELD_NUMBER: _ClassVar[int]
        RANK_FIELD_NUMBER: _ClassVar[int]
        LOCAL_RANK_FIELD_NUMBER: _ClassVar[int]
        reason: str
        evidence: str
        host: str
        is_consequence: bool
        is_from_scheduler: bool
        rank: int
        local_rank: int
        def __init__(self, reason: _Optional[str] = ..., evidence: _Optional[str] = ..., host: _Optional[str] = ..., is_consequence: bool = ..., is_from_scheduler: bool = ..., rank: _Optional[int] = ..., local_rank: _Optional[int] = ...) -> None: ...
    class Allocation(_message.Message):
        __slots__ = ("id", "part", "job", "submitted", "started", "ended", "seen", "chips", "accelerator_type", "hosts", "labels", "failure", "pod_ids", "trainers")
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        ID_FIELD_NUMBER: _ClassVar[int]
        PART_FIELD_NUMBER: _ClassVar[int]
        JOB_FIELD_NUMBER: _ClassVar[int]
        SUBMITTED_FIELD_NUMBER: _ClassVar[int]
        STARTED_FIELD_NUMBER: _ClassVar[int]
        ENDED_FIELD_NUMBER: _ClassVar[int]
        SEEN_FIELD_NUMBER: _ClassVar[int]
        CHIPS_FIELD_NUMBER: _ClassVar[int]
        ACCELERATOR_TYPE_FIELD_NUMBER: _ClassVar[int]
        HOSTS_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        FAILURE_FIELD_NUMBER: _ClassVar[int]
        POD_IDS_FIELD_NUMBER: _ClassVar[int]
        TRAINERS_FIELD_NUMBER: _ClassVar[int]
        id: str
        part: str
        job: str
        submitted: int
        started: int
        ended: int
        seen: int
        chips: int
        accelerator_type: str
        hosts: str
        labels: _containers.ScalarMap[str, str]
        failure: EventBatch.Failure
        pod_ids: _containers.RepeatedScalarFieldContainer[str]
        trainers: int
        def __init__(self, id: _Optional[str] = ..., part: _Optional[str] = ..., job: _Optional[str] = ..., submitted: _Optional[int] = ..., started: _Optional[int] = ..., ended: _Optional[int] = ..., seen: _Optional[int] = ..., chips: _Optional[int] = ..., accelerator_type: _Optional[str] = ..., hosts: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., failure: _Optional[_Union[EventBatch.Failure, _Mapping]] = ..., pod_ids: _Optional[_Iterable[str]] = ..., trainers: _Optional[int] = ...) -> None: ...
    class Process(_message.Message):
        __slots__ = ("host", "pid", "rank")
        HOST_FIELD_NUMBER: _ClassVar[int]
        PID_FIELD_NUMBER: _ClassVar[int]
        RANK_FIELD_NUMBER: _ClassVar[int]
        host: str
        pid: int
        rank: int
        def __init__(self, host: _Optional[str] = ..., pid: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...
    class Checkpoint(_message.Message):
        __slots__ = ("blocking_micros", "directory", "synchronous", "emergency")
        BLOCKING_MICROS_FIELD_NUMBER: _ClassVar[int]
        DIRECTORY_FIELD_NUMBER: _ClassVar[int]
        SYNCHRONOUS_FIELD_NUMBER: _ClassVar[int]
        EMERGENCY_FIELD_NUMBER: _ClassVar[int]
        blocking_micros: int
        directory: str
        synchronous: bool
        emergency: bool
        def __init__(self, blocking_micros: _Optional[int] = ..., directory: _Optional[str] = ..., synchronous: bool = ..., emergency: bool = ...) -> None: ...
    class Slices(_message.Message):
        __slots__ = ("active", "available", "total")
        ACTIVE_FIELD_NUMBER: _ClassVar[int]
        AVAILABLE_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        active: int
        available: int
        total: int
        def __init__(self, active: _Optional[int] = ..., available: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
    class JobSettings(_message.Message):
        __slots__ = ("skip_monitoring", "skip_windows", "windows_seconds", "skip_step_time_deviation", "ideal_step_micros", "excluded", "heartbeat_micros", "accelerator_type", "chips", "pathways", "labels", "target_steps", "sends_at_once", "skip_evidence", "log_format", "unseen", "measures_waits", "scheduler_id", "scheduler_attempt", "batch_size", "tokens_per_step", "flops_per_step", "peak_flops_per_chip")
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        SKIP_MONITORING_FIELD_NUMBER: _ClassVar[int]
        SKIP_WINDOWS_FIELD_NUMBER: _ClassVar[int]
        WINDOWS_SECONDS_FIELD_NUMBER: _ClassVar[int]
        SKIP_STEP_TIME_DEVIATION_FIELD_NUMBER: _ClassVar[int]
        IDEAL_STEP_MICROS_FIELD_NUMBER: _ClassVar[int]
        EXCLUDED_FIELD_NUMBER: _ClassVar[int]
        HEARTBEAT_MICROS_FIELD_NUMBER: _ClassVar[int]
        ACCELERATOR_TYPE_FIELD_NUMBER: _ClassVar[int]
        CHIPS_FIELD_NUMBER: _ClassVar[int]
        PATHWAYS_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        TARGET_STEPS_FIELD_NUMBER: _ClassVar[int]
        SENDS_AT_ONCE_FIELD_NUMBER: _ClassVar[int]
        SKIP_EVIDENCE_FIELD_NUMBER: _ClassVar[int]
        LOG_FORMAT_FIELD_NUMBER: _ClassVar[int]
        UNSEEN_FIELD_NUMBER: _ClassVar[int]
        MEASURES_WAITS_FIELD_NUMBER: _ClassVar[int]
        SCHEDULER_ID_FIELD_NUMBER: _ClassVar[int]
        SCHEDULER_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
        BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
        TOKENS_PER_STEP_FIELD_NUMBER: _ClassVar[int]
        FLOPS_PER_STEP_FIELD_NUMBER: _ClassVar[int]
        PEAK_FLOPS_PER_CHIP_FIELD_NUMBER: _ClassVar[int]
        skip_monitoring: bool
        skip_windows: bool
        windows_seconds: _containers.RepeatedScalarFieldContainer[int]
        skip_step_time_deviation: bool
        ideal_step_micros: int
        excluded: _containers.RepeatedScalarFieldContainer[str]
        heartbeat_micros: int
        accelerator_type: str
        chips: int
        pathways: bool
        labels: _containers.ScalarMap[str, str]
        target_steps: int
        sends_at_once: bool
        skip_evidence: bool
        log_format: str
        unseen: _containers.RepeatedScalarFieldContainer[str]
        measures_waits: bool
        scheduler_id: str
        scheduler_attempt: str
        batch_size: int
        tokens_per_step: int
        flops_per_step: float
        peak_flops_per_chip: float
        def __init__(self, skip_monitoring: bool = ..., skip_windows: bool = ..., windows_seconds: _Optional[_Iterable[int]] = ..., skip_step_time_deviation: bool = ..., ideal_step_micros: _Optional[int] = ..., excluded: _Optional[_Iterable[str]] = ..., heartbeat_micros: _Optional[int] = ..., accelerator_type: _Optional[str] = ..., chips: _Optional[int] = ..., pathways: bool = ..., labels: _Optional[_Mapping[str, str]] = ..., target_steps: _Optional[int] = ..., sends_at_once: bool = ..., skip_evidence: bool = ..., log_format: _Optional[str] = ..., unseen: _Optional[_Iterable[str]] = ..., measures_waits: bool = ..., scheduler_id: _Optional[str] = ..., scheduler_attempt: _Optional[str] = ..., batch_size: _Optional[int] = ..., tokens_per_step: _Optional[int] = ..., flops_per_step: _Optional[float] = ..., peak_flops_per_chip: _Optional[float] = ...) -> None: ...
    class CiShard(_message.Message):
        __slots__ = ("flavor", "run_id", "run_micros", "commit", "github_event", "github_ref", "name", "expected_shards", "attempt", "read_micros", "corrupt", "part", "last_part", "passed", "passed_seconds", "not_passed", "compile_seconds", "fixture_seconds", "not_passed_compile_seconds", "not_passed_fixture_seconds", "cut_short", "enters_baseline")
        FLAVOR_FIELD_NUMBER: _ClassVar[int]
        RUN_ID_FIELD_NUMBER: _ClassVar[int]
        RUN_MICROS_FIELD_NUMBER: _ClassVar[int]
        COMMIT_FIELD_NUMBER: _ClassVar[int]
        GITHUB_EVENT_FIELD_NUMBER: _ClassVar[int]
        GITHUB_REF_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        EXPECTED_SHARDS_FIELD_NUMBER: _ClassVar[int]
        ATTEMPT_FIELD_NUMBER: _ClassVar[int]
        READ_MICROS_FIELD_NUMBER: _ClassVar[int]
        CORRUPT_FIELD_NUMBER: _ClassVar[int]
        PART_FIELD_NUMBER: _ClassVar[int]
        LAST_PART_FIELD_NUMBER: _ClassVar[int]
        PASSED_FIELD_NUMBER: _ClassVar[int]
        PASSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
        NOT_PASSED_FIELD_NUMBER: _ClassVar[int]
        COMPILE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        FIXTURE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        NOT_PASSED_COMPILE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        NOT_PASSED_FIXTURE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        CUT_SHORT_FIELD_NUMBER: _ClassVar[int]
        ENTERS_BASELINE_FIELD_NUMBER: _ClassVar[int]
        flavor: str
        run_id: str
        run_micros: int
        commit: str
        github_event: str
        github_ref: str
        name: str
        expected_shards: int
        attempt: int
        read_micros: int
        corrupt: bool
        part: int
        last_part: int
        passed: _containers.RepeatedScalarFieldContainer[str]
        passed_seconds: _containers.RepeatedScalarFieldContainer[float]
        not_passed: _containers.RepeatedScalarFieldContainer[str]
        compile_seconds: _containers.RepeatedScalarFieldContainer[float]
        fixture_seconds: _containers.RepeatedScalarFieldContainer[float]
        not_passed_compile_seconds: float
        not_passed_fixture_seconds: float
        cut_short: bool
        enters_baseline: bool
        def __init__(self, flavor: _Optional[str] = ..., run_id: _Optional[str] = ..., run_micros: _Optional[int] = ..., commit: _Optional[str] = ..., github_event: _Optional[str] = ..., github_ref: _Optional[str] = ..., name: _Optional[str] = ..., expected_shards: _Optional[int] = ..., attempt: _Optional[int] = ..., read_micros: _Optional[int] = ..., corrupt: bool = ..., part: _Optional[int] = ..., last_part: _Optional[int] = ..., passed: _Optional[_Iterable[str]] = ..., passed_seconds: _Optional[_Iterable[float]] = ..., not_passed: _Optional[_Iterable[str]] = ..., compile_seconds: _Optional[_Iterable[float]] = ..., fixture_seconds: _Optional[_Iterable[float]] = ..., not_passed_compile_seconds: _Optional[float] = ..., not_passed_fixture_seconds: _Optional[float] = ..., cut_short: bool = ..., enters_baseline: bool = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SENT_MICROS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_MICROS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    CI_SHARD_FIELD_NUMBER: _ClassVar[int]
    ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    START_ID_FIELD_NUMBER: _ClassVar[int]
    version: int
    sent_micros: int
    published_micros: int
    job: str
    events: _containers.RepeatedCompositeFieldContainer[EventBatch.Event]
    ci_shard: EventBatch.CiShard
    allocations: _containers.RepeatedCompositeFieldContainer[EventBatch.Allocation]
    start_id: int
    def __init__(self, version: _Optional[int] = ..., sent_micros: _Optional[int] = ..., published_micros: _Optional[int] = ..., job: _Optional[str] = ..., events: _Optional[_Iterable[_Union[EventBatch.Event, _Mapping]]] = ..., ci_shard: _Optional[_Union[EventBatch.CiShard, _Mapping]] = ..., allocations: _Optional[_Iterable[_Union[EventBatch.Allocation, _Mapping]]] = ..., start_id: _Optional[int] = ...) -> None: ...
