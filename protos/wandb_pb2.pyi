from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WandbRecord(_message.Message):
    __slots__ = ("history", "summary", "output_lines", "config", "stats", "output", "run", "exit", "preempting", "environment")
    class Items(_message.Message):
        __slots__ = ("items",)
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        items: _containers.RepeatedCompositeFieldContainer[WandbRecord.Item]
        def __init__(self, items: _Optional[_Iterable[_Union[WandbRecord.Item, _Mapping]]] = ...) -> None: ...
    class Item(_message.Message):
        __slots__ = ("key", "nested_key", "json")
        KEY_FIELD_NUMBER: _ClassVar[int]
        NESTED_KEY_FIELD_NUMBER: _ClassVar[int]
        JSON_FIELD_NUMBER: _ClassVar[int]
        key: str
        nested_key: _containers.RepeatedScalarFieldContainer[str]
        json: str
        def __init__(self, key: _Optional[str] = ..., nested_key: _Optional[_Iterable[str]] = ..., json: _Optional[str] = ...) -> None: ...
    class Time(_message.Message):
        __slots__ = ("seconds", "nanos")
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        NANOS_FIELD_NUMBER: _ClassVar[int]
        seconds: int
        nanos: int
        def __init__(self, seconds: _Optional[int] = ..., nanos: _Optional[int] = ...) -> None: ...
    class Output(_message.Message):
        __slots__ = ("time", "text")
        TIME_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        time: WandbRecord.Time
        text: bytes
        def __init__(self, time: _Optional[_Union[WandbRecord.Time, _Mapping]] = ..., text: _Optional[bytes] = ...) -> None: ...
    class Stats(_message.Message):
        __slots__ = ("time",)
        TIME_FIELD_NUMBER: _ClassVar[int]
        time: WandbRecord.Time
        def __init__(self, time: _Optional[_Union[WandbRecord.Time, _Mapping]] = ...) -> None: ...
    class Run(_message.Message):
        __slots__ = ("id", "config", "name", "start_time")
        ID_FIELD_NUMBER: _ClassVar[int]
        CONFIG_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        START_TIME_FIELD_NUMBER: _ClassVar[int]
        id: str
        config: WandbRecord.Items
        name: str
        start_time: WandbRecord.Time
        def __init__(self, id: _Optional[str] = ..., config: _Optional[_Union[WandbRecord.Items, _Mapping]] = ..., name: _Optional[str] = ..., start_time: _Optional[_Union[WandbRecord.Time, _Mapping]] = ...) -> None: ...
    class Exit(_message.Message):
        __slots__ = ("code",)
        CODE_FIELD_NUMBER: _ClassVar[int]
        code: int
        def __init__(self, code: _Optional[int] = ...) -> None: ...
    class Preempting(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class Environment(_message.Message):
        __slots__ = ("gpu_type", "gpu_count", "slurm")
        class SlurmEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
        GPU_COUNT_FIELD_NUMBER: _ClassVar[int]
        SLURM_FIELD_NUMBER: _ClassVar[int]
        gpu_type: str
        gpu_count: int
        slurm: _containers.ScalarMap[str, str]
        def __init__(self, gpu_type: _Optional[str] = ..., gpu_count: _Optional[int] = ..., slurm: _Optional[_Mapping[str, str]] = ...) -> None: ...
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_LINES_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    PREEMPTING_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    history: WandbRecord.Items
    summary: WandbRecord.Items
    output_lines: WandbRecord.Output
    config: WandbRecord.Items
    stats: WandbRecord.Stats
    output: WandbRecord.Output
    run: WandbRecord.Run
    exit: WandbRecord.Exit
    preempting: WandbRecord.Preempting
    environment: WandbRecord.Environment
    def __init__(self, history: _Optional[_Union[WandbRecord.Items, _Mapping]] = ..., summary: _Optional[_Union[WandbRecord.Items, _Mapping]] = ..., output_lines: _Optional[_Union[WandbRecord.Output, _Mapping]] = ..., config: _Optional[_Union[WandbRecord.Items, _Mapping]] = ..., stats: _Optional[_Union[WandbRecord.Stats, _Mapping]] = ..., output: _Optional[_Union[WandbRecord.Output, _Mapping]] = ..., run: _Optional[_Union[WandbRecord.Run, _Mapping]] = ..., exit: _Optional[_Union[WandbRecord.Exit, _Mapping]] = ..., preempting: _Optional[_Union[WandbRecord.Preempting, _Mapping]] = ..., environment: _Optional[_Union[WandbRecord.Environment, _Mapping]] = ...) -> None: ...
