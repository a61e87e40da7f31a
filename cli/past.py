"""The arguments of the commands that read either logs or a bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from goodstream.analysis.past import BucketPast, LogsPast, Past
from goodstream.cli.arguments import BUCKET_HELP, TIME_HELP
from goodstream.cli.errors import UsageError, blaming, warn
from goodstream.cli.logs import LOGS_HELP, all_events, open_logs
from goodstream.cli.views.progress import progress_bar
from goodstream.common import periods
from goodstream.ingest.replay import Replay
from goodstream.storage.bucket import BUCKET_VARIABLE
from goodstream.storage.results import Results

Paths = Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...", help=LOGS_HELP)]
OrBucket = Annotated[
    str | None, typer.Option(metavar="B", help=BUCKET_HELP, show_default=f"${BUCKET_VARIABLE}")
]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=TIME_HELP)]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to, and without, this time.")]


def bucket_or_none(
    paths: list[Path] | None, bucket: str | None, *log_flags: str | None
) -> str | None:
    """None if logs are to be read."""
    bucket = bucket or (None if paths else os.environ.get(BUCKET_VARIABLE))
    if bool(paths) == bool(bucket):
        raise UsageError("give either log files or --bucket")
    if bucket and any(flag is not None for flag in log_flags):
        raise UsageError("--job, --timezone and --pattern are for log files")
    return bucket


@contextmanager
def open_past(
    paths: list[Path] | None,
    bucket: str | None,
    job: str | None,
    timezone: str | None,
    pattern: str | None,
    out: Path | None = None,
) -> Iterator[Past]:
    """A damaged object in the bucket costs a warning. `out` is never read as a log."""
    if location := bucket_or_none(paths, bucket, job, timezone, pattern):
        results = Results(location).tolerant(warn)
        results.require_bucket()
        yield BucketPast(results)
    else:
        logs = open_logs(paths or [], job, timezone, pattern)
        if out:
            logs.leave_out(out)
        replay = Replay(all_events(logs), logs.zones)
        with progress_bar("Counting", replay.size) as advance:
            yield LogsPast(replay, advance)


def parse_period(since: str | None, until: str | None) -> periods.Period:
    with blaming("--since or --until"):
        return periods.parse_period(since, until)
