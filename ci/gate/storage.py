"""Where the gate's baselines are read from and saved to."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.history import History
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_BASELINE_BYTES
from goodstream.transport import layout
from goodstream.transport.bucket import BucketError, locked, open_bucket


def read_baselines(
    location: str, flavors: Iterable[str], warn: Callable[[str], None]
) -> dict[str, History]:
    """All of a file's, or those flavors' in a bucket. What does not exist yet is left out.

    Raises:
        ValueError: a baseline exists, or may, and cannot be read.
    """
    path = Path(location).expanduser()
    if "://" not in location and not path.is_dir():
        return _read_file(path, warn)
    histories: dict[str, History] = {}
    try:
        bucket = open_bucket(location)
        for name in map(layout.baseline, flavors):
            if (data := bucket.read(name)) is not None:
                histories |= _load(data, f"{location.rstrip('/')}/{name}", warn)
    except BucketError as error:
        raise ValueError(str(error)) from None
    return histories


def save_baselines(
    path: Path,
    histories: Mapping[str, History],
    events: Mapping[str, list[EventBatch.CiShard]],
    newest_time: float,
) -> None:
    """Adds a run to the histories, and to what the file holds already. Raises ValueError.

    Runs dated after `newest_time` are dropped.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another gate may be saving another flavor. Windows cannot lock a folder.
        with locked(path.parent) if os.name == "posix" else nullcontext():
            # A file that a script has only just made is empty.
            stored = _read_file(path) if path.exists() and path.stat().st_size else {}
            merged = {
                flavor: history.until(newest_time)
                for flavor, history in _merged(stored, histories).items()
            }
            for flavor, flavor_events in events.items():
                merged.setdefault(flavor, History()).add(flavor_events)
            write_file(path, dump_baseline(merged))
    except OSError as error:
        raise ValueError(f"cannot save the baseline {path}: {error.strerror}") from None


def _merged(stored: dict[str, History], read: Mapping[str, History]) -> dict[str, History]:
    """`read` is from before the lock was taken, or from a bucket."""
    for flavor, history in read.items():
        for run in stored[flavor].runs if flavor in stored else []:
            if history.trimmed_until is None or run.time > history.trimmed_until:
                known = history.runs_by_id.get(run.id)
                if known is None or len(run.shards) > len(known.shards):
                    history.runs_by_id[run.id] = run
    return stored | dict(read)


def write_file(path: Path, data: bytes) -> None:
    """Atomically, and with its folders. Raises ValueError."""
    try:
        open_bucket(path.parent).write(path.name, data)
    except BucketError as error:
        raise ValueError(str(error)) from None


def _read_file(
    path: Path, warn: Callable[[str], None] = lambda message: None
) -> dict[str, History]:
    try:
        with path.open("rb") as file:
            # One byte over the limit is enough to be refused.
            return _load(
                file.read(min(path.stat().st_size, MAX_BASELINE_BYTES + 1) or -1), path, warn
            )
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ValueError(f"cannot read the baseline {path}: {error.strerror}") from None


def _load(data: bytes, source: object, warn: Callable[[str], None]) -> dict[str, History]:
    def warn_of(keys: list[str]) -> None:
        what = "entries that are not <flavor>::<test> with a number of seconds"
        warn(f"{source}: left out {what}: {len(keys)}, such as {keys[0]!r:.100}")

    try:
        return load_baseline(data, warn_of)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
