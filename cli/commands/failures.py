"""`goodstream failures`"""

import sys

from goodstream.analysis import grouping
from goodstream.analysis.tables import failure_row, failure_rows
from goodstream.analysis.usage import Interruption
from goodstream.cli.arguments import PriceOption, parse_prices
from goodstream.cli.errors import blaming
from goodstream.cli.logs import Chips, JobName, Labels, LogFlags, Pattern, Timezone
from goodstream.cli.past import (
    AskSlurm,
    OrBucket,
    Paths,
    Since,
    Until,
    Where,
    open_past,
    parse_period,
)
from goodstream.cli.views.rows import AsCsv, AsJson, check_one_format, print_csv, print_json


def failures(
    paths: Paths = None,
    bucket: OrBucket = None,
    slurm: AskSlurm = False,
    since: Since = None,
    until: Until = None,
    where: Where = None,
    price: PriceOption = None,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    chips: Chips = None,
    labels: Labels = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Each failure and preemption, with its host and cost, from the sources that usage reads."""
    check_one_format(as_json, as_csv)
    with blaming("--where"):
        filters = grouping.parse_filters(where or [])
    period, prices = parse_period(since, until, slurm), parse_prices(price)
    flags = LogFlags(job, timezone, pattern, chips, labels)
    with open_past(paths, bucket, flags, period if slurm else None) as past:
        rows = failure_rows(grouping.where(past.job_days(period), filters), prices)
    if as_json:
        print_json(rows)
    elif as_csv:
        print_csv(list(failure_row(Interruption("", 0, ""), prices)), rows)
    elif rows:
        from goodstream.cli.views.usage import print_failures

        print_failures(rows)
    if not rows:
        print(f"No failure is on record {period.in_words()}.", file=sys.stderr)
