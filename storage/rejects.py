"""What the pipeline could not use, kept with the cause."""

import base64

import orjson

from goodstream.protos.limits import MAX_TIME_SECONDS, check_range
from goodstream.protos.stream_pb2 import BucketObject
from goodstream.storage import layout

REJECT_VERSION = 1
# With a backup's name, this begins the cause of a batch that was held for it. `rebuild` reads them.
STUCK_ON = "cannot go on from "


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


def parse_reject(data: bytes) -> tuple[bytes, str, float]:
    """What was given to `reject`. Raises ValueError if the object is damaged."""
    try:
        record = orjson.loads(data)
        check_range("its time", record["time"], 0, MAX_TIME_SECONDS)
        return base64.b64decode(record["payload_base64"]), str(record["cause"]), record["time"]
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is no reject: {error!r}") from None


def cause_of(stored: BucketObject) -> str:
    """Of an object that `reject` made."""
    return str(orjson.loads(stored.data)["cause"])
