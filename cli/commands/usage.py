"""`goodstream usage`"""

import heapq
from typing import Annotated

import typer

from goodstream.analysis.grouping import (
    KEYS_IN_WORDS,
    Keys,
    order_for,
    parse_filters,
    parse_keys,
    usage_by,
)
from goodstream.analysis.hosts import judge_hosts
from goodstream.analysis.past import BucketPast
from goodstream.analysis.prices import Prices
from goodstream.analysis.tables import usage_columns, usage_rows
from goodstream.analysis.usage_notes import Overview
from goodstream.cli.arguments import PriceOption, parse_prices
from goodstream.cli.errors import blaming, warn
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


def usage(
    paths: Paths = None,
    bucket: OrBucket = None,
    slurm: AskSlurm = False,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        str, typer.Option(metavar="KEY[,KEY]", help=f"One or two of {KEYS_IN_WORDS}.")
    ] = "job",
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
    """Chip-hours, goodput, queue time and interruptions, from a bucket, logs or a scheduler."""
    check_one_format(as_json, as_csv)
    with blaming("--where"):
        filters = parse_filters(where or [])
    with blaming("--by"):
        keys = parse_keys(by, filters)
    period, prices = parse_period(since, until, slurm), parse_prices(price)
    flags = LogFlags(job, timezone, pattern, chips, labels)
    with open_past(paths, bucket, flags, period if slurm else None) as past:
        overview = Overview(past, period, prices, filters)
    if as_json:
        print_json(usage_rows(overview.days, keys, prices))
    elif as_csv:
        times = ["group"] if keys in (("day",), ("week",)) else []
        print_csv(usage_columns(keys, prices), usage_rows(overview.days, keys, prices), times)
    else:
        _print_table(overview, keys, prices, f"Usage {period.in_words()} (UTC)")
    for note in overview.notes(keys):
        warn(note)
    if isinstance(past, BucketPast) and (stale := past.results.staleness()):
        warn(stale)


def _print_table(overview: Overview, keys: Keys, prices: Prices, title: str) -> None:
    from goodstream.cli.views import usage as view

    groups = usage_by(overview.days, keys, prices)
    if keys == ("host",):
        table = view.hosts_table(judge_hosts(list(groups)), overview.total())
    else:
        first = heapq.nsmallest(view.MOST_ROWS + 1, groups, key=order_for(keys))
        table = view.usage_table(first, overview.total(), keys, bool(prices))
    if not (total := overview.total()).is_empty:
        view.print_usage(title, table, total, bool(prices))
