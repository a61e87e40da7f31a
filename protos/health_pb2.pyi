from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Health(_message.Message):
    __slots__ = ("version", "subscription", "as_of", "lag_seconds", "stopped", "rejects", "last_reject_at", "newest_rejects", "tick_seconds", "grace_seconds", "pipeline_id", "has_rival", "shares_subscription", "holds_messages")
    class Reject(_message.Message):
        __slots__ = ("time", "cause", "object")
        TIME_FIELD_NUMBER: _ClassVar[int]
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        OBJECT_FIELD_NUMBER: _ClassVar[int]
        time: float
        cause: str
        object: str
        def __init__(self, time: _Optional[float] = ..., cause: _Optional[str] = ..., object: _Optional[str] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    AS_OF_FIELD_NUMBER: _ClassVar[int]
    LAG_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    REJECTS_FIELD_NUMBER: _ClassVar[int]
    LAST_REJECT_AT_FIELD_NUMBER: _ClassVar[int]
    NEWEST_REJECTS_FIELD_NUMBER: _ClassVar[int]
    TICK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GRACE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_ID_FIELD_NUMBER: _ClassVar[int]
    HAS_RIVAL_FIELD_NUMBER: _ClassVar[int]
    SHARES_SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    HOLDS_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    version: int
    subscription: str
    as_of: float
    lag_seconds: float
    stopped: bool
    rejects: int
    last_reject_at: float
    newest_rejects: _containers.RepeatedCompositeFieldContainer[Health.Reject]
    tick_seconds: float
    grace_seconds: float
    pipeline_id: str
    has_rival: bool
    shares_subscription: bool
    holds_messages: bool
    def __init__(self, version: _Optional[int] = ..., subscription: _Optional[str] = ..., as_of: _Optional[float] = ..., lag_seconds: _Optional[float] = ..., stopped: bool = ..., rejects: _Optional[int] = ..., last_reject_at: _Optional[float] = ..., newest_rejects: _Optional[_Iterable[_Union[Health.Reject, _Mapping]]] = ..., tick_seconds: _Optional[float] = ..., grace_seconds: _Optional[float] = ..., pipeline_id: _Optional[str] = ..., has_rival: bool = ..., shares_subscription: bool = ..., holds_messages: bool = ...) -> None: ...

class HealthProgress(_message.Message):
    __slots__ = ("version", "due_ms", "health", "inherited_seconds", "foreign_seconds", "foreign_seen_seconds", "started_seconds", "announced_seconds")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DUE_MS_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    INHERITED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_SEEN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STARTED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ANNOUNCED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    version: int
    due_ms: int
    health: Health
    inherited_seconds: float
    foreign_seconds: float
    foreign_seen_seconds: float
    started_seconds: float
    announced_seconds: float
    def __init__(self, version: _Optional[int] = ..., due_ms: _Optional[int] = ..., health: _Optional[_Union[Health, _Mapping]] = ..., inherited_seconds: _Optional[float] = ..., foreign_seconds: _Optional[float] = ..., foreign_seen_seconds: _Optional[float] = ..., started_seconds: _Optional[float] = ..., announced_seconds: _Optional[float] = ...) -> None: ...
