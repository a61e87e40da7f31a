"""Which runner Beam's flags name, and running the graph in this process."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from google.auth.exceptions import GoogleAuthError

from goodstream.common.waiting import pause_until
from goodstream.local.direct import PipelineError, run_directly
from goodstream.local.housekeeping import keeping_house
from goodstream.local.leases import LEASE_SECONDS
from goodstream.pipeline import graph
from goodstream.pipeline.rivals import sole_writer
from goodstream.pipeline.settings import MONITORING_HOST_VARIABLE, Settings
from goodstream.storage.bucket import open_bucket
from goodstream.storage.health import last_heartbeat

_log = logging.getLogger(__name__)


def unknown_flags(options: PipelineOptions, flags: list[str]) -> list[str]:
    unknown: list[str] = []
    options.get_all_options(
        add_extra_args_fn=lambda parser: unknown.extend(parser.parse_known_args(flags)[1]),
        retain_unknown_options=True,
    )
    return unknown


def is_direct(options: PipelineOptions) -> bool:
    return _runner(options) in ("direct", "bundlebaseddirect")


def is_dataflow(options: PipelineOptions) -> bool:
    return _runner(options) == "dataflow"


def run_here(
    subscription: str,
    settings: Settings,
    options: PipelineOptions,
    stop: threading.Event,
    on_start: Callable[[], None],
) -> None:
    """Runs in this process until `stop` is set. `on_start` is called once the bucket is ours."""
    host = os.environ.get(MONITORING_HOST_VARIABLE) or None
    project: str | None = project_of(subscription, options)
    if host is None and os.environ.get("PUBSUB_EMULATOR_HOST"):
        # An emulator's events do not belong in a real project's metrics.
        _log.warning(
            "writing no metrics: Pub/Sub is emulated and %s is not set", MONITORING_HOST_VARIABLE
        )
        project = None
    here = replace(settings, project=project, monitoring_host=host, sends_beacons=True)
    is_folder = "://" not in settings.bucket
    housekeeping = keeping_house(Path(settings.bucket), 0, 0) if is_folder else nullcontext()
    try:
        with sole_writer(settings.bucket), housekeeping:
            on_start()
            _await_redelivery(settings.bucket, stop)
            run_directly(lambda pipeline: graph.build(pipeline, subscription, here), options, stop)
    except GoogleAuthError as error:
        raise PipelineError(f"cannot sign in to Pub/Sub: {error}") from error


def _await_redelivery(bucket: str, stop: threading.Event) -> None:
    """Newer messages would come before those that a crash left, and show a gap as downtime."""
    health = last_heartbeat(open_bucket(bucket))
    if health is not None and health.holds_messages and not health.stopped:
        _log.warning(
            "the last pipeline did not stop cleanly: waiting %d s for Pub/Sub to take back what "
            "it had not saved",
            LEASE_SECONDS,
        )
        pause_until(time.monotonic() + LEASE_SECONDS, stop)


def _runner(options: PipelineOptions) -> str:
    return str(options.view_as(StandardOptions).runner or "direct").lower().removesuffix("runner")


def project_of(subscription: str, options: PipelineOptions) -> str:
    """The one that --project names, else the subscription's."""
    return str(options.view_as(GoogleCloudOptions).project or subscription.split("/")[1])
