"""What `up` and `run` share."""

import logging
import re
import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from goodstream.accounting.options import AccountOptions
from goodstream.cli.arguments import DEFAULT_WINDOWS, parse_windows
from goodstream.cli.errors import UsageError
from goodstream.common.formatting import format_window
from goodstream.pipeline.settings import Settings
from goodstream.storage.bucket import open_bucket
from goodstream.storage.retention import CONSENT
from goodstream.storage.stored_settings import MAX_TICK_SECONDS, StoredSettings

Windows = Annotated[
    str | None,
    typer.Option(
        help="The sliding windows' sizes.", show_default=f"as before, at first {DEFAULT_WINDOWS}"
    ),
]
TickSeconds = Annotated[
    float | None,
    typer.Option(
        help="Time between results, from 1 to 3600.", show_default="as before, at first 60"
    ),
]
GraceSeconds = Annotated[
    float | None,
    typer.Option(
        help="How far results trail the clock, so that events can arrive.",
        show_default="as before, at first 60",
    ),
]
Metrics = Annotated[
    str | None,
    typer.Option(
        help="Which series go to Cloud Monitoring: all, or essential, which is at most 25 a job "
        "and enough for the alerts and the fleet dashboard.",
        show_default="as before, at first all",
    ),
]
WorkloadMetrics = Annotated[
    str | None,
    typer.Option(
        metavar="LOCATION",
        help="Also write ml-goodput-measurement's workload metrics, in this zone or region.",
        show_default="as before, at first off",
    ),
]
DeleteOlder = Annotated[
    bool, typer.Option("--delete-older", help="Allow a flag to shorten the history that is kept.")
]

_LOCATION = r"[a-z]+(-[a-z]+)+\d+(-[a-z0-9]+)?"


def checked_flags(
    windows: str | None,
    tick_seconds: float | None,
    grace_seconds: float | None,
    metrics: str | None,
    workload_metrics: str | None = None,
) -> dict[str, Any]:
    """Those that were given, as fields of `StoredSettings`."""
    for flag, seconds, least in (
        ("--tick-seconds", tick_seconds, 1),
        ("--grace-seconds", grace_seconds, 0),
    ):
        if seconds is not None and not least <= seconds <= MAX_TICK_SECONDS:
            raise UsageError(f"{flag}: {seconds:g} is not between {least} and {MAX_TICK_SECONDS}")
    if workload_metrics is not None and not re.fullmatch(f"off|{_LOCATION}", workload_metrics):
        raise UsageError(
            f"--workload-metrics: {workload_metrics!r} is not off, or a zone or region like "
            "us-central2-b"
        )
    if metrics not in (None, "all", "essential"):
        raise UsageError(f"--metrics: {metrics!r} is neither all nor essential")
    flags = {
        "windows_seconds": None if windows is None else parse_windows(windows),
        "tick_seconds": tick_seconds,
        "grace_seconds": grace_seconds,
        "metrics": metrics,
        "workload_location": workload_metrics,
    }
    return {name: None if x == "off" else x for name, x in flags.items() if x is not None}


def created_bucket(bucket: str) -> str:
    """Its full name. A folder is created."""
    open_bucket(bucket)
    if bucket.startswith("gs://"):
        return bucket
    try:
        folder = Path(bucket).expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the folder {bucket}: {error.strerror}") from error
    return str(folder)


def with_flags(stored: StoredSettings, flags: dict[str, Any], delete_older: bool) -> StoredSettings:
    chosen = stored.model_copy(update=flags)
    if chosen.workload_location and chosen.metrics == "essential":
        raise UsageError(
            f"--workload-metrics {chosen.workload_location} adds series beyond the 25 of "
            "--metrics essential: give --workload-metrics off, or --metrics all"
        )
    before, after = (AccountOptions(x.windows_seconds).history_seconds for x in (stored, chosen))
    if after < before and not delete_older:
        raise UsageError(
            f"--windows would delete each running job's figures by the minute from over "
            f"{format_window(after)} ago, which are now kept for {format_window(before)}. {CONSENT}"
        )
    return chosen


def pipeline_settings(bucket: str, chosen: StoredSettings) -> Settings:
    return Settings(
        bucket,
        windows_seconds=chosen.windows_seconds,
        tick_seconds=chosen.tick_seconds,
        grace_seconds=chosen.grace_seconds,
        workload_location=chosen.workload_location,
        essential_metrics=chosen.metrics == "essential",
    )


def stop_on_signals() -> threading.Event:
    """Set by SIGINT or SIGTERM. Poll it with `is_set`: a handler must not wait for its lock."""
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    return stop


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
