from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BoardEvent(_message.Message):
    __slots__ = ("wall_time", "step", "summary")
    class Summary(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedCompositeFieldContainer[BoardEvent.Value]
        def __init__(self, values: _Optional[_Iterable[_Union[BoardEvent.Value, _Mapping]]] = ...) -> None: ...
    class Value(_message.Message):
        __slots__ = ("tag", "number", "tensor")
        TAG_FIELD_NUMBER: _ClassVar[int]
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        tag: bytes
        number: float
        tensor: BoardEvent.Tensor
        def __init__(self, tag: _Optional[bytes] = ..., number: _Optional[float] = ..., tensor: _Optional[_Union[BoardEvent.Tensor, _Mapping]] = ...) -> None: ...
    class Tensor(_message.Message):
        __slots__ = ("dtype", "strings")
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        STRINGS_FIELD_NUMBER: _ClassVar[int]
        dtype: int
        strings: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, dtype: _Optional[int] = ..., strings: _Optional[_Iterable[bytes]] = ...) -> None: ...
    WALL_TIME_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    wall_time: float
    step: int
    summary: BoardEvent.Summary
    def __init__(self, wall_time: _Optional[float] = ..., step: _Optional[int] = ..., summary: _Optional[_Union[BoardEvent.Summary, _Mapping]] = ...) -> None: ...
