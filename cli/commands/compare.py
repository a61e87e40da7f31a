"""`goodstream compare`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from goodstream.analysis import compare as comparisons
from goodstream.analysis.words import UPPER_BOUND_WORDS
from goodstream.cli.errors import UsageError
from goodstream.cli.logs import Chips, JobName, Labels, LogFlags, Pattern, Timezone
from goodstream.cli.past import OrBucket, Paths, open_past
from goodstream.common.formatting import format_duration, printable
from goodstream.protos.snapshot_pb2 import JobSnapshot


def compare(
    first: Annotated[str, typer.Argument(metavar="JOB")],
    second: Annotated[str, typer.Argument(metavar="JOB")],
    paths: Paths = None,
    bucket: OrBucket = None,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    chips: Chips = None,
    labels: Labels = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object.")] = False,
) -> None:
    """Two jobs side by side, with the largest difference first.

    Logs that name no job can be compared too: give each job's in a folder of its name.
    """
    names, flags = (first.strip(), second.strip()), LogFlags(job, timezone, pattern, chips, labels)
    folders = [_folders_named(name, paths or []) for name in names]
    found: dict[str, JobSnapshot] = {}
    if all(folders) and not bucket:
        if job:
            raise UsageError("--job is not needed: each of these jobs is named after its folder")
        for name, own in zip(names, folders, strict=True):
            with open_past(own, None, flags) as past:
                # The only job in a folder may be named after a folder above or below it.
                jobs = past.newest()
                for each in jobs:
                    if each.job == name or len(jobs) == 1:
                        found[name] = each
    else:
        with open_past(paths, bucket, flags) as past:
            found = {each.job: each for each in past.unmonitored(None) if each.job in names}
            found |= {each.job: each for name in names for each in past.newest(name)}
    if missing := [name for name in names if name not in found]:
        raise UsageError(f"there are no figures for a job named {missing[0]!r}")
    comparison = comparisons.compare(*(found[name] for name in names))
    if as_json:
        print(json.dumps(comparison.as_dict()))
    else:
        _print_table(comparison)


def _folders_named(name: str, paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.is_dir() and path.resolve().name == name]


def _print_table(comparison: comparisons.Comparison) -> None:
    from rich.console import Console

    from goodstream.cli.views.table import Table
    from goodstream.cli.views.text import literal

    jobs = comparison.jobs
    table = Table("", *(printable(each.job) for each in jobs), "Difference")
    table.add_row("Elapsed", *(format_duration(each.cumulative.elapsed_seconds) for each in jobs))
    table.add_row(*comparison.goodput_in_words(), style="bold")
    for difference in comparison.differences:
        table.add_row(*map(literal, difference.in_words()))
    table.caption = "Causes are shares of each job's elapsed time."
    if any(each.cumulative.goodput_is_upper_bound for each in jobs):
        table.caption += f" {UPPER_BOUND_WORDS}"
    Console().print(table)
