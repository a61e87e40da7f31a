"""The bucket's record of what schedulers said: an object a day. Only this knows its form."""

from google.protobuf.message import DecodeError

from goodstream.common.compression import GZIP, deflate, inflate
from goodstream.common.validate import check_allocation
from goodstream.protos.archive_pb2 import AllocationDay
from goodstream.protos.versions import ALLOCATIONS_VERSION, require_version


def dump_day(day: AllocationDay) -> bytes:
    day.version = ALLOCATIONS_VERSION
    return deflate(day.SerializeToString(deterministic=True), GZIP)


def parse_day(data: bytes) -> AllocationDay:
    """Raises ValueError if the object is damaged, or of a newer version."""
    try:
        day = AllocationDay.FromString(inflate(data, GZIP))
    except (DecodeError, ValueError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    require_version("it", day.version, ALLOCATIONS_VERSION)
    for each in day.allocations:
        check_allocation(each)
    return day
