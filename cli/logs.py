"""Reading the log files named on a command line."""

import gc
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.cli.arguments import parse_time
from goodstream.cli.errors import UsageError, warn
from goodstream.ingest.json_logs import read_json_log
from goodstream.ingest.reader import LogError, Notes
from goodstream.ingest.replay import Replay
from goodstream.protos.causes import Cause
from goodstream.protos.snapshot_pb2 import JobSnapshot

# Curves cover this much of a job's life.
CURVE_HISTORY_SECONDS = 400 * 86_400

LOGS_HELP = "Event files, recorder entries as JSON Lines, or Cloud Logging exports."
AsOf = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Epoch seconds or RFC 3339.", show_default="last event"),
]


def replay_logs(
    paths: list[Path], as_of: str | None, options: AccountOptions, override_windows: bool = False
) -> list[tuple[Ledger, JobSnapshot]]:
    """At least one job's ledger and snapshot. Notes go to stderr."""
    as_of_seconds = None if as_of is None else parse_time(as_of, "--as-of")
    # A log is millions of tuples and no cycles, which the collector would rescan for nothing.
    gc.disable()
    notes = Notes(warn)
    try:
        replay = Replay(chain.from_iterable(read_json_log(path, notes) for path in paths))
    except LogError as error:
        raise UsageError(str(error)) from None
    if notes.skipped:
        warn(f"entries skipped because they are not goodput events: {notes.skipped}")
    if not replay.jobs:
        raise UsageError(f"found no goodput events in {', '.join(map(str, paths))}")
    if as_of_seconds is None:
        as_of_seconds = replay.last_event_seconds()
    results = list(replay.ledgers(as_of_seconds, options, override_windows))
    if not results:
        raise UsageError(f"no job in the logs had started by {as_of or 'their last event'}")
    known = {*Cause, *(name for ledger, _ in results for name in ledger.custom_names)}
    for name in sorted(set(options.excluded) - known):
        warn(f"--exclude: {name!r} is no custom event in the logs, nor one of {', '.join(Cause)}")
    return results
