from goodstream.protos import events_pb2 as _events_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ArchivedEvents(_message.Message):
    __slots__ = ("version", "job", "series", "others")
    class Series(_message.Message):
        __slots__ = ("kind", "start_id", "time_deltas", "step_deltas")
        KIND_FIELD_NUMBER: _ClassVar[int]
        START_ID_FIELD_NUMBER: _ClassVar[int]
        TIME_DELTAS_FIELD_NUMBER: _ClassVar[int]
        STEP_DELTAS_FIELD_NUMBER: _ClassVar[int]
        kind: _events_pb2.EventBatch.Event.Kind
        start_id: int
        time_deltas: _containers.RepeatedScalarFieldContainer[int]
        step_deltas: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, kind: _Optional[_Union[_events_pb2.EventBatch.Event.Kind, str]] = ..., start_id: _Optional[int] = ..., time_deltas: _Optional[_Iterable[int]] = ..., step_deltas: _Optional[_Iterable[int]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    version: int
    job: str
    series: _containers.RepeatedCompositeFieldContainer[ArchivedEvents.Series]
    others: _containers.RepeatedCompositeFieldContainer[_events_pb2.EventBatch.Event]
    def __init__(self, version: _Optional[int] = ..., job: _Optional[str] = ..., series: _Optional[_Iterable[_Union[ArchivedEvents.Series, _Mapping]]] = ..., others: _Optional[_Iterable[_Union[_events_pb2.EventBatch.Event, _Mapping]]] = ...) -> None: ...

class AllocationDay(_message.Message):
    __slots__ = ("version", "allocations", "claims")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    version: int
    allocations: _containers.RepeatedCompositeFieldContainer[_events_pb2.EventBatch.Allocation]
    claims: _containers.RepeatedCompositeFieldContainer[Claim]
    def __init__(self, version: _Optional[int] = ..., allocations: _Optional[_Iterable[_Union[_events_pb2.EventBatch.Allocation, _Mapping]]] = ..., claims: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ...) -> None: ...

class Claim(_message.Message):
    __slots__ = ("job", "scheduler_id", "since", "until")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_ID_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    job: str
    scheduler_id: str
    since: int
    until: int
    def __init__(self, job: _Optional[str] = ..., scheduler_id: _Optional[str] = ..., since: _Optional[int] = ..., until: _Optional[int] = ...) -> None: ...
