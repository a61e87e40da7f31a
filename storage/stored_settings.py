"""The flags that `up` and `run` were last given, which hold until they are given again."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS, MAX_TIME_SECONDS, MAX_WINDOWS
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.versions import require_version
from goodstream.storage import layout
from goodstream.storage.bucket import PARALLEL_READS, Bucket, BucketError
from goodstream.storage.health import is_ticking, last_heartbeat
from goodstream.storage.snapshots import parse_snapshot

MAX_TICK_SECONDS = 3_600
MAX_DAYS = 36_500
_VERSION = 1

_Days = Annotated[int, Field(ge=0, le=MAX_DAYS)]
_Window = Annotated[int, Field(ge=1, le=MAX_TIME_SECONDS)]


class StoredSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: int = _VERSION
    windows_seconds: tuple[_Window, ...] = Field(
        default=DEFAULT_WINDOWS_SECONDS, min_length=1, max_length=MAX_WINDOWS
    )
    tick_seconds: float = Field(default=60, ge=1, le=MAX_TICK_SECONDS)
    grace_seconds: float = Field(default=60, ge=0, le=MAX_TICK_SECONDS)
    metrics: Literal["all", "essential"] = "all"
    workload_location: str | None = None
    # The rest are those of `up`. None is for a folder that it has stored nothing about.
    archive_days: _Days | None = None
    totals_days: _Days | None = None
    min_goodput: float = Field(default=0, ge=0, le=100)
    # The URL itself is a secret.
    events_folder: str | None = None
    has_webhook: bool = False


def parse_settings(data: bytes) -> StoredSettings:
    """Raises ValueError if the object is damaged, or of a newer version."""
    document = orjson.loads(data)
    require_version("it", document.get("version") if isinstance(document, dict) else None, _VERSION)
    try:
        return StoredSettings.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{first['loc'][0]}: {first['msg']}") from None


def load_settings(bucket: Bucket) -> StoredSettings:
    """Raises BucketError."""
    data = bucket.read(layout.SETTINGS)
    try:
        return _shown_by(bucket) if data is None else parse_settings(data)
    except ValueError as error:
        raise BucketError(
            f"cannot use {layout.SETTINGS} in {bucket.location}: {error}. "
            "To start without it, delete it and give all flags again"
        ) from None


def save_settings(bucket: Bucket, settings: StoredSettings) -> None:
    """Raises BucketError."""
    data = settings.model_dump_json(indent=2).encode() + b"\n"
    # A disk that is full should not stop a start that changes nothing.
    if bucket.read(layout.SETTINGS) == data:
        return
    # These are the newest, even if a wrong clock dated the others ahead.
    if not bucket.write(layout.SETTINGS, data, time.time()):
        bucket.write(layout.SETTINGS, data)


def _shown_by(bucket: Bucket) -> StoredSettings:
    """Earlier releases stored no settings, but their heartbeat and snapshots give some away."""
    jobs, health = [], last_heartbeat(bucket)
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        for data in pool.map(bucket.read, bucket.list(layout.JOBS)):
            with suppress(ValueError):
                jobs.append(parse_snapshot(JobSnapshot, data or b""))
    names = ("tick_seconds", "grace_seconds")
    pace = {name: getattr(health, name) for name in names if health and health.HasField(name)}
    return StoredSettings(windows_seconds=_windows_of(jobs), **pace)


def _windows_of(jobs: list[JobSnapshot]) -> tuple[int, ...]:
    """A job may choose its own, but gets none that is longer than the pipeline's longest."""
    plain = (job for job in jobs if job.windows and not job.settings.windows_seconds)
    newest = max(plain, key=lambda job: job.as_of, default=None)
    windows = set(newest.windows if newest else DEFAULT_WINDOWS_SECONDS)
    windows.add(max([*windows, *(size for job in jobs if is_ticking(job) for size in job.windows)]))
    return tuple(sorted(windows))
