"""Asks `sacct`, which reads Slurm's database and leaves its controller alone."""

import hashlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from goodstream.accounting.allocations.store import Allocation
from goodstream.ingest.logs.lines import as_lines
from goodstream.ingest.reader import LogError
from goodstream.ingest.schedulers.sacct_text import SacctText
from goodstream.ingest.schedulers.slurm import COLUMNS

# One question covers this long at most. Many clusters refuse a longer range.
_QUERY_SECONDS = 86_400
_TIMEOUT_SECONDS = 300
# A record may reach the database this long after its time.
_LAG_SECONDS = 900


def ask_sacct(since: int, until: int, warn: Callable[[str], None]) -> Iterator[list[Allocation]]:
    """The jobs that waited or ran then, a day at a time. Raises LogError."""
    for start in range(since, until + 1, _QUERY_SECONDS):
        found: list[Allocation] = []
        asked_at, end = int(time.time()), min(start + _QUERY_SECONDS, until + 1)
        options = "--allusers", "--duplicates", "--allocations", "--parsable2"
        times = f"--starttime={_utc(start)}", f"--endtime={_utc(end)}"
        reader = SacctText("sacct's answer", found.append, warn, zone=None)
        reader.feed(_sacct(*options, *times, f"--format={_columns()}"), is_last=False)
        reader.finish(asked_at)
        yield found


class SlurmPoll:
    """Attributes:

    since: all that ended before this time has been given.
    """

    def __init__(self, since: int, warn: Callable[[str], None]) -> None:
        self.since, self._warn = since, warn
        self._going_on: dict[tuple[str, str], int] = {}

    def poll(self) -> Iterator[list[Allocation]]:
        """Raises LogError, and then covers the same time again when it is next called."""
        now, missing, going_on = int(time.time()), dict(self._going_on), {}
        for found in ask_sacct(self.since, now, self._warn):
            for each in found:
                missing.pop((each.id, each.part), None)
                if not each.ended:
                    going_on[each.id, each.part] = each.started or each.submitted
            yield found
        if missing:
            # Their ends reached the database late, as after an outage of its own.
            yield from ask_sacct(min(missing.values()), self.since, self._warn)
        self.since, self._going_on = max(self.since, now - _LAG_SECONDS), going_on


class Cursor:
    """How far Slurm's records have been sent to one destination, in the user's state folder."""

    def __init__(self, destination: str, warn: Callable[[str], None]) -> None:
        cluster = os.environ.get("SLURM_CONF", "") + os.environ.get("SLURM_CLUSTERS", "")
        digest = hashlib.sha256(os.fsencode(f"{cluster}\0{destination}")).hexdigest()[:16]
        home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self._path, self._warn = Path(home, "goodstream", f"collect-{digest}").expanduser(), warn
        self._has_warned = False

    def read(self) -> int:
        """Zero if it is lost, which costs only a second reading."""
        try:
            return min(int(self._path.read_bytes()), int(time.time()))
        except (OSError, ValueError):
            return 0

    def write(self, seconds: int) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(str(seconds))
        except OSError as error:
            if not self._has_warned:
                self._warn(
                    f"cannot write {self._path}: {error.strerror}; a restart reads all again"
                )
            self._has_warned = True


@cache
def _columns() -> str:
    return f"{COLUMNS},FailedNode" if "FailedNode" in _sacct("--helpformat") else COLUMNS


def _sacct(*arguments: str) -> str:
    # Without the last, it would cut an array's list of waiting tasks short.
    variables = {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    try:
        done = subprocess.run(
            ["sacct", *arguments],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise LogError(f"sacct did not answer within {_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise LogError(f"cannot run sacct: {error.strerror}; use a login node") from None
    errors = as_lines(done.stderr).strip()
    # It may print an error and an empty table, and exit 0.
    if done.returncode or "error:" in errors:
        raise LogError(f"sacct failed: {errors.rpartition(chr(10))[2]:.300}")
    return as_lines(done.stdout)


def _utc(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
