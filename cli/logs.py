"""Reading the log files named on a command line."""

import gc
import re
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Annotated

import typer

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.cli.arguments import parse_time
from goodstream.cli.errors import UsageError, warn
from goodstream.cli.progress import progress_bar
from goodstream.ingest.logs import Logs
from goodstream.ingest.reader import JobEvent, Notes
from goodstream.ingest.replay import Replay
from goodstream.ingest.sources import TextOptions
from goodstream.ingest.text_formats import FORMATS, TextFormat, pattern_format
from goodstream.ingest.validate import check_job_name
from goodstream.protos.causes import EVAL, Cause
from goodstream.protos.snapshot_pb2 import JobSnapshot

# Curves cover this much of a job's life.
CURVE_HISTORY_SECONDS = 400 * 86_400

LOGS_HELP = (
    "Files or folders with the output of MaxText, Megatron-LM or torchtitan, TensorBoard files, "
    "event files, recorder entries or Cloud Logging exports."
)
AsOf = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Epoch seconds or RFC 3339.", show_default="last event"),
]
JobName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The job of the files that name none.", show_default="their folder"
    ),
]
Timezone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE", help="For times that have none, as in Europe/Zurich.", show_default="UTC"
    ),
]
Pattern = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX",
        help="For any other text: the line of a finished step, with the groups time and step.",
    ),
]

_EXAMPLE = r"--pattern '^(?P<time>\S+ \S+) .*step (?P<step>\d+)'"
_FILES_SHOWN = 3


def open_logs(
    paths: list[Path], job: str | None, timezone: str | None, pattern: str | None
) -> Logs:
    try:
        name = None if job is None else check_job_name(job)
    except ValueError as error:
        raise UsageError(f"--job: {error}") from None
    options = TextOptions(
        None if timezone is None else _zone(timezone), None if pattern is None else _format(pattern)
    )
    return Logs(paths, name, options, Notes(warn))


def all_events(logs: Logs) -> Iterator[JobEvent]:
    """At least one. What was passed over goes to stderr."""
    is_empty = True
    size = sum(file.status.st_size for file in logs.files.values())
    with progress_bar("Reading", size) as advance:
        for event in logs.read(advance):
            is_empty = False
            yield event
    if logs.notes.skipped:
        warn(f"entries skipped because they are not goodput events: {logs.notes.skipped}")
    unused = []
    for file, problem in logs.without_steps():
        if problem:
            warn(f"{file.path}: skipped step lines, since {problem}")
        elif file.is_named:
            unused.append(file.path)
    if is_empty:
        raise UsageError(f"found no goodput events in {_some(logs.paths)}. {_what_is_read(logs)}")
    if unused:
        warn(f"found no steps in {_some(unused)}. {_what_is_read(logs)}")
    if logs.given_job and not logs.has_unnamed_files:
        warn("--job was not used: these logs name their jobs")


def replay_logs(
    logs: Logs, as_of: str | None, options: AccountOptions, override_windows: bool = False
) -> list[tuple[Ledger, JobSnapshot]]:
    """At least one job's ledger and snapshot. Notes go to stderr."""
    as_of_seconds = None if as_of is None else parse_time(as_of, "--as-of")
    # A log is millions of tuples, which the collector would rescan for nothing.
    gc.disable()
    replay = Replay(all_events(logs))
    if as_of_seconds is None:
        as_of_seconds = replay.last_event_seconds()
    with progress_bar("Counting", replay.size) as advance:
        results = list(replay.ledgers(as_of_seconds, options, override_windows, advance))
    if not results:
        raise UsageError(f"no job in the logs had started by {as_of or 'their last event'}")
    known = {*Cause, EVAL, *(name for ledger, _ in results for name in ledger.custom_names)}
    for name in sorted(set(options.excluded) - known):
        warn(f"--exclude: {name!r} is no custom event in the logs, nor one of {', '.join(Cause)}")
    return results


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return ZoneInfo(name.strip())
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(
            f"--timezone: {name!r} is no IANA time zone, such as UTC or America/Los_Angeles"
        ) from None


def _format(pattern: str) -> TextFormat:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"--pattern: not a regular expression: {error}") from None
    if missing := sorted({"time", "step"} - compiled.groupindex.keys()):
        raise UsageError(f"--pattern: it has no group named {' or '.join(missing)}. Try {_EXAMPLE}")
    return pattern_format(compiled)


def _what_is_read(logs: Logs) -> str:
    if logs.options.format:
        return "--pattern must match the line that is printed when a step is done."
    return (
        f"The formats are {', '.join(each.name for each in FORMATS)}, TensorBoard files, event "
        "files, recorder entries and Cloud Logging exports. For any other text, describe the line "
        f"of a finished step, as in {_EXAMPLE}"
    )


def _some(paths: Sequence[Path]) -> str:
    shown = ", ".join(map(str, paths[:_FILES_SHOWN]))
    return f"{shown} and {len(paths) - _FILES_SHOWN} more" if paths[_FILES_SHOWN:] else shown
