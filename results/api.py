"""The answers of `status`, `usage` and `compare`, for a notebook or a DAG."""

import os
import warnings
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

from goodstream.analysis.compare import compare
from goodstream.analysis.grouping import parse_keys
from goodstream.analysis.past import BucketPast, LogsPast, Past
from goodstream.analysis.prices import Prices
from goodstream.analysis.tables import failure_rows, usage_rows
from goodstream.common.as_json import to_dict
from goodstream.common.periods import parse_period, parse_time
from goodstream.common.validate import check_job_name, check_labels
from goodstream.ingest.logs.collection import Logs
from goodstream.ingest.logs.sources import TextOptions
from goodstream.ingest.logs.text.formats import pattern_format
from goodstream.ingest.logs.times import zone_named
from goodstream.ingest.reader import LogError, Notes
from goodstream.ingest.replay import Replay
from goodstream.protos.limits import MAX_CHIPS, check_range
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.results import Results

# Text is as on the command line. A number is epoch seconds, and a date is its midnight in UTC.
Time = str | float | date | datetime
Location = str | os.PathLike[str]


class Jobs:
    """The jobs of a bucket or of logs. Answers are the objects that `--json` prints.

    A bad argument raises ValueError, an unknown job KeyError, and a bucket that cannot be read
    BucketError.
    """

    def __init__(self, past: Past) -> None:
        """Use `from_bucket` or `from_logs`."""
        self._past = past

    @classmethod
    def from_bucket(cls, location: Location) -> "Jobs":
        """`gs://bucket/prefix` or a folder. Each question reads it anew."""
        results = Results(os.fspath(location))
        results.require_bucket()
        return cls(BucketPast(results))

    @classmethod
    def from_logs(
        cls,
        *paths: Location,
        job: str | None = None,
        timezone: str | None = None,
        pattern: str | None = None,
        chips: int = 0,
        labels: Mapping[str, str] | None = None,
    ) -> "Jobs":
        """Reads what `goodstream replay` reads, once. What it would print is a Python warning."""
        if not paths:
            raise ValueError("give at least one file or folder")
        check_range("chips", chips, 0, MAX_CHIPS)
        options = TextOptions(
            None if timezone is None else zone_named(timezone),
            None if pattern is None else pattern_format(pattern),
            chips,
            check_labels(dict(labels or {})),
        )
        name = None if job is None else check_job_name(job)
        try:
            logs = Logs(list(map(Path, paths)), name, options, Notes(warnings.warn))
            replay = Replay(logs.read(), logs.zones, logs.allocations)
        except LogError as error:
            raise ValueError(str(error)) from None
        if not (replay.jobs or replay.allocations):
            raise ValueError(f"found no goodput events in {', '.join(map(str, paths))}")
        return cls(LogsPast(replay))

    def snapshots(self, as_of: Time | None = None) -> list[dict[str, Any]]:
        """One for each job, by name: the newest, or as it was at that time."""
        return [to_dict(each) for each in self._snapshots(None, as_of)]

    def snapshot(self, job: str, as_of: Time | None = None) -> dict[str, Any]:
        return to_dict(self._snapshot(job, as_of))

    def usage(
        self,
        since: Time | None = None,
        until: Time | None = None,
        by: str = "job",
        prices: Sequence[str | float] = (),
    ) -> list[dict[str, Any]]:
        """`by` and each price are as on the command line. The most lost come first."""
        keys, period = parse_keys(by), parse_period(_text(since), _text(until))
        return list(usage_rows(self._past.job_days(period), keys, Prices(map(str, prices))))

    def failures(
        self,
        since: Time | None = None,
        until: Time | None = None,
        prices: Sequence[str | float] = (),
    ) -> list[dict[str, Any]]:
        days = self._past.job_days(parse_period(_text(since), _text(until)))
        return failure_rows(days, Prices(map(str, prices)))

    def compare(self, first: str, second: str) -> dict[str, Any]:
        return compare(self._snapshot(first, None), self._snapshot(second, None)).as_dict()

    def _snapshot(self, job: str, as_of: Time | None) -> JobSnapshot:
        for snapshot in self._snapshots(job, as_of):
            return snapshot
        raise KeyError(job)

    def _snapshots(self, job: str | None, as_of: Time | None) -> list[JobSnapshot]:
        if (text := _text(as_of)) is None:
            seconds, found = None, list(self._past.newest(job))
        else:
            seconds = parse_time(text)
            found = [each.snapshot for each in self._past.as_of(seconds, job)]
        found += [each for each in self._past.unmonitored(seconds) if job in (None, each.job)]
        return sorted(found, key=lambda each: each.job)


def _text(time: Time | None) -> str | None:
    if time is None:
        return None
    return time.isoformat() if isinstance(time, date) else str(time)
