"""The flags that say how long history is kept, and what they come to for a folder of `up`."""

from pathlib import Path
from typing import Annotated

import typer

from goodstream.cli.errors import UsageError
from goodstream.local.housekeeping import day_folders
from goodstream.protos.limits import DEFAULT_ARCHIVE_DAYS, DEFAULT_TOTALS_DAYS
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from goodstream.storage.health import last_heartbeat
from goodstream.storage.retention import CONSENT, is_shorter, oldest_kept, shortening
from goodstream.storage.stored_settings import MAX_DAYS, StoredSettings

ArchiveDays = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=MAX_DAYS,
        help="How long the bucket keeps events. 0 is for ever.",
        show_default=f"as before, at first {DEFAULT_ARCHIVE_DAYS}",
    ),
]
TotalsDays = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=MAX_DAYS,
        help="How long it keeps hourly totals. 0 is for ever.",
        show_default=f"as before, at first {DEFAULT_TOTALS_DAYS}",
    ),
]

# By prefix: the flag, what it is for, and its first value.
_FLAGS = {
    layout.ARCHIVE: ("--archive-days", "events", DEFAULT_ARCHIVE_DAYS),
    layout.TOTALS: ("--totals-days", "hourly totals", DEFAULT_TOTALS_DAYS),
}


def folder_days(
    bucket: str,
    stored: StoredSettings,
    archive_days: int | None,
    totals_days: int | None,
    delete_older: bool,
) -> tuple[int, int]:
    """How long to keep events and totals, given those flags."""
    return (
        _days(bucket, layout.ARCHIVE, archive_days, stored.archive_days, delete_older),
        _days(bucket, layout.TOTALS, totals_days, stored.totals_days, delete_older),
    )


def _days(bucket: str, prefix: str, given: int | None, kept: int | None, delete_older: bool) -> int:
    flag, what, first = _FLAGS[prefix]
    health = last_heartbeat(open_bucket(bucket))
    days = sorted({layout.day_in(each.name) for each in day_folders(Path(bucket), prefix)})
    if given is None:
        # An earlier release did not store how long its user wanted them kept.
        return kept if kept is not None else 0 if health or days else first
    if kept is None:
        # If that release had the same flag, it left no day that was too old when it last ran.
        last_ran = health.as_of if health else None
        shortens = bool(given and days and days[0] < oldest_kept(given + 1, last_ran))
    else:
        shortens = is_shorter(given, kept)
    if shortens and not delete_older:
        going = [day for day in days if day < oldest_kept(given)]
        count = f"{len(going)} such {'days' if going[1:] else 'day'}"
        found = f"{count}, from {going[0]} on" if going else "none so old yet"
        words = shortening(flag, what, given, kept or 0)
        raise UsageError(f"{words}. The folder has {found}. {CONSENT}")
    return given
