"""What the pipeline could not use, kept with the cause."""

import base64

import orjson

from goodstream.protos.stream_pb2 import BucketObject
from goodstream.transport import layout

REJECT_VERSION = 1


def reject(payload: bytes, cause: str, time_seconds: float) -> BucketObject:
    cause_bytes = cause.encode(errors="backslashreplace")
    record = {
        "version": REJECT_VERSION,
        "time": time_seconds,
        "cause": cause_bytes.decode(),
        "payload_base64": base64.b64encode(payload).decode(),
    }
    return BucketObject(
        name=layout.reject(cause_bytes + payload, time_seconds),
        data=orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE),
        stamp_seconds=time_seconds,
    )


def cause_of(stored: BucketObject) -> str:
    """Of an object that `reject` made."""
    return str(orjson.loads(stored.data)["cause"])
