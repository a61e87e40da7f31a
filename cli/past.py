"""The arguments of the commands that read either logs or a bucket."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from goodstream.analysis.past import BucketPast, LogsPast, Past
from goodstream.cli.arguments import BUCKET_HELP, TIME_HELP
from goodstream.cli.errors import UsageError, blaming, warn
from goodstream.cli.logs import LOGS_HELP, LogFlags, open_logs, read_logs
from goodstream.cli.views.progress import progress_bar
from goodstream.common import periods
from goodstream.ingest.replay import Replay
from goodstream.ingest.schedulers.poll_slurm import ask_sacct
from goodstream.storage.bucket import BUCKET_VARIABLE
from goodstream.storage.results import Results

Paths = Annotated[list[Path] | None, typer.Argument(metavar="PATH", help=LOGS_HELP)]
OrBucket = Annotated[
    str | None, typer.Option(metavar="B", help=BUCKET_HELP, show_default=f"${BUCKET_VARIABLE}")
]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=TIME_HELP)]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to, and without, this time.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only that group of `usage --by`. It may be repeated."),
]
AskSlurm = Annotated[
    bool,
    typer.Option(
        "--slurm", help="Ask sacct for every user's jobs, by default of the last 30 days."
    ),
]

_SLURM_SINCE = "30d"


def bucket_or_none(
    paths: list[Path] | None, bucket: str | None, flags: LogFlags, slurm: bool = False
) -> str | None:
    """None if logs are to be read."""
    bucket = bucket or (None if paths or slurm else os.environ.get(BUCKET_VARIABLE))
    if bool(paths or slurm) == bool(bucket):
        raise UsageError("give either log files or --bucket")
    if bucket and any(flag is not None for flag in flags):
        raise UsageError("--job, --timezone, --pattern, --chips and --label are for log files")
    return bucket


@contextmanager
def open_past(
    paths: list[Path] | None,
    bucket: str | None,
    flags: LogFlags,
    slurm_period: periods.Period | None = None,
    out: Path | None = None,
) -> Iterator[Past]:
    """A damaged object in the bucket costs a warning. `out` is never read as a log."""
    if location := bucket_or_none(paths, bucket, flags, slurm_period is not None):
        results = Results(location).tolerant(warn)
        results.require_bucket()
        yield BucketPast(results)
        return
    logs = open_logs(paths or [], flags)
    if out:
        logs.leave_out(out)
    if slurm_period:
        until = min(slurm_period.until, time.time())
        for found in ask_sacct(int(slurm_period.since), int(until), warn):
            for allocation in found:
                logs.keep(allocation)
    replay = read_logs(logs) if paths else Replay((), allocations=logs.allocations)
    with progress_bar("Counting", replay.size) as advance:
        yield LogsPast(replay, advance)


def parse_period(since: str | None, until: str | None, slurm: bool = False) -> periods.Period:
    with blaming("--since or --until"):
        return periods.parse_period(_SLURM_SINCE if slurm and since is None else since, until)
