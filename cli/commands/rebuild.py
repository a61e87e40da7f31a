"""`goodstream rebuild`"""

import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from goodstream.accounting.events.gathered import gather
from goodstream.cli.arguments import BucketOption
from goodstream.cli.errors import CHECK_FAILED, UsageError, require_extra, warn
from goodstream.cli.logs import LogFlags, Pattern, Timezone, all_events, open_logs
from goodstream.common.validate import check_job_name
from goodstream.ingest.logs.text.zones import ZoneNeeded
from goodstream.pipeline.repair.held import find_held
from goodstream.pipeline.repair.rebuild import Outcome, Rebuilder
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from goodstream.storage.results import Results


def rebuild(
    bucket: BucketOption,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="JOB", help="The jobs' names.")
    ] = None,
    every_job: Annotated[
        bool, typer.Option("--all", help="Every job, as a Beam batch job. Other flags go to Beam.")
    ] = False,
    logs: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Logs of time that the archive lacks. May be repeated."),
    ] = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on although some events are missing.")
    ] = False,
) -> None:
    """Count a job again from its archive, as after an upgrade that changed the rules.

    It replaces the ledger, the hourly totals and the snapshot, and keeps copies in the bucket.

    It exits with 1 if a job was left as it was.
    """
    arguments = arguments or []
    if every_job == (bool(arguments) and not arguments[0].startswith("--")):
        raise UsageError("give either the names of jobs or --all")
    if every_job and logs:
        raise UsageError("--logs is for jobs that you name, not for --all")
    if not logs and (timezone or pattern):
        raise UsageError("--timezone and --pattern are for --logs")
    rebuilder = Rebuilder(bucket, layout.replaced(time.time()), accept_loss)
    if every_job:
        _rebuild_all(rebuilder, arguments)
    else:
        _report(rebuilder, _rebuild_each(rebuilder, arguments, logs, timezone, pattern))


def _rebuild_each(
    rebuilder: Rebuilder,
    names: list[str],
    paths: list[Path] | None,
    timezone: str | None,
    pattern: str | None,
) -> Iterator[Outcome]:
    if flags := [name for name in names if name.startswith("--")]:
        raise UsageError(f"there is no flag {flags[0]}; Beam's flags need --all")
    try:
        jobs = list(dict.fromkeys(map(check_job_name, names)))
    except ValueError as error:
        raise UsageError(str(error)) from None
    Results(rebuilder.location).require_bucket()
    logged = {}
    if paths:
        logs = open_logs(paths, LogFlags(timezone=timezone, pattern=pattern))
        # Files that name no job are the one job's, or else go by their folder's name.
        logs.job = None if jobs[1:] else jobs[0]
        logged = gather(all_events(logs))
        for job in jobs:
            if job in logs.zones.unknown:
                raise ZoneNeeded(job, "the archive's times have one")
            if job not in logged:
                warn(f"the logs have no events of {job}")
    held = find_held(open_bucket(rebuilder.location))
    for job in jobs:
        yield rebuilder.rebuild(job, held.get(job, ()), logged.get(job))


def _rebuild_all(rebuilder: Rebuilder, flags: list[str]) -> None:
    require_extra("pipeline")

    from apache_beam.options.pipeline_options import PipelineOptions

    from goodstream.deploy.dataflow.options import DeployError
    from goodstream.deploy.dataflow.rebuild import submit_rebuild
    from goodstream.local import beam_flags
    from goodstream.pipeline.repair.batch import REPORT, run_here

    options = PipelineOptions(flags)
    if unknown := beam_flags.unknown_flags(options, flags):
        raise UsageError(f"neither goodstream nor Beam takes {' '.join(unknown)}")
    if beam_flags.is_direct(options):
        Results(rebuilder.location).require_bucket()
        _report(rebuilder, run_here(rebuilder, options))
    elif beam_flags.is_dataflow(options):
        try:
            print(submit_rebuild(rebuilder, options))
        # ValueError is Beam's way to say that its flags are wrong or incomplete.
        except (DeployError, ValueError) as error:
            raise UsageError(str(error)) from error
        print(f"It will say what became of each job in {_copies(rebuilder)}{REPORT}")
    else:
        raise UsageError("--runner: give DirectRunner or DataflowRunner")


def _report(rebuilder: Rebuilder, outcomes: Iterable[Outcome]) -> None:
    rebuilt = []
    for outcome in outcomes:
        print(outcome, file=sys.stdout if outcome.is_rebuilt else sys.stderr, flush=True)
        rebuilt.append(outcome.is_rebuilt)
    if any(rebuilt):
        print(f"The old ledgers and totals, where they differ, are in {_copies(rebuilder)}")
    if not rebuilt:
        warn("there are no jobs in the bucket")
    if not all(rebuilt):
        raise typer.Exit(CHECK_FAILED)


def _copies(rebuilder: Rebuilder) -> str:
    return f"{rebuilder.location.rstrip('/')}/{rebuilder.copies}"
