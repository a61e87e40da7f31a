"""`goodstream report`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from goodstream.accounting.options import AccountOptions
from goodstream.cli.arguments import BUCKET_HELP
from goodstream.cli.errors import UsageError, warn
from goodstream.cli.logs import (
    CURVE_HISTORY_SECONDS,
    LOGS_HELP,
    AsOf,
    JobName,
    Pattern,
    Timezone,
    open_logs,
    replay_logs,
)
from goodstream.results.bucket import Results
from goodstream.transport.bucket import BUCKET_VARIABLE


def report(
    out: Annotated[Path, typer.Option(metavar="FILE.html")],
    logs: Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...", help=LOGS_HELP)] = None,
    bucket: Annotated[
        str | None, typer.Option(metavar="B", help=BUCKET_HELP, show_default=f"${BUCKET_VARIABLE}")
    ] = None,
    as_of: AsOf = None,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
) -> None:
    """Write one self-contained HTML file, from logs or from a bucket."""
    from goodstream.dashboard.report import bucket_report_page, report_page

    bucket = bucket or (None if logs else os.environ.get(BUCKET_VARIABLE))
    if bool(logs) == bool(bucket):
        raise UsageError("give either log files or --bucket")
    if out.resolve() in [log.resolve() for log in logs or []]:
        raise UsageError(f"--out: {out} is one of the logs")
    if bucket:
        if as_of is not None:
            raise UsageError("--as-of needs log files: a bucket holds only the newest figures")
        if (job, timezone, pattern) != (None, None, None):
            raise UsageError("--job, --timezone and --pattern are for log files")
        page = bucket_report_page(Results(bucket).tolerant(warn))
    else:
        opened = open_logs(logs or [], job, timezone, pattern)
        opened.leave_out(out)
        jobs = replay_logs(opened, as_of, AccountOptions(min_history_seconds=CURVE_HISTORY_SECONDS))
        ledgers = {snapshot.job: ledger for ledger, snapshot in jobs}
        page = report_page([snapshot for _, snapshot in jobs], ledgers.get, {})
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(page)
    except OSError as error:
        raise UsageError(f"--out: cannot write {out}: {error.strerror}") from None
    print(out)
