"""Where the gate's baselines are read from and saved to."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.gate.acceptance import add_failed_run
from goodstream.ci.history import History
from goodstream.ci.runs import in_order, with_id
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_BASELINE_BYTES
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError, locked, open_bucket


def read_baselines(
    location: str, flavors: Collection[str], saved_to: Path | None, warn: Callable[[str], None]
) -> dict[str, History]:
    """All of a file's, or those flavors' in a bucket, however it spells them.

    Only a first run may find no file, and that run saves the file that it reads.

    Raises:
        ValueError: there is no such baseline, or it cannot be read.
    """
    path = Path(location).expanduser()
    if "://" in location or path.is_dir():
        return _read_bucket(location, flavors, warn)
    histories = _read_file(path, warn)
    if histories is None and not (saved_to and saved_to.resolve() == path.resolve()):
        raise ValueError(
            f"the baseline {location} does not exist; "
            "to start it, give the same file to --save-baseline on main"
        )
    return histories or {}


def is_spelled_alike(flavor: str, other: str) -> bool:
    """Whether they differ at most in case and punctuation."""
    return re.sub(r"[\W_]", "", flavor).casefold() == re.sub(r"[\W_]", "", other).casefold()


def _read_bucket(
    location: str, flavors: Collection[str], warn: Callable[[str], None]
) -> dict[str, History]:
    histories: dict[str, History] = {}

    def read(name: str) -> None:
        if (data := bucket.read(name)) is not None:
            histories.update(_load(data, f"{location.rstrip('/')}/{name}", warn))

    try:
        bucket = open_bucket(location)
        for flavor in flavors:
            read(layout.baseline(flavor))
        if missing := [layout.baseline(flavor) for flavor in flavors if flavor not in histories]:
            names = bucket.list(layout.BASELINES)
            if not names and bucket.read(layout.HEALTH) is None:
                raise ValueError(
                    f"{location} is no goodstream bucket, or no pipeline has written to it yet"
                )
            for name in names:
                if any(is_spelled_alike(unquote(name), unquote(each)) for each in missing):
                    read(name)
    except BucketError as error:
        raise ValueError(str(error)) from None
    return histories


def save_baselines(
    path: Path,
    histories: Mapping[str, History],
    events: Mapping[str, list[EventBatch.CiShard]],
    failures: Mapping[str, frozenset[str]],
    newest_time: float,
) -> None:
    """Adds a run to the histories, and to what the file holds already. Raises ValueError.

    `failures` has what is slow in each flavor that failed. Runs after `newest_time` are dropped.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another gate may be saving another flavor. Windows cannot lock a folder.
        with locked(path.parent) if os.name == "posix" else nullcontext():
            # A file that a script has only just made is empty.
            stored = _read_file(path) if path.exists() and path.stat().st_size else None
            merged = {
                flavor: history.until(newest_time)
                for flavor, history in _merged(stored or {}, histories).items()
            }
            for flavor, flavor_events in events.items():
                history = merged.setdefault(flavor, History())
                if flavor in failures:
                    add_failed_run(history, flavor_events, failures[flavor])
                else:
                    history.add(flavor_events)
            write_file(path, dump_baseline(merged))
    except OSError as error:
        raise ValueError(f"cannot save the baseline {path}: {error.strerror}") from None


def _merged(stored: dict[str, History], read: Mapping[str, History]) -> dict[str, History]:
    """`read` is from before the lock was taken, or from a bucket."""
    for flavor, history in read.items():
        saved = stored.get(flavor, History())
        history.failed_runs = in_order([*history.failed_runs, *saved.failed_runs])
        for run in saved.runs:
            known = with_id(run.id, history.runs)
            is_fuller = known is None or len(run.shards) > len(known.shards)
            if is_fuller and not history.has_trimmed(run):
                history.runs = in_order([*history.runs, run])
    return stored | dict(read)


def write_file(path: Path, data: bytes) -> None:
    """Atomically, and with its folders. Raises ValueError."""
    try:
        open_bucket(path.parent).write(path.name, data)
    except BucketError as error:
        raise ValueError(str(error)) from None


def _read_file(
    path: Path, warn: Callable[[str], None] = lambda message: None
) -> dict[str, History] | None:
    try:
        with path.open("rb") as file:
            # One byte over the limit is enough to be refused.
            return _load(
                file.read(min(path.stat().st_size, MAX_BASELINE_BYTES + 1) or -1), path, warn
            )
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(f"cannot read the baseline {path}: {error.strerror}") from None


def _load(data: bytes, source: object, warn: Callable[[str], None]) -> dict[str, History]:
    left_out: list[str] = []
    try:
        histories = load_baseline(data, left_out.extend)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    form = "<flavor>::<test> with a number of seconds"
    if left_out and not histories:
        raise ValueError(f"{source} is no baseline: none of its entries is {form}")
    if left_out:
        count, first = len(left_out), left_out[0]
        warn(f"{source}: left out entries that are not {form}: {count}, such as {first!r:.100}")
    return histories
