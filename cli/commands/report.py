"""`goodstream report`"""

from pathlib import Path
from typing import Annotated

import typer

from goodstream.analysis.past import CHARTED
from goodstream.cli.arguments import parse_time
from goodstream.cli.errors import UsageError, warn
from goodstream.cli.logs import AsOf, JobName, Pattern, Timezone, open_logs, replay_logs
from goodstream.cli.past import (
    OrBucket,
    Paths,
    Since,
    Until,
    bucket_or_none,
    open_past,
    parse_period,
)
from goodstream.storage.results import Results


def report(
    out: Annotated[Path, typer.Option(metavar="FILE.html")],
    logs: Paths = None,
    bucket: OrBucket = None,
    as_of: AsOf = None,
    since: Since = None,
    until: Until = None,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
) -> None:
    """Write one self-contained HTML file, from logs or from a bucket."""
    from goodstream.dashboard import report as pages

    bucket = bucket_or_none(logs, bucket, job, timezone, pattern)
    if out.resolve() in [log.resolve() for log in logs or []]:
        raise UsageError(f"--out: {out} is one of the logs")
    period = None if since is None and until is None else parse_period(since, until)
    if period and as_of is not None:
        raise UsageError("give either --as-of, or --since and --until")
    if bucket:
        seconds = None if as_of is None else parse_time(as_of, "--as-of")
        page = pages.bucket_report_page(Results(bucket), warn, period, seconds)
    elif period:
        with open_past(logs, None, job, timezone, pattern, out) as past:
            page = pages.period_page(past, period, [])
    else:
        opened = open_logs(logs or [], job, timezone, pattern)
        opened.leave_out(out)
        page = pages.replayed_page(replay_logs(opened, as_of, CHARTED), [])
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(page)
    except OSError as error:
        raise UsageError(f"--out: cannot write {out}: {error.strerror}") from None
    print(out)
