from goodstream.protos import health_pb2 as _health_pb2
from goodstream.protos import snapshot_pb2 as _snapshot_pb2
from goodstream.protos import suite_pb2 as _suite_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class KeyProgress(_message.Message):
    __slots__ = ("version", "due_ms", "backed_up_seconds", "needs_backup", "newest_published_seconds", "stuck_since_seconds", "fired_seconds", "stopped", "backups_skipped", "is_live", "repair")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DUE_MS_FIELD_NUMBER: _ClassVar[int]
    BACKED_UP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_BACKUP_FIELD_NUMBER: _ClassVar[int]
    NEWEST_PUBLISHED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STUCK_SINCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FIRED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    BACKUPS_SKIPPED_FIELD_NUMBER: _ClassVar[int]
    IS_LIVE_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    version: int
    due_ms: int
    backed_up_seconds: float
    needs_backup: bool
    newest_published_seconds: float
    stuck_since_seconds: float
    fired_seconds: float
    stopped: bool
    backups_skipped: int
    is_live: bool
    repair: RepairProgress
    def __init__(self, version: _Optional[int] = ..., due_ms: _Optional[int] = ..., backed_up_seconds: _Optional[float] = ..., needs_backup: bool = ..., newest_published_seconds: _Optional[float] = ..., stuck_since_seconds: _Optional[float] = ..., fired_seconds: _Optional[float] = ..., stopped: bool = ..., backups_skipped: _Optional[int] = ..., is_live: bool = ..., repair: _Optional[_Union[RepairProgress, _Mapping]] = ...) -> None: ...

class RepairProgress(_message.Message):
    __slots__ = ("due_seconds", "request", "tries", "late_events", "late_times_ms", "since_seconds")
    DUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TRIES_FIELD_NUMBER: _ClassVar[int]
    LATE_EVENTS_FIELD_NUMBER: _ClassVar[int]
    LATE_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    SINCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    due_seconds: float
    request: RepairRequest
    tries: int
    late_events: int
    late_times_ms: _containers.RepeatedScalarFieldContainer[int]
    since_seconds: float
    def __init__(self, due_seconds: _Optional[float] = ..., request: _Optional[_Union[RepairRequest, _Mapping]] = ..., tries: _Optional[int] = ..., late_events: _Optional[int] = ..., late_times_ms: _Optional[_Iterable[int]] = ..., since_seconds: _Optional[float] = ...) -> None: ...

class RepairRequest(_message.Message):
    __slots__ = ("id", "bucket", "job", "until", "windows_seconds", "is_damaged", "late_events", "late_times_ms")
    ID_FIELD_NUMBER: _ClassVar[int]
    BUCKET_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IS_DAMAGED_FIELD_NUMBER: _ClassVar[int]
    LATE_EVENTS_FIELD_NUMBER: _ClassVar[int]
    LATE_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    id: int
    bucket: str
    job: str
    until: float
    windows_seconds: _containers.RepeatedScalarFieldContainer[int]
    is_damaged: bool
    late_events: int
    late_times_ms: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., bucket: _Optional[str] = ..., job: _Optional[str] = ..., until: _Optional[float] = ..., windows_seconds: _Optional[_Iterable[int]] = ..., is_damaged: bool = ..., late_events: _Optional[int] = ..., late_times_ms: _Optional[_Iterable[int]] = ...) -> None: ...

class RepairResult(_message.Message):
    __slots__ = ("id", "ledger", "problem", "is_final", "seconds_taken")
    ID_FIELD_NUMBER: _ClassVar[int]
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    IS_FINAL_FIELD_NUMBER: _ClassVar[int]
    SECONDS_TAKEN_FIELD_NUMBER: _ClassVar[int]
    id: int
    ledger: bytes
    problem: str
    is_final: bool
    seconds_taken: float
    def __init__(self, id: _Optional[int] = ..., ledger: _Optional[bytes] = ..., problem: _Optional[str] = ..., is_final: bool = ..., seconds_taken: _Optional[float] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("job", "suite", "health", "last")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SUITE_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    job: _snapshot_pb2.JobSnapshot
    suite: _suite_pb2.SuiteSnapshot
    health: _health_pb2.Health
    last: bool
    def __init__(self, job: _Optional[_Union[_snapshot_pb2.JobSnapshot, _Mapping]] = ..., suite: _Optional[_Union[_suite_pb2.SuiteSnapshot, _Mapping]] = ..., health: _Optional[_Union[_health_pb2.Health, _Mapping]] = ..., last: bool = ...) -> None: ...

class BucketObject(_message.Message):
    __slots__ = ("name", "data", "stamp_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    STAMP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    stamp_seconds: float
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ..., stamp_seconds: _Optional[float] = ...) -> None: ...

class OutboxProgress(_message.Message):
    __slots__ = ("version", "timer_set", "not_before_seconds", "failures")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIMER_SET_FIELD_NUMBER: _ClassVar[int]
    NOT_BEFORE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    version: int
    timer_set: bool
    not_before_seconds: float
    failures: int
    def __init__(self, version: _Optional[int] = ..., timer_set: bool = ..., not_before_seconds: _Optional[float] = ..., failures: _Optional[int] = ...) -> None: ...

class MonitoringMemory(_message.Message):
    __slots__ = ("written",)
    class WrittenEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: MonitoringMemory.Written
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[MonitoringMemory.Written, _Mapping]] = ...) -> None: ...
    class Written(_message.Message):
        __slots__ = ("point_micros", "causes", "custom_events", "reasons")
        POINT_MICROS_FIELD_NUMBER: _ClassVar[int]
        CAUSES_FIELD_NUMBER: _ClassVar[int]
        CUSTOM_EVENTS_FIELD_NUMBER: _ClassVar[int]
        REASONS_FIELD_NUMBER: _ClassVar[int]
        point_micros: int
        causes: _containers.RepeatedScalarFieldContainer[str]
        custom_events: _containers.RepeatedScalarFieldContainer[str]
        reasons: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, point_micros: _Optional[int] = ..., causes: _Optional[_Iterable[str]] = ..., custom_events: _Optional[_Iterable[str]] = ..., reasons: _Optional[_Iterable[str]] = ...) -> None: ...
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    written: _containers.MessageMap[str, MonitoringMemory.Written]
    def __init__(self, written: _Optional[_Mapping[str, MonitoringMemory.Written]] = ...) -> None: ...
