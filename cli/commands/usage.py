"""`goodstream usage`"""

import csv
import json
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from goodstream.analysis.past import BucketPast
from goodstream.analysis.usage import Usage, check_grouping, total_of, usage_by
from goodstream.analysis.usage_notes import usage_notes
from goodstream.analysis.words import (
    UPPER_BOUND_WORDS,
    format_goodput,
    format_usage,
    group_in_words,
)
from goodstream.cli.errors import UsageError, blaming, warn
from goodstream.cli.logs import JobName, Pattern, Timezone
from goodstream.cli.past import OrBucket, Paths, Since, Until, open_past, parse_period
from goodstream.common.formatting import printable

# A spreadsheet takes a cell that starts so for a formula, a number or a date.
_NOT_TEXT = tuple("=+-@.'0123456789")


def usage(
    paths: Paths = None,
    bucket: OrBucket = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        str, typer.Option(metavar="WHAT", help="job, cause, reason or label:KEY.")
    ] = "job",
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="One object a line, one a group.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="The same, for a spreadsheet.")] = False,
) -> None:
    """Chip-hours, lost chip-hours and goodput for any period, from a bucket or from logs."""
    if as_json and as_csv:
        raise UsageError("give either --json or --csv")
    with blaming("--by"):
        check_grouping(by)
    period = parse_period(since, until)
    with open_past(paths, bucket, job, timezone, pattern) as past:
        days = past.job_days(period)
        notes = list(usage_notes(past, days, period, by))
        if isinstance(past, BucketPast) and (stale := past.results.staleness()):
            notes.append(stale)
    groups = usage_by(days, by)
    if as_json:
        for group in groups:
            print(json.dumps(group.as_dict()))
    elif as_csv:
        _print_csv(groups)
    elif groups:
        total = total_of((each.usage for each in days), "Total")
        _print_table(groups, total, by, f"Usage {period.in_words()} (UTC)")
    for note in notes:
        warn(note)


def _print_csv(groups: Sequence[Usage]) -> None:
    columns = list(Usage().as_dict())
    print(",".join(columns))
    # A sheet may split at semicolons, tabs or spaces too, so every name is quoted.
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for group in groups:
        name = printable(group.group)
        is_text = not name.lstrip().startswith(_NOT_TEXT)
        writer.writerow(group.as_dict() | {"group": name if is_text else f"'{name}"})


def _print_table(groups: Sequence[Usage], total: Usage, by: str, title: str) -> None:
    from rich.console import Console

    from goodstream.cli.views.text import literal, table_of

    table = table_of("", total.unit.capitalize(), "Lost", "Goodput")
    table.caption = UPPER_BOUND_WORDS if total.goodput_is_upper_bound else None
    table.columns[0].header = literal(by)

    def add(name: str, group: Usage, style: str = "") -> None:
        hours = format_usage(group, "total"), format_usage(group, "lost")
        # A cause or a reason is a part of the time, with no goodput of its own.
        has_goodput = group is total or by not in ("cause", "reason")
        goodput = format_goodput(group) if has_goodput else ""
        table.add_row(literal(name), *hours, goodput, style=style)

    for group in groups:
        add(group_in_words(group.group, by), group)
    add(total.group, total, "bold")
    Console().print(title, table)
