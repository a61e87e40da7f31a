"""`goodstream status`"""

import sys
import time
from collections.abc import Iterable
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from goodstream.accounting.states import OVER
from goodstream.analysis.fleet import fleet_of
from goodstream.analysis.past import BucketPast
from goodstream.analysis.usage_notes import archive_in_words
from goodstream.cli.arguments import TIME_HELP, BucketOption, parse_time
from goodstream.cli.errors import UsageError, warn
from goodstream.cli.views.health import health_lines, job_notes
from goodstream.cli.views.job import job_details, jobs_table
from goodstream.cli.views.json_lines import print_json_lines
from goodstream.cli.views.suite import suites_table
from goodstream.common.formatting import format_time
from goodstream.pipeline.settings import LEDGER_BACKUP_SECONDS
from goodstream.storage.bucket import BucketError
from goodstream.storage.results import Results


def status(
    bucket: BucketOption,
    job: Annotated[str | None, typer.Argument(help="Show this job alone, in full.")] = None,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"As it was then, from the archive. {TIME_HELP}"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object a line, one a job.")] = False,
) -> None:
    """Show the newest figures that the pipeline has written, its freshness and its rejects."""
    results = Results(bucket)
    if as_of is not None:
        _show_past(results, job, parse_time(as_of, "--as-of"), as_json)
        return
    if job is None:
        jobs = results.tolerant(warn).jobs()
    elif snapshot := results.job(job):
        jobs = [snapshot]
    else:
        # A reject or a stopped pipeline may be the reason.
        _print_health(results, Console(stderr=True))
        raise UsageError(f"{bucket} has no figures for a job named {job!r}")
    if as_json:
        print_json_lines(jobs)
        _print_lines(job_notes(jobs, with_warnings=True), Console(stderr=True))
        _print_health(results, Console(stderr=True))
        return
    console = Console()
    if jobs[1:]:
        health = results.tolerant(lambda _: None).health()
        hours_of = BucketPast(results.tolerant(warn)).hours
        console.print(jobs_table(fleet_of(jobs, hours_of, health.as_of if health else 0)))
    elif jobs:
        console.print(job_details(jobs[0]))
    _print_lines(job_notes(jobs, with_warnings=len(jobs) > 1), console)
    if suites := results.tolerant(warn).suites() if job is None else []:
        console.print(suites_table(suites))
    if not jobs and not suites:
        print(f"No figures in {bucket} yet. They follow a job's first tick.", file=sys.stderr)
    if job is None and results.allocation_days():
        console.print("Jobs that only their scheduler knows are in `goodstream usage`.")
    _print_health(results, console)


def _show_past(results: Results, job: str | None, as_of: float, as_json: bool) -> None:
    results.require_bucket()
    past = BucketPast(results)
    jobs = [each.snapshot for each in past.as_of(as_of, job)]
    if not jobs:
        which = "any job" if job is None else f"a job named {job!r}"
        raise UsageError(
            f"the archive has no events of {which} up to {format_time(as_of)} UTC. "
            + archive_in_words(results.archive_begins(job))
        )
    for snapshot in jobs:
        if any(each.kind == "missing_start" for each in snapshot.warnings):
            warn(f"the archive of {snapshot.job} begins at {format_time(snapshot.started_at)} UTC")
        if as_of > time.time() - LEDGER_BACKUP_SECONDS * 2 and snapshot.state not in OVER:
            warn(f"the archive may lack the last minutes of {snapshot.job}; leave --as-of out")
    if as_json:
        print_json_lines(jobs)
    else:
        Console().print(
            jobs_table(fleet_of(jobs, past.hours)) if jobs[1:] else job_details(jobs[0])
        )


def _print_health(results: Results, console: Console) -> None:
    try:
        health = results.health()
    except BucketError as error:
        warn(str(error))
        return
    if health is None:
        console.print("Pipeline: no heartbeat yet.")
        return
    _print_lines(health_lines(health, results.location, time.time()), console)


def _print_lines(lines: Iterable[Text], console: Console) -> None:
    for line in lines:
        console.print(line, soft_wrap=True)
