"""What a watcher has told its webhook, as it is kept in the bucket. See docs/monitor.md."""

from collections.abc import Callable

import orjson
from pydantic import BaseModel, ConfigDict

from goodstream.protos.versions import require_version
from goodstream.storage.bucket import Bucket, BucketError

_VERSION = 2
# In place of a job's name, which is never empty.
PIPELINE = ""


class Incident(BaseModel):
    """One alert's state for one job, or for the pipeline. Times are the snapshots' own."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    is_open: bool = False
    began_at: float = 0
    # Since when the condition of the open one has no longer held.
    clear_since: float | None = None
    # When the last one was over.
    closed_at: float = 0


class Memory(BaseModel):
    version: int = _VERSION
    # The first start. Failures that were over by then are not told.
    since: float
    # By job, and then by the alert's key. Only those of which something has been told.
    incidents: dict[str, dict[str, Incident]] = {}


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
        if version == 1:
            return _MemoryV1.model_validate(document).migrated()
        return Memory.model_validate(document)
    except ValueError as error:
        if isinstance(version, int) and version > _VERSION:
            raise BucketError(f"cannot use {name} in {bucket.location}: {error}") from None
        warn(f"{name} in {bucket.location} is damaged, so open incidents will be told again")
        return None


class _JobV1(BaseModel):
    halted_at: float | None = None
    cleared_at: float = 0
    is_low: bool = False
    good_since: float | None = None
    is_stale: bool = False


class _MemoryV1(BaseModel):
    """It had fields for each alert."""

    since: float
    is_pipeline_silent: bool = False
    jobs: dict[str, _JobV1] = {}

    def migrated(self) -> Memory:
        incidents = {PIPELINE: {"pipeline-silent": Incident(is_open=self.is_pipeline_silent)}}
        for name, job in self.jobs.items():
            incidents[name] = {
                "job-unreported": Incident(is_open=job.is_stale),
                "job-down": Incident(
                    is_open=job.halted_at is not None,
                    began_at=job.halted_at or 0,
                    closed_at=job.cleared_at,
                ),
                "low-goodput": Incident(is_open=job.is_low, clear_since=job.good_since),
            }
        return Memory(since=self.since, incidents=incidents)
