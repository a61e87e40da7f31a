"""`goodstream report`"""

from math import inf
from pathlib import Path
from typing import Annotated

import typer

from goodstream.analysis.past import CHARTED, LogsPast
from goodstream.cli.arguments import PriceOption, parse_as_of, parse_prices
from goodstream.cli.errors import UsageError, warn
from goodstream.cli.logs import (
    AsOf,
    Chips,
    JobName,
    Labels,
    LogFlags,
    Pattern,
    Timezone,
    check_is_no_log,
    open_logs,
    read_logs,
    replay_logs,
)
from goodstream.cli.past import (
    AskSlurm,
    OrBucket,
    Paths,
    Since,
    Until,
    bucket_or_none,
    open_past,
    parse_period,
)
from goodstream.common.periods import Period
from goodstream.storage.results import Results


def report(
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write it.")],
    logs: Paths = None,
    bucket: OrBucket = None,
    as_of: AsOf = None,
    since: Since = None,
    until: Until = None,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    chips: Chips = None,
    labels: Labels = None,
    slurm: AskSlurm = False,
    price: PriceOption = None,
) -> None:
    """Write one self-contained HTML file, from logs, from Slurm or from a bucket."""
    from goodstream.dashboard import report as pages
    from goodstream.dashboard.usage import usage_view

    flags, prices = LogFlags(job, timezone, pattern, chips, labels), parse_prices(price)
    bucket = bucket_or_none(logs, bucket, flags, slurm)
    check_is_no_log("--out", out, logs or [])
    has_period = slurm or since is not None or until is not None
    period, seconds = parse_period(since, until, slurm) if has_period else None, parse_as_of(as_of)
    if period and as_of is not None:
        raise UsageError("give either --as-of, or --since and --until")
    if bucket:
        page = pages.bucket_report_page(Results(bucket), warn, period, seconds, prices)
    elif period:
        with open_past(logs, None, flags, period if slurm else None, out) as past:
            page = pages.period_page(past, period, [], prices)
    else:
        opened = open_logs(logs or [], flags)
        opened.leave_out(out)
        replay, usage = read_logs(opened), None
        jobs = replay_logs(replay, seconds, CHARTED)
        if replay.allocations or prices:
            usage = usage_view("Usage", LogsPast(replay), Period(0, seconds or inf), None, prices)
        page = pages.replayed_page(jobs, [], usage)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(page)
    except OSError as error:
        raise UsageError(f"--out: cannot write {out}: {error.strerror}") from None
    print(out)
