"""goodstream's own event file: a JSON line for each batch. The one place that knows its form."""

import base64
from collections.abc import Mapping

import orjson
from google.protobuf.message import DecodeError

from goodstream.protos.events_pb2 import EventBatch

_BATCH_KEY = "event_batch"
_LINE_START, _LINE_END = '{"job":"', '"}'


def format_line(job: str, serialized_batch: bytes) -> bytes:
    """The job's name is repeated in the clear, for people and `grep`."""
    line = {"job": job, _BATCH_KEY: base64.b64encode(serialized_batch).decode()}
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def parse_line(line: Mapping[str, object]) -> EventBatch | None:
    """The batch in a line's JSON, or None if the line is of another format.

    Raises:
        ValueError: the batch is damaged.
    """
    if _BATCH_KEY not in line:
        return None
    try:
        return EventBatch.FromString(base64.b64decode(str(line[_BATCH_KEY]), validate=True))
    except (ValueError, DecodeError):
        raise ValueError(f"{_BATCH_KEY} is damaged") from None


def is_cut_off(text: str) -> bool:
    """Whether the text is the beginning of such a line, without its end."""
    begins_as_ours = text.startswith(_LINE_START[: len(text)])
    return bool(text) and begins_as_ours and not text.endswith(_LINE_END)
