"""Reading the log files named on a command line."""

import gc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import typer

from goodstream.accounting.events.gathered import JobEvent
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.cli.arguments import TIME_HELP, parse_labels
from goodstream.cli.errors import UsageError, blaming, warn
from goodstream.cli.views.progress import progress_bar
from goodstream.common.causes import EVAL, Cause
from goodstream.common.formatting import format_time
from goodstream.common.validate import check_job_name
from goodstream.ingest.logs.collection import Logs
from goodstream.ingest.logs.sources import TextOptions
from goodstream.ingest.logs.text.formats import FORMATS, PATTERN_EXAMPLE, pattern_format
from goodstream.ingest.logs.text.hugging_face import HUGGING_FACE
from goodstream.ingest.logs.times import zone_named
from goodstream.ingest.reader import Notes
from goodstream.ingest.replay import Replay
from goodstream.protos.limits import MAX_CHIPS
from goodstream.protos.snapshot_pb2 import JobSnapshot

Parsed = TypeVar("Parsed")

_FORMAT_NAMES = (
    f"{', '.join(each.name for each in (*FORMATS, HUGGING_FACE))}, TensorBoard files, W&B runs, "
    "LLaMA-Factory's trainer_log.jsonl, event files, recorder entries, Cloud Logging exports, "
    "sacct's output and kubectl's lists of pods"
)
LOGS_HELP = f"Files or folders. The formats are {_FORMAT_NAMES}."
AsOf = Annotated[
    str | None,
    typer.Option(metavar="TIME", help=TIME_HELP, show_default="last event"),
]
JobName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Take all the files that name no job for this one job.",
        show_default="a job for each folder",
    ),
]
Timezone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE",
        help="For times that have none, as in UTC or Europe/Zurich.",
        show_default="asked for where it matters",
    ),
]
Pattern = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX",
        help="For any other text: the line of a finished step, with the groups time and step.",
    ),
]

Chips = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=MAX_CHIPS, help="For the jobs whose logs do not say."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Likewise. It may be repeated."),
]

_FILES_SHOWN = 3


class LogFlags(NamedTuple):
    """Each is None if it was not given."""

    job: str | None = None
    timezone: str | None = None
    pattern: str | None = None
    chips: int | None = None
    labels: list[str] | None = None


def open_logs(paths: list[Path], flags: LogFlags) -> Logs:
    name = _checked("--job", check_job_name, flags.job)
    options = TextOptions(
        _checked("--timezone", zone_named, flags.timezone),
        _checked("--pattern", pattern_format, flags.pattern),
        flags.chips or 0,
        parse_labels(flags.labels),
    )
    return Logs(paths, name, options, Notes(warn))


def check_is_no_log(flag: str, out: Path, paths: Sequence[Path]) -> None:
    """For a file that is about to be written."""
    if out.resolve() in [path.resolve() for path in paths]:
        raise UsageError(f"{flag}: {out} is one of the logs")


def all_events(logs: Logs) -> Iterator[JobEvent]:
    """At least one, unless there are a scheduler's records. What was passed over goes to stderr."""
    # A log is millions of tuples, which the collector would rescan for nothing.
    gc.disable()
    is_empty = True
    size = sum(file.status.st_size for file in logs.files.values())
    with progress_bar("Reading", size) as advance:
        for event in logs.read(advance):
            is_empty = False
            yield event
    if logs.notes.skipped:
        warn(f"entries skipped because they are not goodput events: {logs.notes.skipped}")
    unused, has_problem = [], False
    for file, problem in logs.without_steps():
        if problem:
            warn(f"{file.path}: skipped step lines, since {problem}")
            has_problem = True
        else:
            unused.append(file.path)
    untimed = [
        f"found no times of steps in {_some(paths)}: {advice}"
        for advice, paths in logs.without_times().items()
    ]
    if is_empty and untimed and not (unused or logs.has_scheduler):
        raise UsageError(". ".join(untimed))
    for message in untimed:
        warn(message)
    if is_empty and not logs.has_scheduler:
        # A file of a known format has been given its own reason.
        hint = "" if has_problem and not unused else f". {_what_is_read(logs)}"
        raise UsageError(f"found no goodput events in {_some(logs.paths)}{hint}")
    if unused:
        warn(f"found no steps in {_some(unused)}. {_what_is_read(logs)}")
    if logs.given_job and not logs.has_unnamed_files:
        warn("--job was not used: these logs name their jobs")


def read_logs(logs: Logs) -> Replay:
    return Replay(all_events(logs), logs.zones, logs.allocations)


def replay_logs(
    replay: Replay, as_of: float | None, options: AccountOptions
) -> list[tuple[Ledger, JobSnapshot]]:
    """Each trainer's ledger and snapshot. Notes go to stderr."""
    if as_of is not None:
        replay.zones.check_cut(as_of, "--as-of", options.windows_seconds)
    with progress_bar("Counting", replay.size) as advance:
        results = list(replay.ledgers(as_of, options, advance))
    if not (results or any(replay.unmonitored(as_of))):
        by_then = "their last event" if as_of is None else f"{format_time(as_of)} UTC"
        raise UsageError(f"no job in the logs had started by {by_then}")
    known = {*Cause, EVAL, *(name for ledger, _ in results for name in ledger.custom_names)}
    for name in sorted(set(options.excluded) - known):
        warn(f"--exclude: {name!r} is no custom event in the logs, nor one of {', '.join(Cause)}")
    return results


def _checked(flag: str, parse: Callable[[str], Parsed], text: str | None) -> Parsed | None:
    with blaming(flag):
        return None if text is None else parse(text)


def _what_is_read(logs: Logs) -> str:
    if logs.options.format:
        return "--pattern must match the line that is printed when a step is done."
    return (
        f"The formats are {_FORMAT_NAMES}. For any other text, describe the line of a finished "
        f"step, as in --pattern '{PATTERN_EXAMPLE}'"
    )


def _some(paths: Sequence[Path]) -> str:
    shown = ", ".join(map(str, paths[:_FILES_SHOWN]))
    return f"{shown} and {len(paths) - _FILES_SHOWN} more" if paths[_FILES_SHOWN:] else shown
