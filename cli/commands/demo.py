"""`goodstream demo`"""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from goodstream.cli.errors import UsageError, require_extra


def demo(
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="A new or empty folder.", show_default="a temporary one"),
    ] = None,
) -> None:
    """Run the whole system on this machine, with a real trainer and a simulated fleet."""
    require_extra("demo")

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn

    from goodstream.analysis.past import BucketPast
    from goodstream.cli.demo.scenario import Scenario
    from goodstream.cli.demo.summary import print_fleet
    from goodstream.cli.views.job import job_details
    from goodstream.cli.views.suite import suites_table
    from goodstream.storage.results import Results

    folder = _empty_folder(folder)
    stderr = Console(stderr=True)
    with Progress(
        SpinnerColumn(finished_text="[green]✓"),
        "{task.description}",
        BarColumn(bar_width=12),
        "{task.fields[note]}",
        console=stderr,
        disable=not stderr.is_terminal,
    ) as progress:
        outcome = Scenario(folder, progress).run()

    Console().print("", job_details(outcome.job), suites_table(outcome.suites))
    metrics = len({point.metric for point in outcome.points})
    print(f"Monitoring took {len(outcome.points):,} points of {metrics} metrics.\n")
    print_fleet(outcome.simulated_jobs, BucketPast(Results(str(folder / "bucket"))))
    bucket, report = shlex.quote(str(folder / "bucket")), folder / "report.html"
    report.write_bytes(outcome.report)
    print("\nTo look again:")
    for command in "dashboard", "status", "usage --by label:team", "usage --by host":
        print(f"  goodstream {command} --bucket {bucket}")
    print(f"Open the report: {report}")


def _empty_folder(folder: Path | None) -> Path:
    if folder is None:
        return Path(tempfile.mkdtemp(prefix="goodstream-demo-"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"--dir: {folder} is not empty")
    except OSError as error:
        raise UsageError(f"--dir: cannot use {folder}: {error.strerror}") from None
    return folder.absolute()
