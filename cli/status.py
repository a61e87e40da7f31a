"""`goodstream status`"""

import sys
import time
from typing import Annotated

import typer
from rich.console import Console

from goodstream.cli.arguments import BucketOption
from goodstream.cli.errors import UsageError, warn
from goodstream.cli.health_view import health_lines
from goodstream.cli.job_view import job_details, jobs_table
from goodstream.cli.json_lines import print_json_lines
from goodstream.cli.suite_view import suites_table
from goodstream.results.bucket import Results
from goodstream.transport.bucket import BucketError


def status(
    bucket: BucketOption,
    job: Annotated[str | None, typer.Argument(help="Show this job alone, in full.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object a line, one a job.")] = False,
) -> None:
    """Show the newest figures that the pipeline has written, its freshness and its rejects."""
    results = Results(bucket)
    if job is None:
        jobs = results.tolerant(warn).jobs()
    elif snapshot := results.job(job):
        jobs = [snapshot]
    else:
        # A reject or a stopped pipeline may be the reason.
        _print_health(results, bucket, Console(stderr=True))
        raise UsageError(f"{bucket} has no figures for a job named {job!r}")
    if as_json:
        print_json_lines(jobs)
        _print_health(results, bucket, Console(stderr=True))
        return
    console = Console()
    if jobs:
        console.print(job_details(jobs[0]) if len(jobs) == 1 else jobs_table(jobs))
    if suites := results.tolerant(warn).suites() if job is None else []:
        console.print(suites_table(suites))
    if not jobs and not suites:
        print(f"No figures in {bucket} yet. They follow a job's first tick.", file=sys.stderr)
    _print_health(results, bucket, console)


def _print_health(results: Results, location: str, console: Console) -> None:
    try:
        health = results.health()
    except BucketError as error:
        warn(str(error))
        return
    if health is None:
        console.print("Pipeline: no heartbeat yet.")
        return
    for line in health_lines(health, location, time.time()):
        console.print(line, soft_wrap=True)
