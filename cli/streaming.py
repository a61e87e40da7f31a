"""What `up` and `run` share."""

import logging
import re
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from goodstream.cli.arguments import parse_windows
from goodstream.cli.errors import UsageError
from goodstream.pipeline.settings import Settings
from goodstream.transport.bucket import open_bucket

Windows = Annotated[str, typer.Option(help="The sliding windows' sizes.")]
TickSeconds = Annotated[float, typer.Option(help="Time between results, from 1 to 3600.")]
GraceSeconds = Annotated[
    float, typer.Option(help="How far results trail the clock, so that events can arrive.")
]
Metrics = Annotated[
    str,
    typer.Option(
        help="Which series go to Cloud Monitoring: all, or essential, which is at most 25 a job "
        "and enough for the alerts and the fleet dashboard."
    ),
]
WorkloadMetrics = Annotated[
    str | None,
    typer.Option(
        metavar="LOCATION",
        help="Also write ml-goodput-measurement's workload metrics, in this zone or region.",
    ),
]

_MAX_SECONDS = 3_600
_LOCATION = r"[a-z]+(-[a-z]+)+\d+(-[a-z0-9]+)?"


def checked_settings(
    bucket: str,
    windows: str,
    tick_seconds: float,
    grace_seconds: float,
    workload_metrics: str | None = None,
    metrics: str = "all",
) -> Settings:
    """Also creates the bucket, if it is a folder."""
    for flag, seconds, least in (
        ("--tick-seconds", tick_seconds, 1),
        ("--grace-seconds", grace_seconds, 0),
    ):
        if not least <= seconds <= _MAX_SECONDS:
            raise UsageError(f"{flag}: {seconds:g} is not between {least} and {_MAX_SECONDS}")
    if workload_metrics is not None and not re.fullmatch(_LOCATION, workload_metrics):
        raise UsageError(
            f"--workload-metrics: {workload_metrics!r} is not a zone or region like us-central2-b"
        )
    if metrics not in ("all", "essential"):
        raise UsageError(f"--metrics: {metrics!r} is neither all nor essential")
    if workload_metrics is not None and metrics == "essential":
        raise UsageError("--workload-metrics adds series beyond the 25 of --metrics essential")
    windows_seconds = parse_windows(windows)
    try:
        open_bucket(bucket)
        if not bucket.startswith("gs://"):
            folder = Path(bucket).expanduser().resolve()
            folder.mkdir(parents=True, exist_ok=True)
            bucket = str(folder)
    except OSError as error:
        raise UsageError(f"cannot create the folder {bucket}: {error.strerror}") from error
    return Settings(
        bucket,
        windows_seconds=windows_seconds,
        tick_seconds=tick_seconds,
        grace_seconds=grace_seconds,
        workload_location=workload_metrics,
        essential_metrics=metrics == "essential",
    )


def stop_on_signals() -> threading.Event:
    """Set by SIGINT or SIGTERM. Poll it with `is_set`: a handler must not wait for its lock."""
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    return stop


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
