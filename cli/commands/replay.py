"""`goodstream replay`"""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from goodstream.accounting.options import AccountOptions
from goodstream.accounting.recompute import intervals
from goodstream.cli.arguments import DEFAULT_WINDOWS, parse_as_of, parse_windows
from goodstream.cli.errors import require_extra
from goodstream.cli.logs import (
    LOGS_HELP,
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
from goodstream.cli.views.json_lines import print_json_lines


def replay(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help=LOGS_HELP)],
    as_of: AsOf = None,
    job: JobName = None,
    timezone: Timezone = None,
    pattern: Pattern = None,
    chips: Chips = None,
    labels: Labels = None,
    windows: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="The sliding windows' sizes.",
            show_default=f"the job's own, else {DEFAULT_WINDOWS}",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Causes or custom events to leave out of elapsed time."),
    ] = None,
    tensorboard_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the curves for TensorBoard.")
    ] = None,
    timeline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the intervals and step times as CSV."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object a line, one a job.")] = False,
) -> None:
    """Compute goodput from log files, with the pipeline's accounting."""
    options = AccountOptions(
        windows_seconds=parse_windows(DEFAULT_WINDOWS if windows is None else windows),
        overrides_windows=windows is not None,
        excluded=tuple(name.strip() for names in exclude or [] for name in names.split(",")),
    )
    if tensorboard_dir:
        require_extra("tensorboard")
        from goodstream.analysis.past import CHARTED

        options = replace(options, min_history_seconds=CHARTED.min_history_seconds)
    logs = open_logs(paths, LogFlags(job, timezone, pattern, chips, labels))
    if timeline:
        check_is_no_log("--timeline", timeline, paths)
        logs.leave_out(timeline)
    seconds = parse_as_of(as_of)
    events = read_logs(logs)
    results = replay_logs(events, seconds, options)
    if tensorboard_dir:
        from goodstream.cli.views.tensorboard import export_curves

        export_curves(tensorboard_dir, results)
    if timeline:
        from goodstream.cli.views.timeline import write_timeline

        own = ((s.job, intervals(s.job, events.events_of(s.job), s.as_of)) for _, s in results)
        write_timeline(timeline, own)
    snapshots = chain((snapshot for _, snapshot in results), events.unmonitored(seconds))
    if as_json:
        print_json_lines(snapshots)
        return
    from goodstream.cli.views.job import print_jobs

    print_jobs(snapshots)
