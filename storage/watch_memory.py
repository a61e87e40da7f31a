"""What a watcher has told its webhook, as it is kept in the bucket. See docs/watch.md."""

from collections.abc import Callable

import orjson
from pydantic import BaseModel, ConfigDict

from goodstream.protos.versions import require_version
from goodstream.storage.bucket import Bucket, BucketError

_VERSION = 1


class JobMemory(BaseModel):
    """Times are the snapshots' own, in epoch seconds."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # When the open incident began.
    halted_at: float | None = None
    # When the last one was told to be over.
    cleared_at: float = 0
    # Low goodput has been told.
    is_low: bool = False
    # Since when that goodput has been back at the level.
    good_since: float | None = None
    # Its snapshot has been told to be stale.
    is_stale: bool = False


class Memory(BaseModel):
    version: int = _VERSION
    # The first start. Failures that were over by then are no news.
    since: float
    is_pipeline_silent: bool = False
    # Only those of which something has been told.
    jobs: dict[str, JobMemory] = {}


def load_memory(bucket: Bucket, name: str, warn: Callable[[str], None]) -> Memory | None:
    """None if it is missing or damaged. Raises BucketError if a newer release wrote it."""
    data = bucket.read(name)
    if data is None:
        return None
    version = None
    try:
        document = orjson.loads(data)
        version = document.get("version") if isinstance(document, dict) else None
        require_version("it", version, _VERSION)
        return Memory.model_validate(document)
    except ValueError as error:
        if isinstance(version, int) and version > _VERSION:
            raise BucketError(f"cannot use {name} in {bucket.location}: {error}") from None
        warn(f"{name} in {bucket.location} is damaged, so open incidents will be told again")
        return None
